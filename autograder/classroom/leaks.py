"""Find answers in what students are given."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from autograder.core.files import PACKAGE
from autograder.lessons import Lesson
from autograder.lessons.masters import solution_regions, starter_of

# A shorter answer, such as `return 4`, turns up by chance.
SHORTEST_ANSWER = 30  # characters, without spaces
# A later lesson that gives this share of an answer's new lines has given it away.
MOST_OF_IT = 0.6


def quoted_answers(lesson: Lesson, text: str) -> list[str]:
    """The lesson's exercises whose whole answer is in `text`, whatever its spacing or comments."""
    shown = "".join(_lines(text))
    return [
        exercise
        for exercise, regions in _answers(lesson).items()
        if len("".join(map("".join, regions))) >= SHORTEST_ANSWER
        and all("".join(region) in shown for region in regions)
    ]


def given_away(lesson: Lesson, by: Lesson) -> list[str]:
    """The exercises of `lesson` that the starter of `by` answers, word for word or nearly."""
    quoted = quoted_answers(lesson, starter_text(by))
    if by.path <= lesson.path:  # a worked example is meant to be like the exercise after it
        return quoted
    known, shown = set(_lines(starter_text(lesson))), set(_lines(starter_text(by)))
    nearly = []
    for exercise, regions in _answers(lesson).items():
        new = {line for region in regions for line in region} - known
        if len(new) >= 3 and len(new & shown) >= MOST_OF_IT * len(new):
            nearly.append(exercise)
    return list(dict.fromkeys(quoted + nearly))


def leaks(assignments: Sequence[Sequence[Lesson]]) -> Iterator[str]:
    """Each answer that a starter shows in its own assignment or an earlier one."""
    released: list[Lesson] = []
    for assignment in assignments:
        released += assignment
        for lesson in assignment:
            for other in released:
                for exercise in given_away(lesson, other):
                    yield f"{other.name} shows the answer to {exercise}"


def leaks_in_package(graded: Sequence[Lesson]) -> Iterator[str]:
    """Each answer that is in the given code which students install."""
    for path in sorted((PACKAGE / "kit").rglob("*.py")):
        text = path.read_text(encoding="utf-8")
        for lesson in graded:
            for exercise in quoted_answers(lesson, text):
                yield f"{path.relative_to(PACKAGE.parent)} shows the answer to {exercise}"


def starter_text(lesson: Lesson) -> str:
    return "\n".join(starter_of(cell.source) for cell in lesson.cells if cell.role != "why")


def _answers(lesson: Lesson) -> Mapping[str, list[tuple[str, ...]]]:
    return {
        cell.subject: [_lines(region) for region in solution_regions(cell.source)]
        for cell in lesson.cells
        if cell.role == "answer"
    }


@cache
def _lines(text: str) -> tuple[str, ...]:
    squeezed = (re.sub(r"#.*|\s", "", line) for line in text.splitlines())
    return tuple(line for line in squeezed if line)
