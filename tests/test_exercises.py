"""Every exercise: full marks for its solution, none for its starter, and each variant's due."""

import pytest

from autograder.exercises import all_exercises
from autograder.exercises.spec import stored_hints
from autograder.lessons import lessons
from tests.answers import variants
from tests.answers.trials import SOLUTION, STARTER, trial

QUICK = {"memory.vector_add", "memory.transpose", "gemm.tile"}


def versions():
    for exercise in all_exercises():
        marks = () if exercise.id in QUICK else pytest.mark.slow
        for version in (SOLUTION, STARTER):
            yield pytest.param(exercise.id, version, id=f"{exercise.id}-{version}", marks=marks)
    for variant in variants():
        name = f"{variant.exercise_id}-{variant.name}"
        yield pytest.param(variant.exercise_id, variant, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(("exercise_id", "version"), list(versions()))
def test_answer_gets_its_score(exercise_id, version):
    report, complaint = trial(exercise_id, version)
    assert not complaint, f"{complaint}:\n{report}"


def test_each_exercise_has_three_hints_of_its_own():
    for exercise in all_exercises():
        assert exercise.hints == stored_hints(exercise.id) and len(exercise.hints) == 3, exercise.id


def test_each_exercise_is_declared_once_and_taught_once():
    declared = [exercise.id for exercise in all_exercises()]
    taught = [exercise_id for lesson in lessons() for exercise_id in lesson.exercises]
    assert sorted(taught) == sorted(declared) == sorted(set(declared))
