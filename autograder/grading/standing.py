"""The progress file: each exercise's best score and speed, and the help that was opened."""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from autograder.core.files import write_atomically
from autograder.lessons.personal import PersonalCopy, enclosing_copy, unused_name

if TYPE_CHECKING:
    from autograder.grading import Report

VERSION = 1


class NewerProgress(OSError):
    """The file comes from a later course, which can still read it, so it is left alone."""


@dataclass
class Entry:
    score: float | None = None  # the best so far; None until a first attempt
    seconds: float | None = None  # the best modelled time of an answer that met the task
    gpu: str = ""
    speed: float | None = None  # the reference's time over `seconds`
    hints: int = 0
    solution_seen: bool = False

    def __post_init__(self) -> None:
        numbers = [n for n in (self.score, self.seconds, self.speed) if n is not None]
        if not (
            all(math.isfinite(number) and number >= 0 for number in numbers)
            and isinstance(self.hints, int)
            and self.hints >= 0
        ):
            raise ValueError("not a score, a time and a count of hints")


@dataclass
class Marked:
    """A written question, as the student marked it."""

    score: float
    ticked: list[int]  # the rubric's items, from 0

    def __post_init__(self) -> None:
        if not (math.isfinite(self.score) and isinstance(self.ticked, list)):
            raise ValueError("not a mark")


@dataclass
class Standing:
    exercises: dict[str, Entry] = field(default_factory=dict)
    last: str = ""  # the exercise most recently attempted
    questions: dict[str, Marked] = field(default_factory=dict)

    def of(self, exercise_id: str) -> Entry:
        return self.exercises.setdefault(exercise_id, Entry())

    def record(self, report: "Report") -> None:
        if any(finding.kind == "not-started" for finding in report.findings):
            return
        self.last = report.id
        entry = self.of(report.id)
        entry.score = max(entry.score or 0, report.score)
        estimate = report.estimate
        if report.met_the_task and estimate and estimate.seconds < (entry.seconds or math.inf):
            entry.seconds, entry.gpu, entry.speed = estimate.seconds, estimate.gpu, report.speed


# Outside a personal copy, or when its file cannot be used, progress lasts as long as the process.
_unsaved = Standing()


@contextmanager
def standing(copy: PersonalCopy | None = None) -> Iterator[Standing]:
    """The student's progress. Changes are saved, and a failure to save only prints why."""
    copy = copy or enclosing_copy()
    with ExitStack() as stack:
        current = _unsaved
        if copy:
            path = copy.state / "progress.json"
            try:
                stack.enter_context(copy.locked())
                current = _read(path)
            except OSError as error:
                _say_not_saved(error)
        before = _written(current)
        yield current
        if current is not _unsaved and (after := _written(current)) != before:
            try:
                write_atomically(path, after)
            except OSError as error:
                _say_not_saved(error)


def _say_not_saved(error: OSError) -> None:
    # Not to stderr, which nbgrader takes for a failed test.
    print(f"Progress is not being saved: {error}")


def _written(current: Standing) -> bytes:
    entries = {key: asdict(entry) for key, entry in current.exercises.items() if entry != Entry()}
    stored = {"version": VERSION, "last": current.last, "exercises": entries}
    stored["questions"] = {key: asdict(marked) for key, marked in current.questions.items()}
    return json.dumps(stored, indent=1).encode()


def _read(path: Path) -> Standing:
    if not path.exists():
        return Standing()
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > VERSION:
            raise NewerProgress(f"{path} was written by a newer version of the course.")
        entries = {key: Entry(**entry) for key, entry in stored["exercises"].items()}
        questions = {key: Marked(**marked) for key, marked in stored.get("questions", {}).items()}
        return Standing(entries, str(stored["last"]), questions)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        aside = path.rename(unused_name(path.with_stem("damaged progress")))
        print(f"The progress file was damaged, and is kept as {aside}. Checks will fill a new one.")
        return Standing()
