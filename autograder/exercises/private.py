"""Topics that a class declares for itself, each in a file that lists its `EXERCISES`."""

import sys
from pathlib import Path
from types import ModuleType

from autograder.core.files import PACKAGE
from autograder.exercises.spec import Exercise

IN_CLASS = Path("private", "exercises")
IN_HANDOUT = Path("_shipped", "exercises")
_loaded: dict[str, tuple[str, ModuleType]] = {}


def load(topic: str, source: str, path: Path | None = None) -> list[Exercise]:
    """Workers and sandboxes get only the text. Reference times are kept beside a `path`."""
    file = str(path or PACKAGE / "exercises" / f"{topic}.py")
    if topic not in _loaded or (_loaded[topic][0], _loaded[topic][1].__file__) != (source, file):
        module = ModuleType(f"{__name__}.{topic}")
        module.__file__ = file
        sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
        exec(compile(source, file, "exec"), vars(module))
        _loaded[topic] = source, module
    return list(_loaded[topic][1].EXERCISES)


def in_topic(topic: str) -> list[Exercise]:
    """From the handout, or from the class directory that this process works in."""
    if topic in _loaded:
        return list(_loaded[topic][1].EXERCISES)
    around = (Path.cwd(), *Path.cwd().parents)
    classes = (folder / IN_CLASS for folder in around if (folder / "tirx_class.json").exists())
    for folder in (*classes, PACKAGE / IN_HANDOUT):
        if topic.isidentifier() and (path := folder / f"{topic}.py").exists():
            return load(topic, path.read_text(encoding="utf-8-sig"), path)
    return []


def folder_of(topic: str) -> Path | None:
    return Path(str(_loaded[topic][1].__file__)).parent if topic in _loaded else None
