"""Teach IPython to draw reports, runs and estimates, whose own modules know nothing of HTML."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from textwrap import fill
from typing import Any

from autograder.core import interrupts

_VIEWS = {
    ("autograder.ops.tuning", "Tuning"): ("tuning", "render"),
    ("autograder.grading.report", "Report"): ("report", "render"),
    ("autograder.simulator.results", "Run"): ("runs", "render_run"),
    ("autograder.timing.results", "Estimate"): ("runs", "render_estimate"),
    ("autograder.debugger.trails", "Trail"): ("debugger", "render_trail"),
}


def register() -> None:
    """Imports nothing until one of them is shown, and does nothing outside IPython."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell:
        interrupts.load_ipython_extension(shell)  # in case the kernel did not load it
        for (module, name), view in _VIEWS.items():
            html = shell.display_formatter.formatters["text/html"]
            html.for_type_by_name(module, name, _drawing(*view))
        shell.display_formatter.mimebundle_formatter.for_type_by_name(
            "autograder.debugger.session",
            "Debugger",
            lambda debugger, **_: import_module("autograder.views.debugger").show(debugger),
        )
        if os.environ.get("NBGRADER_VALIDATING"):
            shown = shell.display_formatter.ipython_display_formatter
            shown.for_type_by_name("autograder.grading.report", "Report", _validated)


def _validated(report: Any) -> None:
    """Validate fails a cell that writes to stderr, and quotes it. It would misread a number."""
    if not report.passed:
        print("\n".join(fill(line, 82) for line in str(report).splitlines()), file=sys.stderr)


def _drawing(module: str, function: str) -> Callable[[object], str]:
    return lambda value: str(getattr(import_module(f"autograder.views.{module}"), function)(value))
