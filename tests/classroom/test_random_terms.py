"""Random terms, against a small model of what each score and status should be."""

import json
import re
from dataclasses import dataclass, field
from datetime import timedelta
from random import Random

import pytest

from autograder.classroom.release import release
from autograder.classroom.timestamps import stamp_of
from tests.classroom import teaching
from tests.classroom.classes import COUNTS, QUESTION, WEEK, Work
from tests.classroom.teaching import CODE, DUE


@dataclass(frozen=True)
class Attempt:
    share: float
    text: str  # the written answer
    wording: int  # of the release that it was made from
    points: int
    hours: float = field(compare=False)  # after the due date


@dataclass
class Student:
    sent: list = field(default_factory=list)
    collected: Attempt | None = None
    graded: Attempt | None = None
    graded_out_of: int = 0
    mark: tuple | None = None  # the score, and the text that it was given for
    extension: int = 0  # hours


class Term:
    def __init__(self, classroom, random):
        self.classroom, self.random = classroom, random
        self.students = {name: Student() for name in ("ada", "bob")}
        self.hours, self.points, self.wording, self.penalty = -30, 2, 0, "zero"
        teaching.set_due(classroom)
        teaching.enrol(classroom, "\n".join(["id", *self.students]))
        teaching.exchange(classroom, "ReleaseAssignment")

    def attempt(self, name, hours):
        share, text = self.random.choice([0, 0.5, 1]), self.random.choice(["", "One.", "Two."])
        work = Work(self.classroom, name).sectors(f"SHARE = {share}")
        return work.write(text or "YOUR ANSWER HERE"), Attempt(
            share, text, self.wording, self.points, hours
        )

    def submit(self, name, student):
        self.hours += self.random.randint(1, 15)
        work, attempt = self.attempt(name, self.hours)
        teaching.send(self.classroom, work, stamp_of(DUE + timedelta(hours=self.hours)))
        student.sent.append(attempt)

    def replace_by_hand(self, name, student):
        if student.collected:
            work, student.collected = self.attempt(name, student.collected.hours)
            work.path.write_text(json.dumps(work.document))

    def collect(self, *_):
        teaching.exchange(self.classroom, "Collect", update=True)
        for student in self.students.values():
            if self.uncollected(student):
                student.collected = student.sent[-1]

    def uncollected(self, student):
        return [
            a for a in student.sent if not student.collected or a.hours > student.collected.hours
        ]

    def grade(self, *_):
        def share(task):
            return float(re.search(r"SHARE = ([\d.]+)", str(task.cells))[1])

        teaching.grade(self.classroom, share, force=self.random.random() < 0.2)
        for student in self.students.values():
            student.graded, student.graded_out_of = student.collected, self.points

    def mark(self, name, student):
        if student.graded:
            student.mark = self.random.randint(0, self.points), student.graded.text
            teaching.mark(self.classroom, name, student.mark[0])

    def extend(self, name, student):
        student.extension = self.random.choice([0, 12, 240])
        teaching.teach(self.classroom, "extend", WEEK, name, "--days", student.extension / 24)

    def change_the_penalty(self, *_):
        self.penalty = self.random.choice(["zero", "none"])
        teaching.set_due(self.classroom, self.penalty)

    def release_again(self, *_):
        path = self.classroom.folder("source", WEEK) / f"{COUNTS}.ipynb"
        source = json.loads(path.read_text())
        self.wording, self.points = self.wording + 1, self.random.choice([self.points, 1, 3])
        source["cells"][0]["source"] = f"# Counts, printing {self.wording}"
        question = next(cell for cell in source["cells"] if cell["id"] == QUESTION)
        question["metadata"]["nbgrader"]["points"] = self.points
        path.write_text(json.dumps(source))
        release(self.classroom, WEEK)
        teaching.exchange(self.classroom, "ReleaseAssignment")

    def expected(self, student, missing_as_zero):
        waiting, work = self.uncollected(student), student.collected
        if waiting and (not work or waiting[0].hours <= student.extension):
            return "not graded"
        if not work:
            return 0 if missing_as_zero else "not submitted"
        if work != student.graded or self.points != student.graded_out_of:
            return "not graded"
        score, marked_text = student.mark or (0, "")
        if marked_text != work.text or score > self.points:
            return "awaiting marks"
        late = work.hours > student.extension and self.penalty == "zero"
        return 0 if late else work.share * CODE + score


STEPS = {
    Term.submit: 4,
    Term.replace_by_hand: 1,
    Term.collect: 4,
    Term.grade: 6,
    Term.mark: 5,
    Term.extend: 2,
    Term.change_the_penalty: 1,
    Term.release_again: 1,
}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_every_export_agrees_with_the_model(classroom, seed):
    random, history = Random(seed), []
    term = Term(classroom, random)
    for step in random.choices(list(STEPS), list(STEPS.values()), k=60 if seed else 25):
        name = random.choice(list(term.students))
        step(term, name, term.students[name])
        history.append(f"{step.__name__} {name}")
        if random.random() < 0.5:  # an export also tidies the gradebook, so not after every step
            zeros = random.random() < 0.5
            expected = {id: term.expected(student, zeros) for id, student in term.students.items()}
            assert teaching.outcomes(classroom, *["--missing-as-zero"] * zeros) == expected, history
