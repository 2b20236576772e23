"""Making, updating and resetting a personal copy never loses a student's work."""

import json
from pathlib import Path

import nbformat
import pytest

from autograder.commands.cli import main
from autograder.core.errors import CommandError
from autograder.lessons.cell_text import merge_text
from autograder.study.updating import make_or_update
from tests.study.small_course import (
    ADD,
    FIRST,
    MASTER,
    OPENING,
    TURN,
    cell_with,
    edit,
    release,
    sources,
)

ANSWER = ('todo("1 line")', "total = 7  # mine, größer")


def update(copy, **masters):
    named = {name.removeprefix("_"): text for name, text in masters.items()}
    return make_or_update(copy.folder, release(copy.folder.parent, named))


def backups(copy):
    return sorted((copy.folder / "backups").rglob("*.ipynb"))


def test_an_unchanged_course_leaves_the_notebook_alone(copy):
    edit(copy.folder / FIRST, ANSWER)
    before = (copy.folder / FIRST).read_bytes()
    assert update(copy, _01_first=MASTER) == []
    assert (copy.folder / FIRST).read_bytes() == before


def test_an_update_carries_answers_edits_and_added_cells(copy):
    path = copy.folder / FIRST
    changes = [ANSWER, ("YOUR ANSWER HERE", "Padding."), ("1024 * 1024", "1024 * 1000")]
    edit(path, *changes, insert=(2, "helper = 1"))
    before = path.read_bytes()
    revised = MASTER.replace("threads = 256", "threads = 128").replace("First <", "Better <")
    revised = revised.replace("# %% answer", "# %% [markdown]\n# More prose.\n# %% answer", 1)
    (note,) = update(copy, _01_first=revised)
    assert sources(path)[:5] == [
        "# Better <steps>",
        "from autograder import check, todo",
        "helper = 1",
        "More prose.",
        "def add(n):\n    threads = 128\n    blocks = n // threads\n"
        "    total = 7  # mine, größer\n    return total",
    ]
    assert {"Padding.", "example_size = 1024 * 1000"} < set(sources(path))
    assert [backup.read_bytes() for backup in backups(copy)] == [before]
    assert backups(copy)[0].name in note
    nbformat.validate(nbformat.read(path, 4))


def test_a_clash_keeps_the_answer_and_shows_the_new_starter(copy):
    path = copy.folder / FIRST
    edit(path, ANSWER, ("threads = 256", "threads = 512"))
    mine = cell_with(path, "def add")
    (note,) = update(copy, _01_first=MASTER.replace("threads = 256", "threads = 128"))
    assert sources(path)[2] == mine
    assert "threads = 128" in sources(path)[3]
    assert "memory.vector_add has a new starter" in note


def test_an_answer_follows_its_exercise_to_another_notebook(copy):
    edit(copy.folder / FIRST, ANSWER)
    update(copy, _01_first=OPENING + TURN, _02_second=OPENING + ADD)
    assert ANSWER[1] in cell_with(copy.folder / "1_memory/02_second.ipynb", "def add")
    assert not any("def add" in source for source in sources(copy.folder / FIRST))


def test_a_renamed_lesson_gets_the_answers_and_the_old_one_stays(copy):
    edit(copy.folder / FIRST, ANSWER)
    notes = update(copy, _01_renamed=MASTER)
    for name in ("01_first", "01_renamed"):
        assert ANSWER[1] in cell_with(copy.folder / f"1_memory/{name}.ipynb", "def add")
    assert "no longer in the course" in notes[-1]


def test_the_answer_to_a_dropped_exercise_stays(copy):
    edit(copy.folder / FIRST, ANSWER)
    update(copy, _01_first=OPENING + TURN)
    assert ANSWER[1] in cell_with(copy.folder / FIRST, "def add")


def test_both_copies_of_a_duplicated_answer_survive(copy):
    edit(copy.folder / FIRST, ANSWER, insert=(3, "def add(n):\n    return 'second try'"))
    update(copy, _01_first=MASTER.replace("First <", "Better <"))
    assert ANSWER[1] in sources(copy.folder / FIRST)[2]
    assert "second try" in sources(copy.folder / FIRST)[3]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_a_notebook_stripped_and_saved_elsewhere_is_carried(copy, encoding):
    path = copy.folder / FIRST
    edit(path, ANSWER)
    document = json.loads(path.read_bytes()) | {"metadata": {}}
    for cell in document["cells"]:
        cell["metadata"] = {}
        del cell["id"]
    text = json.dumps(document, indent=1, ensure_ascii=False)
    path.write_text(text, encoding=encoding, newline="\r\n")
    update(copy, _01_first=MASTER.replace("threads = 256", "threads = 128"))
    assert "128" in cell_with(path, ANSWER[1])


def test_a_damaged_notebook_is_left_until_it_is_mended(copy):
    path, revised = copy.folder / FIRST, MASTER.replace("threads = 256", "threads = 128")
    edit(path, ANSWER)
    whole = path.read_bytes()
    path.write_bytes(whole[:500])
    (note,) = update(copy, _01_first=revised)
    assert "not valid JSON" in note and path.read_bytes() == whole[:500]
    path.write_bytes(whole)
    update(copy, _01_first=revised)
    assert "128" in cell_with(path, ANSWER[1])


def test_a_deleted_notebook_comes_back(copy):
    starter = sources(copy.folder / FIRST)
    (copy.folder / FIRST).unlink()
    update(copy, _01_first=MASTER)
    assert sources(copy.folder / FIRST) == starter


def test_a_reworded_blank_does_not_clash_with_its_answer():
    old, new = 'a\ntodo("1 line")\nz', 'a\ntodo("about 2 lines")\nz\nend'
    assert merge_text(old, "a\nmine\nz", new) == "a\nmine\nz\nend"


@pytest.mark.parametrize("place", ["documents", "documents/thesis.txt", "course/mine"])
def test_a_copy_is_refused_where_it_would_mix_with_other_files(tmp_path, place):
    course = release(tmp_path, {"01_first": MASTER})
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/thesis.txt").write_text("draft")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(CommandError, match="Choose"):
        make_or_update(tmp_path / place, course)
    assert set(tmp_path.rglob("*")) == before


def test_reset_changes_one_exercise_and_keeps_every_backup(copy, capsys):
    path = copy.folder / FIRST
    starter = cell_with(path, "def add")
    edit(path, ANSWER, ('todo("1 line")', "return 'kept'"))
    before = path.read_bytes()
    assert main(["reset", "memory.vector_add"]) == main(["reset", "memory.vector_add"]) == 0
    assert cell_with(path, "def add") == starter and "kept" in cell_with(path, "def turn")
    assert len(backups(copy)) == 2 and before in map(Path.read_bytes, backups(copy))
    assert "Reload Notebook" in capsys.readouterr().out


def test_reset_puts_back_a_deleted_cell(copy):
    path = copy.folder / FIRST
    whole, notebook = sources(path), nbformat.read(path, 4)
    del notebook.cells[2]
    nbformat.write(notebook, path)
    copy.reset("memory.vector_add")
    assert sources(path) == whole


def test_reset_suggests_the_id_that_was_meant(copy, capsys):
    assert main(["reset", "memory.vectoradd"]) == 1
    assert "Did you mean 'memory.vector_add'?" in capsys.readouterr().err
