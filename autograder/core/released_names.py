"""Keeps the module names of earlier releases importable, from wherever the code now is."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from types import ModuleType

MOVED = {
    "blanks": "core.blanks",
    "card_commands": "commands.cards",
    "classroom.commands": "commands.classroom",
    "classroom.files": "core.files",
    "cli": "commands.cli",
    "confirming": "commands.confirming",
    "doctor": "commands.doctor",
    "exercises.engines.evidence": "exercises.traces",
    "findings": "core.findings",
    "gpu.__main__": "commands.run_jobs",
    "gpu.batch": "grading.job_folder",
    "gpu.cases": "grading.job_case",
    "grading.commands": "commands.checking",
    "isolation": "core.isolation",
    "launch_plan": "core.launch_plan",
    "measuring": "grading.measuring",
    "study.commands": "commands.study",
    "study.merging": "lessons.merging",
    "study.personal": "lessons.personal",
    "study.standing": "grading.standing",
    "tensor_map": "core.tensor_map",
}
_NEW_NAMES = {f"autograder.{old}": f"autograder.{new}" for old, new in MOVED.items()}


class MovedModules:
    """An import hook. The old name gives the very same module, so its classes stay identical."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in _NEW_NAMES:
            return None
        if name.endswith(".__main__"):
            # `python -m` reads the code itself, so it needs the file.
            moved = find_spec(_NEW_NAMES[name])
            return moved and spec_from_file_location(name, moved.origin)
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_NEW_NAMES[module.__name__])
