"""Long answers that compile to nearly the same IR as the public solution, or a classmate's.

This only flags. Right answers to one task are alike, so a person must judge.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autograder.classroom.fingerprints import fingerprint, text_digest
from autograder.classroom.grades import Row
from autograder.classroom.own_exercises import load_topics
from autograder.classroom.records import Place, marking_page
from autograder.classroom.settings import Classroom
from autograder.core.staleness import digest_of, package_digest
from autograder.lessons import Lesson, load_answers
from autograder.lessons.cells import grade_id
from autograder.lessons.masters import solution_of, solution_regions, starter_of

LONG_LINES = 15  # of code in the solution's blanks
FEWEST_LINES = 10  # that the student wrote, and that make statements
ALIKE = 0.9


@dataclass(frozen=True)
class _Answer:
    student: str | None  # None for the solution
    own: Counter[str]  # lines that the starter does not give
    whole: Counter[str]


@dataclass(frozen=True)
class Match:
    exercise: str
    student: str
    other: str | None  # None for the solution
    share: float
    texts: tuple[str, str]


def matches(classroom: Classroom, assignment: str, rows: Sequence[Row]) -> Iterator[Match]:
    assigned = classroom.settings.assignments[assignment].lessons
    for lesson in (lesson for lesson in classroom.lessons() if lesson.name in assigned):
        for cell in (cell for cell in lesson.cells if cell.role == "answer"):
            blanks = "\n".join(solution_regions(cell.source)).split("\n")
            if sum(bool(line.partition("#")[0].strip()) for line in blanks) >= LONG_LINES:
                yield from _matches(classroom, assignment, lesson, cell.subject, rows)


def _matches(
    classroom: Classroom, assignment: str, lesson: Lesson, exercise: str, rows: Sequence[Row]
) -> Iterator[Match]:
    given = {
        text_digest(line)
        for c in lesson.cells
        if c.kind == "code"
        for line in starter_of(c.source).split("\n")
    }

    def answer(student: str | None, lines: list[list[str]]) -> _Answer:
        own = Counter(made for made, text in lines if text not in given)
        return _Answer(student, own, Counter(made for made, _ in lines))

    def text(student: str | None) -> str:
        if student is None:
            return solution_of(getattr(lesson.cell("answer", exercise), "source", ""))
        cells = marking_page(classroom, Place(assignment, student, lesson.name)).cells
        named = {cell.metadata.get("nbgrader", {}).get("grade_id"): cell for cell in cells}
        return getattr(named.get(grade_id("answer", exercise)), "source", "")

    graded = [(r.student_id, r.summaries[lesson.name]) for r in rows if lesson.name in r.summaries]
    answers = [answer(id, s.exercises.get(exercise, {}).get("fingerprint", [])) for id, s in graded]
    if not (answers := [each for each in answers if each.own.total() >= FEWEST_LINES]):
        return
    solution = answer(None, _solution(classroom, lesson, exercise))
    copied = [each for each in answers if _share(each, solution) >= ALIKE]
    rest = [each for each in answers if each not in copied]
    pairs = [(each, solution) for each in copied]
    for number, each in enumerate(rest[1:], 1):  # a group of n gives n - 1 pairs
        closest = max(rest[:number], key=lambda other: _share(each, other))
        pairs += [(each, closest)] if _share(each, closest) >= ALIKE else []
    for one, other in pairs:
        texts = text(one.student), text(other.student)
        yield Match(exercise, str(one.student), other.student, _share(one, other), texts)


def _share(one: _Answer, other: _Answer) -> float:
    """How much of either's own work is in the other, so that padding a copy hides nothing."""
    ways = [(a, b) for a, b in ((one, other), (other, one)) if a.own.total() >= FEWEST_LINES]
    return max((a.own & b.whole).total() / a.own.total() for a, b in ways)


def _solution(classroom: Classroom, lesson: Lesson, exercise_id: str) -> list[list[str]]:
    record, digest = f"solutions/{exercise_id}.json", digest_of([lesson.text, package_digest()])
    if (kept := classroom.stored(record)).get("digest") != digest:
        from autograder.exercises import find  # imports torch
        from autograder.grading.cases import plan
        from autograder.grading.producing import produce, unpack

        load_topics(classroom)
        exercise = find(exercise_id)
        case = plan(exercise)[0]
        made = produce(exercise, load_answers(lesson.path)[exercise_id], case.shape, case.seed)
        kept = {"digest": digest, "lines": fingerprint(unpack(made).payload)}
        classroom.store(record, kept)
    return kept["lines"]
