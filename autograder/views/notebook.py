"""Teach IPython to draw reports, runs and estimates, whose own modules know nothing of HTML."""

import sys
from collections.abc import Callable
from importlib import import_module

_VIEWS = {
    ("autograder.grading.report", "Report"): ("report", "render"),
    ("autograder.simulator.results", "Run"): ("runs", "render_run"),
    ("autograder.timing.results", "Estimate"): ("runs", "render_estimate"),
}


def register() -> None:
    """Imports nothing until one of them is shown, and does nothing outside IPython."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell:
        for (module, name), view in _VIEWS.items():
            html = shell.display_formatter.formatters["text/html"]
            html.for_type_by_name(module, name, _drawing(*view))


def _drawing(module: str, function: str) -> Callable[[object], str]:
    return lambda value: str(getattr(import_module(f"autograder.views.{module}"), function)(value))
