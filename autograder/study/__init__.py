"""Self-study: the personal copy, progress, hints and solutions."""

from autograder.study.buttons import check, reset, review, solution
from autograder.study.overview import progress
from autograder.study.reveal import hint

__all__ = ["check", "hint", "progress", "reset", "review", "solution"]
