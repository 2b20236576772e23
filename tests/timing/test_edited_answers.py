"""The answers that were timed on a card are edits to the lessons, which go on changing."""

from autograder.commands.confirming import FOILS
from autograder.lessons import lesson_of
from tests.evidence.slower_answers import SLOWER


def test_every_edit_still_finds_its_one_place():
    lost = []
    for exercise_id, answers in [*SLOWER.items(), *FOILS.items()]:
        for label, edits in answers.items():
            text = lesson_of(exercise_id).text
            for old, new in edits:
                if text.count(old) != 1:
                    lost.append((exercise_id, label, old))
                text = text.replace(old, new)
    assert lost == []
