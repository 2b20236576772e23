"""Judge a master's solution, its starter or a variant, and say what is amiss."""

from autograder.exercises import find
from autograder.grading import judge, produce
from autograder.lessons import lesson_of, load_answers

SOLUTION, STARTER = "solution", "starter"


def trial(exercise_id, version):
    """The report, and a complaint or None. `version` is SOLUTION, STARTER or a `Variant`."""
    exercise, master = find(exercise_id), lesson_of(exercise_id).path
    edits = getattr(version, "edits", ())
    answer = load_answers(master, starter=version == STARTER, edits=edits)[exercise_id]
    report = judge(
        exercise,
        lambda case: produce(exercise, answer, case.shape, case.seed),
        secret="a class's secret" if version == SOLUTION else None,
    )
    if version == SOLUTION:
        return report, None if report.passed else "should earn full marks"
    if version == STARTER:
        return report, None if report.score == 0 else "should earn nothing"
    return report, version.complaint(report)
