"""Every exercise of the course, by id."""

from difflib import get_close_matches
from importlib import import_module
from importlib.util import find_spec

from autograder.exercises import private
from autograder.exercises.spec import Exercise

TOPICS = (
    *("memory", "layout", "engines", "gemm", "clinic", "attention", "hopper"),
    *("precision", "serving", "backward", "project"),
)


class UnknownExercise(LookupError):
    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def in_topic(topic: str) -> list[Exercise]:
    if topic not in TOPICS:
        return private.in_topic(topic)
    module = f"{__name__}.{topic}"
    return list(import_module(module).EXERCISES) if find_spec(module) else []


def all_exercises() -> list[Exercise]:
    return [exercise for topic in TOPICS for exercise in in_topic(topic)]


def find(exercise_id: str) -> Exercise:
    for exercise in in_topic(str(exercise_id).partition(".")[0]):
        if exercise.id == exercise_id:
            return exercise
    close = get_close_matches(str(exercise_id), [e.id for e in all_exercises()], n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "`tirx-course list` shows them all."
    raise UnknownExercise(f"There is no exercise {exercise_id!r}. {advice}")
