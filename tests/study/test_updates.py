"""What an update does with each thing that a student may have done to a notebook."""

import json
import os
import random
import shutil
from itertools import count
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output, new_raw_cell

from autograder.lessons.matching import Version
from autograder.lessons.merging import Versions, merge_notebooks
from autograder.lessons.trust import is_trusted, trust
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

ANSWER = ('todo("1 line")', "total = blocks + 7")
SECOND = Path("1_memory/02_second.ipynb")
REWORDED = MASTER.replace("First <", "Better <")
PICTURE = {"image.png": {"image/png": "aGVsbG8="}}
SIZE = "example_size = 1024 * 1024"


def update(copy, master):
    return " ".join(make_or_update(copy.folder, release(copy.folder.parent, {"01_first": master})))


def change(copy, action):
    notebook = nbformat.read(copy.folder / FIRST, 4)
    action(notebook.cells)
    nbformat.write(notebook, copy.folder / FIRST)


def run_all(path):
    names = {"check": lambda *_: None, "todo": lambda _: None}
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "code" and "autograder" not in cell.source:
            exec(cell.source, names)
    return names


@pytest.mark.parametrize(
    "revised",
    [
        "example_size = 2048 * 1024",
        "import math\nexample_size = math.prod([2, 3])  # nothing like it was",
        "side = 1024 * 1024\n# %%\nexample_size = side",
        f"# %% [markdown]\n# New prose.\n# %%\n{SIZE}  # bytes",
    ],
)
def test_an_added_cell_stays_under_a_given_one_that_is_revised(copy, revised):
    edit(copy.folder / FIRST, insert=(5, "half = example_size // 2"))
    update(copy, MASTER.replace(SIZE, revised))
    after = sources(copy.folder / FIRST)
    assert "example_size = " in after[after.index("half = example_size // 2") - 1]
    assert run_all(copy.folder / FIRST)["half"]


def test_pictures_and_a_cell_equal_to_a_given_one_are_kept(copy):
    def paste(cells):
        cells[-2].update(source="See ![](attachment:image.png)", attachments=PICTURE)
        cells.insert(2, new_markdown_cell("![](attachment:image.png)", attachments=PICTURE))
        cells.append(new_code_cell(SIZE))

    change(copy, paste)
    update(copy, REWORDED)
    cells = nbformat.read(copy.folder / FIRST, 4).cells
    assert [cell.attachments for cell in cells if "attachment:" in cell.source] == [PICTURE] * 2
    assert cells[-1].source == SIZE and sources(copy.folder / FIRST).count(SIZE) == 2


@pytest.mark.parametrize("how", ["typed above", "pasted above", "left in the given cell"])
def test_a_first_try_above_the_answer_does_not_become_the_answer(copy, how):
    edit(copy.folder / FIRST, ANSWER)

    def keep_a_try(cells):
        other = new_code_cell(cells[2].source, metadata={} if "typed" in how else cells[2].metadata)
        cells.insert(3 if "left" in how else 2, other)
        cells[2].source = cells[2].source.replace("+ 7", "- 1")

    change(copy, keep_a_try)
    update(copy, MASTER.replace("    return total", "    return total  # of both"))
    cells = nbformat.read(copy.folder / FIRST, 4).cells
    assert "- 1" in cells[2].source and "+ 7" in cells[3].source
    assert cells[2 if "left" in how else 3].id == "memory-vector_add"
    assert run_all(copy.folder / FIRST)["add"](512) == 9


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("blocks", "ctas", "no longer sets `blocks`"),
        ("    threads = 256", "    total = 0\n    threads = 256\n    spare = 1", "sets `spare`"),
        ("threads = 256\n    blocks = n", "blocks = 256\n    threads = n", "gives `blocks`"),
    ],
)
def test_an_answer_keeps_working_when_its_starters_names_change(copy, old, new, why):
    edit(copy.folder / FIRST, ('todo("1 line")', "spare = 7\n    total = blocks + spare"))
    notes = update(copy, MASTER.replace(old, new))
    assert run_all(copy.folder / FIRST)["add"](512) == 9
    assert "memory.vector_add" in notes and why in notes and why in sources(copy.folder / FIRST)[3]


def test_the_student_is_told_when_a_name_from_another_cell_goes(copy):
    edit(copy.folder / FIRST, ('todo("1 line")', "total = example_size"))
    notes = update(copy, MASTER.replace("example_size", "size"))
    assert "memory.vector_add uses `example_size`" in notes
    assert "no cell sets `example_size`" in sources(copy.folder / FIRST)[3]


def test_an_edit_to_a_cell_that_is_revised_stays_in_the_notebook(copy):
    edit(copy.folder / FIRST, ("1024 * 1024", "7"))
    assert "your version is under it" in update(copy, MASTER.replace("1024 * 1024", "8"))
    assert sources(copy.folder / FIRST)[4:6] == ["example_size = 8", "example_size = 7"]


def test_outputs_stay_and_are_trusted_only_if_they_were(copy):
    path, report = copy.folder / FIRST, new_output("display_data", {"text/html": "<b>Passed</b>"})
    dead = new_output("display_data", {"application/vnd.jupyter.widget-view+json": {}})
    edit(path, ANSWER)
    change(copy, lambda cells: cells[3].update(outputs=[report, dead]))
    update(copy, REWORDED)
    assert nbformat.read(path, 4).cells[3].outputs == [report] and not is_trusted(path)
    trust(path)
    update(copy, MASTER)
    assert is_trusted(path)
    update(copy, MASTER.replace("threads = 256", "threads = 128"))
    assert nbformat.read(path, 4).cells[3].outputs == []


class Killed(BaseException):
    pass


@pytest.mark.parametrize("edits_meanwhile", [False, True])
def test_an_update_killed_at_any_step_is_all_or_nothing(tmp_path, monkeypatch, edits_meanwhile):
    start, mine = tmp_path / "start", tmp_path / "mine"
    for name, first, second in (("old", ADD + TURN, ""), ("new", TURN, ADD)):
        release(tmp_path / name, {"01_first": OPENING + first, "02_second": OPENING + second})
        (tmp_path / name / "course/start.ipynb").unlink()
    make_or_update(start, tmp_path / "old/course")
    edit(start / FIRST, ANSWER)

    def dying(real):
        def step(*arguments, **options):
            if next(steps) >= fatal:
                raise Killed
            return real(*arguments, **options)

        return step

    for fatal in count():
        shutil.rmtree(mine, ignore_errors=True)
        shutil.copytree(start, mine)
        steps = count()
        with monkeypatch.context() as patch:
            for name in ("replace", "rename"):
                patch.setattr(os, name, dying(getattr(os, name)))
            try:
                make_or_update(mine, tmp_path / "new/course")
                break
            except Killed:
                pass
        assert ANSWER[1] in (mine / FIRST).read_text() + (mine / SECOND).read_text()
        for notebook in (FIRST, SECOND) if edits_meanwhile else ():
            edit(mine / notebook, insert=(2, "later = 1"))
        make_or_update(mine, tmp_path / "new/course")
        assert ANSWER[1] in cell_with(mine / SECOND, "def add")
        assert "def add" not in (mine / FIRST).read_text()
        for notebook in (FIRST, SECOND):
            assert sources(mine / notebook).count("later = 1") == edits_meanwhile
    assert fatal > 6


def edited_at_random(cells, random, fresh):
    for _ in range(random.randint(1, 8)):
        place = random.randrange(len(cells))
        cell, kind = cells[place], random.choice([new_code_cell, new_markdown_cell, new_raw_cell])
        match random.choice(["add", "paste", "copy", "write", "write", "move", "drop", "turn"]):
            case "add":
                cells.insert(place, kind(f"{next(fresh)} = 1"))
            case "paste":
                name = next(fresh)
                cell = cell if cell.cell_type == "markdown" else new_markdown_cell()
                cell.source += f"\n![](attachment:{name})"
                cell.setdefault("attachments", {})[name] = {"image/png": name}
                cells.insert(place, cell) if cell not in cells else None
            case "copy":
                twin = nbformat.from_dict(cell | {"id": next(fresh)})
                cells.insert(random.randrange(len(cells)), twin)
            case "write":
                lines, at = cell.source.split("\n"), random.randint(0, cell.source.count("\n"))
                lines[at : at + random.randint(0, 1)] = [f"    {next(fresh)} = blocks"]
                cell.source = "\n".join(lines)
            case "move":
                cells.insert(random.randrange(len(cells)), cells.pop(place))
            case "drop":
                del cells[place]
            case "turn":
                cells[place] = kind(cell.source, id=cell.id, metadata=cell.metadata)


def revised_at_random(cells, random, fresh):
    for _ in range(random.randint(1, 6)):
        place = random.randrange(len(cells))
        cell, is_graded = cells[place], "nbgrader" in cells[place].metadata
        lines, at = cell.source.split("\n"), random.randint(0, cell.source.count("\n"))
        match random.choice(["add", "line", "line", "rename", "rewrite", "split", "move", "drop"]):
            case "add":
                cells.insert(place, random.choice([new_code_cell, new_markdown_cell])(next(fresh)))
            case "line" if "test" not in cell.metadata:
                lines[at : at + random.randint(0, 1)] = [f"    {next(fresh)} = 2"]
                cell.source = "\n".join(lines)
            case "rename":
                cell.source = cell.source.replace("blocks", "ctas")
            case "rewrite" if not is_graded:
                cell.source = next(fresh)
            case "split" if not is_graded:
                cell.source = "\n".join(lines[:at]) or next(fresh)
                cells.insert(
                    place + 1, nbformat.from_dict(cell | {"source": "\n".join(lines[at:])})
                )
            case "move":
                cells.insert(random.randrange(len(cells)), cells.pop(place))
            case "drop":
                del cells[place]
    for number, cell in enumerate(cells):  # as a build numbers them
        cell.id = cell.id if "grade_id" in cell.metadata.get("nbgrader", {}) else f"given-{number}"


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(item in rest for item in part)


def test_any_edits_and_any_revision_lose_nothing_and_keep_the_order(copy, tmp_path):
    handed_out = (copy.released / FIRST).read_text()
    for seed in range(int(os.environ.get("TIRX_TEST_SEEDS", 100))):
        chance = random.Random(seed)
        old, mine, new = (nbformat.v4.to_notebook_json(json.loads(handed_out)) for _ in range(3))
        edited_at_random(mine.cells, chance, (f"mine_{n}_" for n in count()))
        revised_at_random(new.cells, chance, (f"theirs_{n}_" for n in count()))
        given = {cell.id for cell in old.cells}
        all_there = given <= {cell.id for cell in mine.cells}
        added = [c.source for c in mine.cells if c.id not in given]
        versions = []
        for notebook in (old, mine, new):
            (tmp_path / "version.ipynb").write_text(json.dumps(notebook))
            versions.append(Version.read(tmp_path / "version.ipynb"))
        merged = merge_notebooks({0: Versions(*versions)})[0].document

        assert nbformat.validator.isvalid(merged), seed
        assert len({cell.id for cell in merged.cells}) == len(merged.cells), seed
        before, after, theirs = (
            [line for cell in notebook.cells for line in cell.source.split("\n")]
            for notebook in (mine, merged, new)
        )
        for line in before:
            assert "mine_" not in line or after.count(line) >= before.count(line), seed
        assert {line for line in theirs if "theirs_" in line} <= set(after), seed
        pictures = [[cell.get("attachments", {}) for cell in n.cells] for n in (mine, merged)]
        assert all(picture in pictures[1] for picture in pictures[0] if picture), seed
        # A copy of a cell that was then deleted stands for that cell, and is revised with it.
        if all_there and all(
            c.cell_type == o.cell_type for c in mine.cells for o in old.cells if c.id == o.id
        ):
            assert is_subsequence(added, [cell.source for cell in merged.cells]), seed
        assert is_subsequence(
            [s for s in added if s.startswith("mine_") and "\n" not in s], after
        ), seed
