"""`class init`, releases and the handout."""

import json
import os
import subprocess
import sys
import zipfile
from datetime import datetime

import nbformat
import pytest
from nbgrader.converters import Autograde, GenerateAssignment, NbGraderException

from autograder.classroom.generate import notebook_text, source_notebook, student_notebook
from autograder.classroom.initialise import Choices, initialise
from autograder.classroom.settings import course_directory
from autograder.commands.cli import main
from autograder.lessons import lessons
from autograder.lessons.masters import split_rubric
from tests.classroom.classes import (
    COUNTS,
    QUESTION,
    SECTORS,
    WEEK,
    Work,
    counts_master,
    solved,
    write_masters,
)

EXTRA_QUESTION = (
    '# %% [markdown] question="memory.extra" points=5\n# And?\n'
    "# ### BEGIN RUBRIC\n# So.\n# ### END RUBRIC\n"
)


def generate_assignment(root, name=WEEK):
    coursedir = course_directory(root)
    coursedir.assignment_id = name
    GenerateAssignment(coursedir=coursedir, config=coursedir.config, force=True).start()


def mark(classroom):
    with classroom.gradebook() as gradebook:
        gradebook.add_student("a")
        with gradebook.db.no_autoflush:
            gradebook.add_submission(WEEK, "a")
        gradebook.find_grade(QUESTION, COUNTS, WEEK, "a").manual_score = 1.5
        gradebook.find_comment(QUESTION, COUNTS, WEEK, "a").manual_comment = "Nearly."
        gradebook.db.commit()


def marks(classroom):
    with classroom.gradebook() as gradebook:
        return (
            gradebook.find_grade(QUESTION, COUNTS, WEEK, "a").manual_score,
            gradebook.find_comment(QUESTION, COUNTS, WEEK, "a").manual_comment,
        )


def test_a_new_class_is_an_nbgrader_course(pristine_class):
    source, release = (
        (pristine_class.folder(step, WEEK) / f"{COUNTS}.ipynb").read_text()
        for step in ("source", "release")
    )
    assert "BEGIN SOLUTION" in source and "many lanes" in source
    assert "SOLUTION" not in release and "many lanes" not in release
    assert pristine_class.coursedir.course_id == "class"
    assert os.access(pristine_class.exchange, os.W_OK)
    assert pristine_class.secret_file.stat().st_mode & 0o077 == 0


def test_init_again_changes_only_what_is_asked(classroom):
    secret, source = classroom.secret, classroom.folder("source", WEEK) / f"{COUNTS}.ipynb"
    source.write_text(source.read_text().replace("Why 32?", "Why thirty-two?"))
    options = ["--due", f"{WEEK}=2030-01-31T17:00-05:00", "--weight", f"{WEEK}=2"]
    assert main(["class", "init", str(classroom.root), *options]) == 0
    again = classroom.open(classroom.root)
    assert (again.secret, again.settings.seconds) == (secret, 3)
    assert again.settings.assignments[WEEK].weight == 2
    assert "thirty-two" in (again.folder("release", WEEK) / source.name).read_text()
    with again.gradebook() as gradebook:
        assert gradebook.find_assignment(WEEK).duedate == datetime(2030, 1, 31, 22)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--lessons", "first_kernel"], "Did you mean first_kernels?"),
        (["--assignment", "../up=first_kernels"], "cannot be a name"),
        (["--lessons", "first_kernels", "--due", "week9=2030-01-01"], "no assignment 'week9'"),
        (["--lessons", "first_kernels", "--weight", "week01=nan"], "must be 0 or more"),
    ],
)
def test_a_bad_choice_writes_nothing(tmp_path, capsys, options, complaint):
    assert main(["class", "init", str(tmp_path / "class"), *options]) == 1
    assert complaint in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_joining_a_course_leaves_its_assignments_to_nbgrader(tmp_path):
    root, config = tmp_path / "theirs", 'c.CourseDirectory.course_id = "cs101"\n'
    (root / "source/ps1").mkdir(parents=True)
    (root / "nbgrader_config.py").write_text(config)
    nbformat.write(nbformat.v4.new_notebook(), root / "source/ps1/p.ipynb")
    choices = Choices(assignments={"gpu": ["counts"]})
    classroom = initialise(root, choices, write_masters(tmp_path / "solutions"))
    generate_assignment(root, "ps1")
    assert (root / "nbgrader_config.py").read_text() == config
    assert (root / "release/ps1/p.ipynb").exists()
    with classroom.gradebook() as gradebook:
        assert {(a.name, a.course_id) for a in gradebook.assignments} == {
            ("gpu", "cs101"),
            ("ps1", "cs101"),
        }


def test_an_upgrade_that_adds_and_removes_cells_loses_no_mark(classroom, tmp_path):
    handed = Work(classroom, "a").hand_in()
    mark(classroom)
    masters = write_masters(tmp_path / "newer")
    newer = counts_master().replace('question="memory.counts"', 'question="memory.renamed"')
    (masters / "1_memory" / f"{COUNTS}.py").write_text(newer + EXTRA_QUESTION)
    initialise(classroom.root, Choices(upgrade=True), masters)
    assert marks(classroom) == (1.5, "Nearly.") and handed.exists()
    assert len(list(classroom.private.glob(f"replaced/*/{COUNTS}.*"))) == 2
    with classroom.gradebook() as gradebook:
        added = gradebook.find_grade("memory-extra-question", COUNTS, WEEK, "a")
        assert (added.max_score, added.auto_score) == (5, None)
        assert gradebook.find_grade(QUESTION, COUNTS, WEEK, "a").max_score == 0


def test_generate_assignment_adds_a_graded_cell_and_holds_back_masters(classroom):
    mark(classroom)
    source = classroom.folder("source", WEEK)
    notebook = nbformat.read(source / f"{COUNTS}.ipynb", as_version=4)
    added = nbformat.from_dict(json.loads(json.dumps(notebook.cells[-1]).replace(QUESTION, "mine")))
    notebook.cells.append(added)
    nbformat.write(notebook, source / f"{COUNTS}.ipynb")
    nbformat.write(notebook, source / "second.ipynb")
    (source / "master.py").write_text(counts_master())
    (source / "data.txt").write_text("1")
    generate_assignment(classroom.root)
    released = {path.name for path in classroom.folder("release", WEEK).iterdir()}
    assert released == {f"{COUNTS}.ipynb", "second.ipynb", "data.txt"}
    assert marks(classroom) == (1.5, "Nearly.")
    with classroom.gradebook() as gradebook:
        assert gradebook.find_grade("mine", "second", WEEK, "a").max_score == 2


def test_a_failed_release_keeps_the_last_one(classroom):
    (classroom.folder("source", WEEK) / f"{COUNTS}.ipynb").write_text("{")
    with pytest.raises(NbGraderException, match="cannot be released"):
        generate_assignment(classroom.root)
    assert (classroom.folder("release", WEEK) / f"{COUNTS}.ipynb").exists()


def test_autograde_never_falls_back_to_its_defaults(classroom, monkeypatch):
    from nbgrader.apps.baseapp import NbGrader

    (classroom.root / "nbgrader_config.py").write_text("import a_module_that_is_missing")
    monkeypatch.chdir(classroom.root)
    app = NbGrader()
    app.load_config_file()
    assert Autograde(config=app.config).exporter_class.__name__ == "Grader"
    monkeypatch.setitem(sys.modules, "autograder.classroom.plugins", None)
    monkeypatch.delattr("autograder.classroom.plugins")
    with pytest.raises(Exception, match="could not be imported"):
        Autograde(config=app.config)


@pytest.mark.slow
def test_the_handout_holds_no_answer_rubric_or_secret(pristine_class):
    with zipfile.ZipFile(next(pristine_class.root.glob("handout/*.whl"))) as wheel:
        shipped = [name for name in wheel.namelist() if "_shipped" in name or ".ipynb" in name]
        assert shipped == ["autograder/_shipped/constraints.txt"]
        everything = b"".join(map(wheel.read, wheel.namelist())).decode(errors="replace")
    assert pristine_class.secret not in everything and solved(SECTORS) not in everything
    for lesson in lessons():
        notebook = notebook_text(student_notebook(source_notebook(lesson)))
        for cell in (cell for cell in lesson.cells if cell.role in ("question", "why")):
            private = split_rubric(cell.source)[1] if cell.role == "question" else cell.source
            longest = max(private.split("\n"), key=len)
            assert (
                longest not in everything
                and json.dumps(longest, ensure_ascii=False)[1:-1] not in notebook
            )


def test_the_handout_has_instructions_tested_versions_and_line_numbers(pristine_class):
    folder = pristine_class.root / "handout"
    path = next(folder.glob("*.whl"))
    assert f"pip install -c constraints.txt {path.name}" in (folder / "README.md").read_text()
    assert "nbgrader==" in (folder / "constraints.txt").read_text()
    with zipfile.ZipFile(path) as wheel:
        (settings,) = (name for name in wheel.namelist() if ".data/data/share/jupyter" in name)
        assert b'"lineNumbers": true' in wheel.read(settings)


@pytest.mark.slow
def test_the_handout_installs_and_checks_without_solutions(pristine_class, tmp_path):
    wheel = next(pristine_class.root.glob("handout/*.whl"))
    install = ["install", "-q", "--no-index", "--no-deps", "--target", tmp_path, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    script = (
        f"import autograder\n{solved(SECTORS)}\n"
        f"print(autograder.__file__, autograder.check({SECTORS!r}, count_sectors).passed)\n"
        f"print(autograder.solution({SECTORS!r}))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert f"{tmp_path}/autograder/__init__.py True" in done.stdout, done.stderr
    assert solved(SECTORS).splitlines()[-1].strip() not in done.stdout
