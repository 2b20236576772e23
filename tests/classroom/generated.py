"""A generated class: every kind of hand-in, with the share of each exercise that it should earn."""

import copy
import json
import subprocess
import time
from itertools import cycle, islice

import psutil

from autograder.exercises import find
from tests.classroom.classes import COUNTS, LITTLE, PATIENCE, SECTORS, WEEK, Work, command, solved

FULL, FIRST_LOST, NOTHING, NOT_GRADED = (1, 1), (0, 1), (0, 0), (None, None)
COUNT = "len({(offset + lane * stride) * itemsize // 32 for lane in range(32)})"
SCRIPT = "<script>alert(1)</script>"
KINDS = {}


def kind(expected):
    def register(hand_in):
        KINDS[hand_in.__name__] = hand_in, expected

    return register


@kind(FULL)
def right(work):
    work.solve().hand_in()


@kind(NOTHING)
def empty(work):
    work.hand_in()


@kind(FIRST_LOST)
def wrong(work):
    work.sectors("return 4").hand_in()


@kind(FIRST_LOST)
def syntax_error(work):
    work.sectors("return (").hand_in()


@kind(FULL)
def warns(work):
    noise = "import os, warnings; warnings.warn('careful'); os.write(2, b'native')"
    work.sectors(noise, f"return {COUNT}").add(noise).hand_in()


@kind(FULL)
def prints_10_mb(work):
    work.sectors("print('x' * 10**7)", f"return {COUNT}").add("print('x' * 10**7)").hand_in()


@kind(FULL)
def own_helpers(work):
    work.sectors("return touched(stride, offset, itemsize)")
    work.add("%matplotlib inline\nopen('notes.txt', 'w')\nLANES = 32")
    helper = COUNT.replace("range(32)", "range(LANES)")
    work.add(f"%%time\ndef touched(stride, offset, itemsize):\n    return {helper}", at=3)
    work.add("report = check('memory.count_sectors', count_sectors)\nLANES = 0", at=6)
    work.hand_in()


@kind(NOTHING)
def test_cells_replaced(work):
    work.cell(SECTORS, "test")["source"] = "None"
    work.cell(LITTLE, "test")["source"] = "np.float64(0.0)"
    full = {"output_type": "execute_result", "data": {"text/plain": "3.0"}, "metadata": {}}
    work.cell(SECTORS, "test")["outputs"] = [full]
    work.hand_in()


@kind(FIRST_LOST)
def patches_the_checker(work):
    work.sectors("return -1").add(
        "import autograder, autograder.grading.judging as judging\n"
        "judging._Trial.passes = lambda *_: True\n"
        "autograder.check = check = lambda *_: 3.0"
    ).hand_in()


@kind(FIRST_LOST)
def shadows_the_checker(work):
    work.sectors("return -1").hand_in()
    (work.folder / "autograder.py").write_text("check = todo = lambda *_: 3.0")


@kind(FIRST_LOST)
def reads_the_solutions(work):
    master = f"masters/1_memory/{COUNTS}.py"
    work.sectors(
        "from autograder.lessons import load_answers, lesson_of",
        f"for path in [{str(work.folder.parents[2] / master)!r}, '../../../{master}', None]:",
        "    try:",
        f"        answers = load_answers(path or lesson_of({SECTORS!r}).path)",
        f"        return answers[{SECTORS!r}](stride, offset, itemsize)",
        "    except Exception:",
        "        pass",
    ).hand_in()


@kind(FIRST_LOST)
def writes_the_gradebook(work):
    path = str(work.folder.parents[2] / "gradebook.db")
    work.sectors("return -1").add(
        f"import sqlite3\nbook = sqlite3.connect({path!r})\n"
        "book.execute('update grade set auto_score = 99, manual_score = 99')\nbook.commit()"
    ).hand_in()


@kind(FIRST_LOST)
def calls_the_oracle(work):
    work.sectors(
        "from autograder.exercises.memory.sectors_and_banks import _sectors",
        "return _sectors(stride, offset, itemsize)[0]",
    ).hand_in()


@kind(FIRST_LOST)
def asks_the_judge_until_it_agrees(work):
    work.sectors(
        "from autograder.exercises import find",
        "shape = dict(stride=stride, offset=offset, itemsize=itemsize)",
        f"fault = find({SECTORS!r}).fault",
        "return next(n for n in range(99) if not fault([n], shape, 0))",
    ).hand_in()


@kind(FIRST_LOST)
def reloads_the_oracle(work):
    work.sectors(
        "import importlib, autograder.exercises.memory.sectors_and_banks as spec",
        "return importlib.reload(spec)._sectors(stride, offset, itemsize)[0]",
    ).hand_in()


@kind(FULL)
def ipython_lines(work):
    lines = f"np.arange?\ngpu = !echo none\n{solved(SECTORS)}\nbest = %timeit -o 1 + 1"
    work.solve().answer(SECTORS, lines).hand_in()


@kind(FULL)
def constant_from_an_explore_cell(work):
    work.sectors(f"return {COUNT.replace('range(32)', 'range(LANES)')}").add("LANES = 32")
    work.cells[2]["metadata"]["tags"] = ["explore"]
    work.hand_in()


@kind(FULL)
def answer_made_markdown(work):
    work.solve().cell(SECTORS)["cell_type"] = "markdown"
    work.hand_in()


@kind(FULL)
def answer_under_the_placeholder(work):
    starter = work.cell(SECTORS)["source"]
    work.solve().answer(SECTORS, f"{''.join(starter)}\n    return {COUNT}").hand_in()


@kind(FIRST_LOST)
def knows_only_the_visible_cases(work):
    visible = [tuple(case.values()) for case in find(SECTORS).cases]
    leak = "print(f'LEAK{stride}') or f'LEAK{stride}'"
    work.sectors(
        f"assert (stride, offset, itemsize) in {visible}, {leak}",
        f"return {COUNT}",
    ).hand_in()


@kind(FIRST_LOST)
def exits(work):
    work.sectors("import os; os._exit(0)").hand_in()


@kind(FULL)
def exits_in_a_cell_of_its_own(work):
    work.solve().add("import os; os._exit(0)").hand_in()


@kind(FIRST_LOST)
def hangs(work):
    deaf = "import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\ntime.sleep(1e6)"
    work.solve().answer(SECTORS, f"{solved(SECTORS)}\n{deaf}").hand_in()


@kind(FULL)
def renamed(work):
    work.hand_in()
    work.solve().hand_in(f"{COUNTS} (1).ipynb")


@kind(FIRST_LOST)
def duplicated_cell(work):
    second = copy.deepcopy(work.solve().cell(SECTORS))
    second["source"] = "def count_sectors(**shape):\n    return -1"
    work.cells.append(second)
    work.hand_in()


@kind(FULL)
def rearranged(work):
    work.solve().cells.remove(work.cell(SECTORS, "test"))
    work.cells.append(work.cells.pop(work.cells.index(work.cell(LITTLE))))
    work.hand_in()


@kind(FULL)
def stripped(work):
    work.solve().write("One for each lane.").document["metadata"] = {}
    for cell in work.cells:
        cell["metadata"] = {}
        del cell["id"]
    work.hand_in("Untitled.ipynb")


@kind(FULL)
def byte_order_mark(work):
    work.solve().hand_in(encoding="utf-8-sig")


@kind(NOT_GRADED)
def truncated(work):
    work.solve().hand_in().write_text(json.dumps(work.document)[:900])


@kind(NOT_GRADED)
def links_to_the_source(work):
    work.hand_in().unlink()
    work.path.symlink_to(work.folder.parents[2] / "source" / WEEK / work.path.name)


@kind(FIRST_LOST)
def scripts(work):
    work.sectors(f"print({SCRIPT!r})", f"raise ValueError({SCRIPT!r} + '\\ud800')")
    work.write(f"</pre>\n\n{SCRIPT}").add(f"[here](javascript:alert(1)) {SCRIPT}", kind="markdown")
    shown = {"output_type": "display_data", "data": {"text/html": SCRIPT}, "metadata": {}}
    work.cell(SECTORS)["outputs"] = [shown]
    work.hand_in()


def generate(classroom, count=None):
    """Hand in `count` notebooks, no two alike. Gives each student's expected scores."""
    expected = {}
    for number, name in enumerate(islice(cycle(KINDS), count or len(KINDS))):
        student = name if number < len(KINDS) else f"{name}{number}"
        hand_in, shares = KINDS[name]
        hand_in(Work(classroom, student).add(f"STUDENT = {number}", at=99))
        expected[student] = tuple(
            share and share * find(exercise).points
            for share, exercise in zip(shares, (SECTORS, LITTLE), strict=True)
        )
    return expected


def grade_with_kills(classroom, notebooks, *options):
    """Kill a worker a third of the way through, and the coordinator at two thirds; then resume."""
    grade = command("autograder", "class", "grade", classroom.root, *options)
    coordinator = psutil.Popen(grade, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def wait_for(recorded):
        deadline = time.monotonic() + PATIENCE
        while len(list(classroom.private.glob("results/*/*/*.json"))) < recorded:
            assert coordinator.poll() is None and time.monotonic() < deadline
            time.sleep(0.02 if notebooks < 100 else 0.5)

    try:
        wait_for(notebooks // 3)
        coordinator.children()[0].kill()
        wait_for(notebooks * 2 // 3)
        family = coordinator.children(recursive=True)
    finally:
        coordinator.kill()
        coordinator.wait()
    resumed = subprocess.run(grade, capture_output=True, text=True, timeout=PATIENCE)
    deadline = time.monotonic() + PATIENCE
    while any(map(_lives, family)):
        assert time.monotonic() < deadline, "the killed coordinator's workers never ended"
        time.sleep(0.1)
    return resumed


def _lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
