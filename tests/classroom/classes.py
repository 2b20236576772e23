"""Small classes, and students' notebooks to hand in to them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from autograder.classroom.initialise import Choices, initialise
from autograder.lessons import lesson_of
from autograder.lessons.cells import grade_id
from autograder.lessons.masters import solution_of

SECTORS, LITTLE = "memory.count_sectors", "memory.littles_law"
ADD, TRANSPOSE = "memory.vector_add", "memory.transpose"
COUNTS, KERNELS = "00_counts", lesson_of(ADD).name
QUESTION = grade_id("question", "memory.counts")
WEEK = "week01"
STAMP = "2030-01-01 12:00:00.000000 UTC"
PATIENCE = 3600  # seconds; the benchmark waits this long too


def counts_master():
    """A lesson of two exercises that need no simulator, and a question."""
    text = "# ---\n# jupyter:\n#   lesson: {minutes: 5}\n# ---\n# %% [markdown]\n# # Counts\n"
    text += "# %%\nimport numpy as np\n\nfrom autograder import check, todo\n"
    for exercise in (SECTORS, LITTLE):
        for role in ("answer", "test"):
            text += f'# %% {role}="{exercise}"\n{lesson_of(exercise).cell(role, exercise).source}\n'
    return text + (
        '# %% [markdown] why="memory.littles_law"\n# Because of the queue.\n'
        '# %% [markdown] question="memory.counts" points=2\n# Why 32?\n'
        "# ### BEGIN RUBRIC\n# A warp has that many lanes.\n# ### END RUBRIC\n"
    )


def write_masters(folder, kernels=False):
    (folder / "1_memory").mkdir(parents=True)
    (folder / "1_memory" / f"{COUNTS}.py").write_text(counts_master())
    if kernels:
        shutil.copy(lesson_of(ADD).path, folder / "1_memory")
    return folder


def new_class(folder, kernels=False, **choices):
    masters = write_masters(folder / "solutions", kernels)
    return initialise(folder / "class", Choices(**choices), masters)


def solved(exercise):
    return solution_of(lesson_of(exercise).cell("answer", exercise).source)


class Work:
    """A student's copy of a released notebook. Methods change it and return it."""

    def __init__(self, classroom, student, lesson=COUNTS):
        self.document = json.loads(
            (classroom.folder("release", WEEK) / f"{lesson}.ipynb").read_text()
        )
        self.cells = self.document["cells"]
        self.folder = classroom.folder("submitted", WEEK, student)
        self.path = self.folder / f"{lesson}.ipynb"

    def cell(self, exercise, role="answer"):
        return next(cell for cell in self.cells if cell.get("id") == grade_id(role, exercise))

    def answer(self, exercise, source):
        self.cell(exercise)["source"] = source
        return self

    def solve(self):
        for exercise in self.document["metadata"]["tirx_course"]["exercises"]:
            self.answer(exercise, solved(exercise))
        return self

    def sectors(self, *body):
        """Solve the lesson, but give `count_sectors` this body."""
        lines = ["def count_sectors(stride, offset, itemsize):", *body]
        return self.solve().answer(SECTORS, "\n    ".join(lines))

    def add(self, source, at=2, kind="code"):
        cell = {"cell_type": kind, "metadata": {}, "source": source, "id": f"own{len(self.cells)}"}
        self.cells.insert(
            at, cell | ({"outputs": [], "execution_count": None} if kind == "code" else {})
        )
        return self

    def write(self, text):
        self.cell("memory.counts", "question")["source"] = text
        return self

    def hand_in(self, name=None, encoding="utf-8", stamp=STAMP):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "timestamp.txt").write_text(stamp)
        path = self.folder / name if name else self.path
        path.write_text(json.dumps(self.document), encoding=encoding)
        return path


def scores(classroom, lesson=COUNTS, exercises=(SECTORS, LITTLE)):
    """Student -> the automatic score of each exercise."""
    with classroom.gradebook() as gradebook:
        return {
            entry.student_id: tuple(
                gradebook.find_grade(grade_id("test", e), lesson, WEEK, entry.student_id).auto_score
                for e in exercises
            )
            for entry in gradebook.assignment_submissions(WEEK)
        }


def command(program, *arguments):
    return [sys.executable, "-m", program, *map(str, arguments)]


def run(program, *arguments, cwd=None, status=0):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command(program, *arguments),
        cwd=cwd,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr
