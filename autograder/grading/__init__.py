"""Judging one answer. `produce` runs the student's code; `judge` sees only the data it gives."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Case", "Report", "check", "judge", "last_report", "plan", "produce", "refusal"]

if TYPE_CHECKING:
    from autograder.grading.cases import Case, plan
    from autograder.grading.checking import check, last_report
    from autograder.grading.judging import judge
    from autograder.grading.producing import produce, refusal
    from autograder.grading.report import Report
else:

    def __getattr__(name):
        # On first use, so that the command line starts without TVM and torch.
        for home in ("cases", "producing", "report", "judging", "checking"):
            if name in __all__ and hasattr(module := import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
