"""The course's first exercise, as a student meets it."""

from autograder.lessons import lessons
from autograder.lessons.masters import solution_of, solution_regions, starter_of

LESSON = lessons()[0]
ID = next(iter(LESSON.exercises))
_MASTER = LESSON.cell("answer", ID).source
STARTER, SOLVED = starter_of(_MASTER), solution_of(_MASTER)
LAST_LINE = solution_regions(_MASTER)[-1].splitlines()[-1].strip()
WRONG = SOLVED.replace(LAST_LINE, f"{LAST_LINE} + 1.0")


def run_up_to_check(lab, answer):
    """In the open lesson, run the imports, `answer` and its check. Gives the check's output."""
    lab.run(lab.index("import"))
    test = lab.index(f'check("{ID}"')
    lab.run(test - 1, answer)
    return lab.run(test)
