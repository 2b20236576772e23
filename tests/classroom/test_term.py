"""Corrections, marking and feedback, from both sides of the exchange."""

import json
import shutil

import nbformat
import pytest
from nbconvert import HTMLExporter
from nbgrader.auth import Authenticator
from nbgrader.coursedir import CourseDirectory
from nbgrader.exchange import ExchangeFactory
from traitlets.config.loader import PyFileConfigLoader

from autograder.classroom.initialise import Choices, initialise
from autograder.classroom.returning import generate_feedback
from tests.classroom.classes import COUNTS, QUESTION, WEEK, Work, counts_master, write_masters
from tests.classroom.teaching import CODE, exchange, exported, grade, mark, outcomes, teach

NOTEBOOK = f"{COUNTS}.ipynb"


@pytest.fixture
def student(classroom, tmp_path):
    """Runs one of nbgrader's commands for a student who has the handout's configuration."""
    teach(classroom, "init")
    exchange(classroom, "ReleaseAssignment")
    (desk := tmp_path / "desk").mkdir()

    def run(step, **options):
        config = PyFileConfigLoader(
            str(classroom.root / "handout/nbgrader_config.py")
        ).load_config()
        config.Exchange.update(assignment_dir=str(desk), cache=str(tmp_path / "cache"))
        coursedir = CourseDirectory(config=config, assignment_id=WEEK, student_id="ada")
        plugin = getattr(ExchangeFactory(config=config), step)
        return plugin(
            coursedir=coursedir, authenticator=Authenticator(), config=config, **options
        ).start()

    run.notebook = desk / WEEK / NOTEBOOK
    run("FetchAssignment")
    run.notebook.write_text(json.dumps(Work(classroom, "ada").solve().write("Lanes.").document))
    return run


def marking_page(classroom, student):
    about = {"submission_id": "", "assignment_id": WEEK, "notebook_id": COUNTS, "student": student}
    path = classroom.folder("autograded", WEEK, student) / NOTEBOOK
    return HTMLExporter(config=classroom.config).from_filename(str(path), about)[0]


def fix_a_typo(classroom):
    master = next(classroom.masters.rglob(f"{COUNTS}.py"))
    master.write_text(master.read_text().replace("Why 32?", "Why 32 lanes?"))
    teach(classroom, "init")


@pytest.mark.parametrize("base_kept", [True, False], ids=["now", "first release"])
def test_fixing_a_master_keeps_what_was_changed_in_source(classroom, base_kept):
    path = classroom.folder("source", WEEK) / NOTEBOOK
    source = nbformat.read(path, 4)
    source.cells.append(
        nbformat.from_dict(json.loads(json.dumps(source.cells[-1]).replace(QUESTION, "mine")))
    )
    source.cells[-2].metadata.nbgrader.points = 1
    nbformat.write(source, path)
    teach(classroom, "init")
    if not base_kept:
        shutil.rmtree(classroom.private / "sources" / WEEK)
    fix_a_typo(classroom)
    assert "Why 32 lanes?" in path.read_text() and "Why 32?" not in path.read_text()
    Work(classroom, "a").hand_in()
    grade(classroom, 1)
    mark(classroom, "a", 2, cell="mine")
    row = exported(classroom)["a"]
    assert (float(row["score"]), float(row["max_score"])) == (CODE + 2, CODE + 3)


def test_the_mark_of_a_removed_question_does_not_count(classroom):
    Work(classroom, "a").write("Lanes.").hand_in()
    grade(classroom, 1)
    mark(classroom, "a", 2)
    master = next(classroom.masters.rglob(f"{COUNTS}.py"))
    master.write_text(master.read_text().partition("# %% [markdown] question")[0])
    teach(classroom, "init")
    grade(classroom, 1)
    row = exported(classroom)["a"]
    assert float(row["score"]) == float(row["max_score"]) == CODE and "was removed" in row["note"]


def test_a_fix_reaches_the_marking_page_and_those_who_have_fetched(classroom, student):
    student("Submit")
    exchange(classroom, "Collect")
    grade(classroom, 1)
    mark(classroom, "ada", 2)
    assert [entry["status"] for entry in student("List")] == ["fetched"]
    fix_a_typo(classroom)
    exchange(classroom, "ReleaseAssignment")
    grade(classroom, 1)
    page = marking_page(classroom, "ada")
    assert "Why 32 lanes?" in page and "Why 32?" not in page and "that many lanes" in page
    assert [entry["status"] for entry in student("List")] == ["fetched", "released"]
    student("FetchAssignment")
    updated = student.notebook.read_text()
    assert "Why 32 lanes?" in updated and "Lanes." in updated and "todo(" not in updated
    assert [entry["status"] for entry in student("List")] == ["fetched"]
    student("Submit")
    exchange(classroom, "Collect", update=True)
    grade(classroom, 1)
    assert outcomes(classroom) == {"ada": CODE + 2}


def test_feedback_reaches_a_renamed_notebook_past_a_hand_saved_one(classroom, student):
    student.notebook.rename(student.notebook.with_name("mine.ipynb"))
    nbformat.write(nbformat.v4.new_notebook(), student.notebook.with_name("Untitled.ipynb"))
    student("Submit")
    exchange(classroom, "Collect")
    (Work(classroom, "aaron").hand_in().parent / "timestamp.txt").unlink()
    grade(classroom, 1)
    generate_feedback(classroom, WEEK)
    exchange(classroom, "ReleaseFeedback")
    assert student("List", cached=True)[0]["submissions"][0]["has_exchange_feedback"]
    student("FetchFeedback")
    page = next(student.notebook.parent.rglob("mine.html")).read_text()
    assert "Not marked yet, out of 2.0" in page and "Score: 0.0" not in page
    assert "that many lanes" not in page and "nan /" not in page


def test_a_closed_exchange_is_named_and_can_be_moved(classroom, student, tmp_path, caplog):
    teach(classroom, "init")
    assert "Other users cannot reach the exchange" in caplog.text
    student("Submit")
    teach(classroom, "init", "--exchange", tmp_path / "open")
    assert classroom.open(classroom.root).exchange == tmp_path / "open"
    assert [entry["assignment_id"] for entry in student("List")] == [WEEK]
    exchange(classroom, "Collect")
    assert classroom.students_in("submitted", WEEK) == ["ada"]


def test_an_upgrade_brings_figures_and_new_lessons_and_keeps_the_work(classroom, tmp_path):
    Work(classroom, "a").write("Lanes.").hand_in()
    grade(classroom, 1)
    mark(classroom, "a", 2)
    masters = write_masters(tmp_path / "newer")
    drawn = counts_master().replace("# # Counts\n", "# # Counts\n#\n# ![](figure:tile_turn)\n")
    (masters / "1_memory" / f"{COUNTS}.py").write_text(drawn)
    (masters / "1_memory" / "01_more.py").write_text("# %% [markdown]\n# # More\n")
    upgraded = initialise(classroom.root, Choices(upgrade=True), masters)
    assert upgraded.settings.assignments["week02"].lessons == ["01_more"]
    grade(upgraded, 1)
    assert outcomes(upgraded, WEEK) == {"a": CODE + 2}
    assert 'src="data:image/svg+xml' in marking_page(upgraded, "a")


def test_a_notebook_added_after_the_hand_in_is_not_scored_as_missing(classroom):
    Work(classroom, "a").hand_in()
    source = classroom.folder("source", WEEK)
    added = nbformat.read(source / NOTEBOOK, 4)
    nbformat.write(nbformat.v4.new_notebook(cells=added.cells[-1:]), source / "added.ipynb")
    teach(classroom, "init")
    grade(classroom, 1)
    assert outcomes(classroom) == {"a": "awaiting marks"}
