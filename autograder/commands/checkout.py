"""Reaches the maintainers' tools, which a checkout has and a wheel does not."""

import sys
from importlib import import_module
from types import ModuleType

from autograder.core.files import PACKAGE


def maintainers_tool(name: str) -> ModuleType | None:
    if not (PACKAGE.parent / "tools" / name).is_dir():
        return None
    sys.path.insert(0, str(PACKAGE.parent))  # before any `tools` of the user's own
    return import_module(f"tools.{name}")
