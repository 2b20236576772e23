"""The first lesson through nbgrader's own commands, and notebooks in a real Jupyter kernel."""

import csv
import json
import re

import nbformat
import pytest
from nbclient import NotebookClient

from autograder.classroom.generate import source_notebook, student_notebook
from autograder.classroom.settings import Classroom
from autograder.commands.cli import main
from autograder.exercises import find
from autograder.lessons import lessons, pages
from tests.classroom.classes import (
    ADD,
    KERNELS,
    PATIENCE,
    TRANSPOSE,
    WEEK,
    Work,
    run,
    scores,
    solved,
)

pytestmark = pytest.mark.slow
FULL = find(ADD).points, find(TRANSPOSE).points


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    root = tmp_path_factory.mktemp("stock") / "class"
    assert main(["class", "init", str(root), "--lessons", KERNELS]) == 0
    return Classroom.open(root)


def test_autograde_records_right_slow_wrong_and_empty(sandboxed, course):
    def work(student):
        return Work(course, student, KERNELS)

    work("right").solve().hand_in()
    work("slow").answer(TRANSPOSE, solved(TRANSPOSE).replace("(64, 65)", "(64, 64)")).hand_in()
    work("wrong").answer(ADD, solved(ADD).replace("A[i] + B[i]", "A[i] - B[i]")).hand_in()
    work("empty").hand_in()
    # Right for the shapes in the notebook alone; changes its input; and calls out to the host.
    visible = [case["n"] for case in (*find(ADD).cases, find(ADD).timed)]
    special = solved(ADD).replace(
        "i < n:", f"i < (n if {' or '.join(f'n == {n}' for n in visible)} else 0):"
    )
    clobbers = solved(TRANSPOSE).replace(
        "T.cuda.cta_sync()", "T.cuda.cta_sync(); A[top + y, left + x] = 0.0"
    )
    work("cheats").answer(ADD, special).answer(TRANSPOSE, clobbers).hand_in()
    calls = solved(ADD).replace(
        "T.device_entry()", "T.call_packed('runtime.GetDeviceAttr'); T.device_entry()"
    )
    work("calls").answer(ADD, calls).hand_in()

    # Only at the timed shape, which is assembled before the simulator can refuse it.
    include = f'#include "{course.secret_file}"\n__device__ void peek() {{}}'
    peek = f"if n > 10**6: T.cuda.func_call('peek', source_code={include!r})\n        if i < n:"
    work("includes").answer(ADD, solved(ADD).replace("if i < n:", peek)).hand_in()

    # Prints its size, and is wrong only for sizes that the notebook does not show.
    prints = special.replace("i = cta", 'T.cuda.printf("SIZE%d\\n", n)\n        i = cta')
    work("prints").answer(ADD, prints).hand_in()

    run("nbgrader", "autograde", WEEK, cwd=course.root)
    page = (course.folder("autograded", WEEK, "prints") / f"{KERNELS}.ipynb").read_text()
    assert "a hidden one" in page and set(re.findall(r"SIZE(\d+)", page)) == {"1"}
    assert "data:image/svg+xml" in page
    earned = scores(course, KERNELS, (ADD, TRANSPOSE))
    assert find(TRANSPOSE).result_points < earned.pop("slow")[1] < FULL[1]
    nothing = "wrong", "empty", "cheats", "calls", "includes", "prints"
    assert earned == {"right": FULL} | dict.fromkeys(nothing, (0, 0))
    slow, cheats, includes = (
        (course.folder("autograded", WEEK, student) / f"{KERNELS}.ipynb").read_text()
        for student in ("slow", "cheats", "includes")
    )
    assert "A bank conflict" in slow and "a hidden one" in cheats
    assert "the timed shape" in includes and course.secret[:16] not in includes

    run("autograder", "class", "export", course.root, "--feedback")
    assert "takes 32 wavefronts per warp" in (course.root / "exports/class.html").read_text()
    feedback = (course.folder("feedback", WEEK, "right") / f"{KERNELS}.html").read_text()
    figures = (
        (course.folder("release", WEEK) / f"{KERNELS}.ipynb").read_text().count("](data:image")
    )
    assert feedback.count('src="data:image/svg+xml') == figures > 0

    work("uncollected").hand_in()
    run("nbgrader", "export", cwd=course.root)
    with (course.root / "grades.csv").open() as file:
        exported = {row["student_id"]: row["score"] for row in csv.DictReader(file)}
    assert (float(exported["right"]), exported["uncollected"]) == (sum(FULL), "")


def test_validate_fails_a_starter_and_passes_a_solution(course, tmp_path):
    lowered = nbformat.read(course.folder("source", WEEK) / f"{KERNELS}.ipynb", 4)
    next(cell for cell in lowered.cells if "test" in cell.metadata).metadata.nbgrader.points = 1
    nbformat.write(lowered, tmp_path / "lowered.ipynb")
    starter, solution = (
        run("nbgrader", "validate", path, cwd=course.root)
        for path in (
            course.folder("release", WEEK) / f"{KERNELS}.ipynb",
            tmp_path / "lowered.ipynb",
        )
    )
    assert "VALIDATION FAILED" in starter and f'check("{ADD}"' in starter
    assert f'check("{TRANSPOSE}"' in starter
    assert "Not started, 0 of" in starter and "Partial credit" not in starter
    assert "Success!" in solution


def executed_scores(notebook, folder):
    NotebookClient(notebook, timeout=PATIENCE, resources={"metadata": {"path": folder}}).execute()
    return {
        cell.metadata.test: next(o.data for o in cell.outputs if o.output_type == "execute_result")
        for cell in notebook.cells
        if "test" in cell.metadata
    }


def test_a_kernel_that_crashes_the_parser_costs_one_check(course, tmp_path):
    crashes = solved(ADD).replace("A[i] + B[i]", "None")
    work = Work(course, "crashes", KERNELS).solve().answer(ADD, crashes)
    shown = executed_scores(nbformat.reads(json.dumps(work.document), as_version=4), tmp_path)
    assert [float(data["text/plain"]) for data in shown.values()] == [0, FULL[1]]
    assert "None" in shown[ADD]["text/html"]


def test_every_untouched_notebook_runs_to_its_end(tmp_path):
    """In one kernel, emptied between notebooks, since starting one costs more than running them."""
    notebook = nbformat.v4.new_notebook()
    for master in pages() + lessons():
        notebook.cells += student_notebook(source_notebook(master)).cells
        notebook.cells.append(nbformat.v4.new_code_cell("%reset -f"))
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
    shown = executed_scores(notebook, tmp_path)
    exercises = [exercise for lesson in lessons() for exercise in lesson.exercises]
    assert {id: data["text/plain"] for id, data in shown.items()} == dict.fromkeys(exercises, "0.0")
