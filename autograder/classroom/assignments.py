"""Which lessons go into which assignment."""

from collections.abc import Sequence
from difflib import get_close_matches

from autograder.classroom.leaks import given_away
from autograder.core.errors import CommandError
from autograder.lessons import Lesson

WEEK_MINUTES = 240


def weekly(lessons: Sequence[Lesson]) -> list[list[Lesson]]:
    """Runs of about a week's work. A lesson that gives an answer of its run starts the next."""
    runs: list[list[Lesson]] = []
    for lesson in lessons:
        if runs and _fits(lesson, runs[-1]):
            runs[-1].append(lesson)
        else:
            runs.append([lesson])
    return runs


def _fits(lesson: Lesson, run: list[Lesson]) -> bool:
    return (
        lesson.module == run[0].module
        and sum(other.minutes for other in run) + lesson.minutes <= WEEK_MINUTES
        and not any(given_away(other, lesson) for other in run)
    )


def chosen(names: Sequence[str], course: Sequence[Lesson]) -> list[Lesson]:
    """Lessons in the course's order. A name is a lesson's or a module's, with or without number."""
    for name in names:
        if not any(name in _names(lesson) for lesson in course):
            known = sorted({known for lesson in course for known in _names(lesson)})
            close = get_close_matches(name, known, n=1)
            advice = f"Did you mean {close[0]}?" if close else "`tirx-course list` shows them."
            raise CommandError(f"There is no lesson or module {name!r}. {advice}")
    return [lesson for lesson in course if _names(lesson) & set(names)]


def _names(lesson: Lesson) -> set[str]:
    return {
        form for name in (lesson.name, lesson.module) for form in (name, name.partition("_")[2])
    }
