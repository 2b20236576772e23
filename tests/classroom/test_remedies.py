"""Private exercises, as the manual's example declares them, and similar answers."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from autograder.classroom.batch import Selection, grade_class
from autograder.classroom.fingerprints import fingerprint
from autograder.classroom.initialise import Choices, initialise
from autograder.classroom.tasks import Verdict
from autograder.classroom.workers import Workers
from autograder.exercises import find
from autograder.grading import plan, produce
from autograder.grading.producing import unpack
from autograder.lessons import Cell, lesson_of
from autograder.lessons.answers import run_notebook
from autograder.lessons.masters import solution_regions
from tests.classroom.classes import ADD, KERNELS, WEEK, Work, run, solved
from tests.classroom.teaching import Scripted, outcomes, teach

pytestmark = pytest.mark.slow
MANUAL = Path(__file__).parents[2] / "docs/own-exercises.md"


def test_a_private_exercise_is_proved_handed_out_and_graded(sandboxed, classroom, tmp_path, capsys):
    files = dict(
        re.findall(r"`(private/\S+\.py)`:\n\n```python\n(.*?)```", MANUAL.read_text(), re.S)
    )
    for name, text in files.items():
        (classroom.root / name).parent.mkdir(parents=True)
        (classroom.root / name).write_text(text)
    master = classroom.root / "private/lessons/scaling.py"
    teach(classroom, "prove")
    assert "quiz.scale: the solution passes, and the starter fails." in capsys.readouterr().out
    teach(classroom, "init", "--assignment", f"{WEEK}=scaling")
    for student, factor in (("right", 2), ("wrong", 3)):
        work = Work(classroom, student, "scaling")
        starter = "".join(work.cell("quiz.scale")["source"])
        work.answer("quiz.scale", re.sub(r"todo\(.*\)", f"B[i] = A[i] * {factor}.0", starter))
        work.hand_in()
    run("autograder", "class", "grade", classroom.root, "--jobs", 1)
    assert outcomes(classroom) == {"right": 4, "wrong": 0}

    with zipfile.ZipFile(next(classroom.root.glob("handout/*.whl"))) as wheel:
        wheel.extractall(desk := tmp_path / "desk")
    assert not list(desk.rglob("scaling*"))
    handed = Work(classroom, "right", "scaling").path
    script = (
        "import autograder.lessons as lessons, autograder\n"
        f"answers = lessons.load_answers({str(handed)!r})\n"
        f"print(autograder.check('quiz.scale', answers['quiz.scale']))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=desk, capture_output=True, text=True)
    assert "Passed, 4 of 4" in done.stdout, done.stderr

    master.write_text(master.read_text().replace("* 2.0", "* 3.0"))
    teach(classroom, "prove", status=1)
    assert "the solution does not pass" in capsys.readouterr().out


def test_a_fault_in_a_spec_is_named_with_its_line(classroom, capsys):
    (path := classroom.root / "private/exercises/quiz.py").parent.mkdir(parents=True)
    path.write_text("\nEXERCISES = [Missing()]\n")
    teach(classroom, "prove", status=1)
    assert "quiz.py, line 2: NameError" in capsys.readouterr().err


OWN_NORM = """\
        for part in T.unroll(parts):
            start: T.let = (part * 128 + thread) * 8
            for k in T.vectorized(8):
                held[part, k] = X[row, start + k]
            for k in T.unroll(8):
                value = T.float32(held[part, k])
                total[0] += value * value
        cta_sum(total, warp, lane, 4)
        scale = 1.0 / T.sqrt(total[0] / width + 1e-5)
        out = T.alloc_local((8,), "float16")
        for part in T.unroll(parts):
            for k in T.vectorized(8):
                weights[k] = W[part * 1024 + thread * 8 + k]
            for k in T.unroll(8):
                out[k] = T.float16(T.float32(held[part, k]) * T.float32(weights[k]) * scale)
            for k in T.vectorized(8):
                Y[row, part * 1024 + thread * 8 + k] = out[k]
"""


def disguised(answer):
    for old, new in {"held": "mine", "k": "j", "scale": "factor", "thread": "t"}.items():
        answer = re.sub(rf"\b{old}\b", new, answer)
    return answer.replace("t * 8", "8 * t").replace(":\n", ":  # my own words\n\n")


def test_long_answers_are_compared_and_short_ones_are_not(tmp_path):
    long = "memory.rmsnorm"
    lesson = lesson_of(long).name
    classroom = initialise(tmp_path / "class", Choices(assignments={WEEK: [lesson, KERNELS]}))
    (blank,) = solution_regions(lesson_of(long).cell("answer", long).source)
    own = solved(long).replace(blank, OWN_NORM)
    answers = {"copied": disguised(solved(long)), "own": own, "friend": disguised(own)}
    for student, text in answers.items():
        Work(classroom, student, lesson).solve().answer(long, text).hand_in()
        Work(classroom, student, KERNELS).solve().hand_in()

    def fingerprinted(task):
        exercise = find(long if long in task.exercises else ADD)
        answer = run_notebook([Cell(**cell) for cell in task.cells], task.exercises)[exercise.id]
        product = unpack(produce(exercise, answer, plan(exercise)[0].shape, 0))
        assert not product.finding
        return Verdict(1, "", fingerprint=fingerprint(product.payload))

    grade_class(classroom, Selection([WEEK]), Workers(Scripted(fingerprinted), 1))
    assert len(set(outcomes(classroom).values())) == 1
    page = (classroom.root / "exports/class.html").read_text()
    assert re.findall(r"<summary>(.*?), \d+%", page) == [
        f"{long}: copied and the solution",
        f"{long}: own and friend",
    ]
