"""The guide's term, line by line, on a JupyterHub whose teacher and students are Unix users."""

import contextlib
import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from autograder.exercises import find
from autograder.lessons.cells import grade_id
from tests.classroom.classes import ADD, KERNELS, WEEK, solved
from tests.classroom.hub import open_installation, running_hub, unix_user

pytestmark = pytest.mark.slow
GUIDE = (Path(__file__).parents[2] / "docs/instructors.md").read_text()
QUESTION = grade_id("question", "memory.first_kernels")
ASSIGNMENT = {"course_id": "gpu101", "assignment_id": WEEK}


def steps(heading, language="sh"):
    block = re.search(rf"# {heading}\n.*?```{language}\n(.*?)```", GUIDE, re.DOTALL)[1]
    lines = (line.partition("#")[0].strip() for line in block.replace("\\\n", "").split("\n"))
    return list(filter(None, lines))


@pytest.fixture
def people():
    pytest.importorskip("jupyterhub")
    if os.geteuid():
        pytest.skip("making Unix users needs root")
    if not all(folder.stat().st_mode & 1 for folder in Path(sys.base_prefix).parents) and (
        sys.base_prefix != sys.prefix
    ):
        pytest.skip(f"other users cannot run the Python in {sys.base_prefix}")
    with contextlib.ExitStack() as stack:
        folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="tirx-hub-", dir="/tmp"))
        )
        folder.chmod(0o755)
        programs, checkout = open_installation(folder)
        roles = {"teacher": checkout, "ada": folder / "site", "bob": folder / "site"}
        yield (
            folder,
            *(stack.enter_context(unix_user(r, folder, programs, p)) for r, p in roles.items()),
        )


def hand_in(student, reply, name=KERNELS):
    assert student.ask("assignments/fetch", "POST", **ASSIGNMENT)["success"]
    path = f"api/contents/{WEEK}/{KERNELS}.ipynb"
    model = student.ask(path)
    cells = {cell["id"]: cell for cell in model["content"]["cells"]}
    cells[grade_id("answer", ADD)]["source"], cells[QUESTION]["source"] = solved(ADD), reply
    student.ask(path, "PUT", {"type": "notebook", "content": model["content"]})
    if name != KERNELS:
        student.ask(path, "PATCH", {"path": f"{WEEK}/{name}.ipynb"})
    assert student.ask("assignments/submit", "POST", **ASSIGNMENT)["success"]


def mark(teacher, score):
    for entry in teacher.ask(f"formgrader/api/submitted_notebooks/{WEEK}/{KERNELS}"):
        page = teacher.ask(f"formgrader/submissions/{entry['id']}/")
        assert "Rubric" in page and "any odd length" in page and "data:image/svg+xml" in page
        grades = teacher.ask(f"formgrader/api/grades?submission_id={entry['id']}")
        (grade,) = (grade for grade in grades if grade["name"] == QUESTION)
        teacher.ask(f"formgrader/api/grade/{grade['id']}", "PUT", {"manual_score": score})


def test_the_guides_term(sandboxed, people):
    folder, teacher, ada, bob = people
    root, exchange = teacher.home / "gpu101", folder / "srv/exchange"

    def follow(lines):
        for line in lines:
            line = line.replace("/srv/nbgrader/exchange", str(exchange)).replace("ada", ada.name)
            teacher.shell(line, root if root.exists() and "~" not in line else None)

    term = steps("A term")
    released, marking = (
        term.index(f"nbgrader release_assignment {WEEK}") + 1,
        term.index("jupyter lab"),
    )
    subprocess.run(["install", "-d", "-m", "1777", exchange], check=True)
    (teacher.home / "students.csv").write_text(f"login,name\n{ada.name},Ada\n{bob.name},Bob\n")
    follow(term[:released])
    follow(steps("Lateness and extensions"))
    install = ["install", "-q", "--no-index", "--no-deps", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, *root.glob("handout/*.whl")], check=True)
    (folder / "etc").mkdir()
    shutil.copyfile(root / "handout/nbgrader_config.py", folder / "etc/nbgrader_config.py")
    teacher.shell("mkdir ~/.jupyter")
    own = "\n".join(steps("JupyterHub", "python")).replace("/home/teacher", str(teacher.home))
    (teacher.home / ".jupyter/nbgrader_config.py").write_text(own)

    with running_hub(folder, [teacher, ada, bob]):
        for user in (teacher, ada, bob):
            user.start_server()
        hand_in(ada, "Two wavefronts.")
        hand_in(bob, "Any odd length.", name="mine")
        bob.shell(f"! ls {root} && ! ls {exchange}/gpu101/inbound && ! ls {ada.home}")
        follow(term[released:marking])
        mark(teacher, 1.5)
        follow(term[marking + 1 :])
        for student, name in ((ada, KERNELS), (bob, "mine")):
            assert student.ask("assignments/fetch_feedback", "POST", **ASSIGNMENT)["success"]
            page = next(student.home.glob(f"{WEEK}/feedback/*/{name}.html")).read_text()
            assert "Score: 1.5 / 2.0" in page and "data:image/svg+xml" in page
            assert "any odd length" not in page
        with (root / "exports/grades.csv").open() as file:
            rows = {r["student_id"]: r for r in csv.DictReader(file) if r["assignment"] == WEEK}
        assert {id: float(row["score"]) for id, row in rows.items()} == dict.fromkeys(
            (ada.name, bob.name), find(ADD).points + 1.5
        )
        assert rows[ada.name]["extended_to"] and not rows[bob.name]["extended_to"]

        teacher.shell(f"sed -i 's/A colleague/A friend/' masters/*/{KERNELS}.py", root)
        follow(steps("Changing a released assignment")[:-1])
        listed = [entry["status"] for entry in ada.ask("assignments?course_id=gpu101")["value"]]
        assert "released" in listed and "fetched" in listed
        assert ada.ask("assignments/fetch", "POST", **ASSIGNMENT)["success"]
        updated = (ada.home / WEEK / f"{KERNELS}.ipynb").read_text()
        assert "A friend" in updated and "Two wavefronts." in updated
        # Formgrader's button must reach the class's grader, from a server that started elsewhere.
        graded = teacher.ask(f"formgrader/api/submission/{WEEK}/{bob.name}/autograde", "POST", {})
        assert graded["success"] and "mine.ipynb was graded as" in graded["log"], graded
