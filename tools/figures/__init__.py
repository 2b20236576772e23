"""The lessons' figures. `./run build` draws them into the package, where masters name them.

A figure is a public function of a module here. It returns a `Canvas`, its name is the figure's,
and its docstring is the alt text.
"""

import inspect
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from autograder.core.files import write_atomically
from autograder.lessons.figures import DRAWINGS

MODULES = sorted({module.name for module in iter_modules(__path__)} - {"canvas", "sources"})


def drawings() -> dict[Path, str]:
    drawn = {}
    for module in (import_module(f"{__name__}.{name}") for name in MODULES):
        for name, draw in inspect.getmembers(module, inspect.isfunction):
            if draw.__module__ == module.__name__ and not name.startswith("_"):
                drawn[DRAWINGS / f"{name}.svg"] = draw().svg(" ".join(str(draw.__doc__).split()))
    return drawn


def outdated() -> dict[Path, str]:
    return {
        path: svg
        for path, svg in drawings().items()
        if not path.exists() or path.read_text(encoding="utf-8") != svg
    }


def redraw() -> list[Path]:
    for path, svg in (changed := outdated()).items():
        write_atomically(path, svg)
    return list(changed)
