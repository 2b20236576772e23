"""Self-study: the personal copy, progress, hints and solutions."""

from autograder.lessons.personal import reset
from autograder.study.buttons import check, solution
from autograder.study.overview import progress
from autograder.study.reveal import hint

__all__ = ["check", "hint", "progress", "reset", "solution"]
