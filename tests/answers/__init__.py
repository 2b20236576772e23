"""Wrong and alternative answers, written as edits to the masters. One module per topic."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules


@dataclass(frozen=True)
class Variant:
    exercise_id: str
    name: str
    edits: Sequence[tuple[str, str]]  # (old, new) replacements in the master's text
    full_marks: bool = False
    says: str = ""  # words that the report must contain
    score: float | None = None  # where it matters which points are lost

    def complaint(self, report):
        """How `report` differs from what this variant should get, or None."""
        if report.passed != self.full_marks:
            return "should earn full marks" if self.full_marks else "should lose points"
        if self.score not in (None, report.score):
            return f"should score {self.score:g}"
        if self.says.casefold() not in str(report).casefold():
            return f"should say {self.says!r}"
        return None


def variants(topic=None):
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    found = [variant for module in modules for variant in getattr(module, "VARIANTS", [])]
    return [variant for variant in found if topic in (None, variant.exercise_id.partition(".")[0])]
