"""The `bench` command. Each module here is one section of docs/benchmarks.md.

A module has a `TITLE`, `table(result)`, which gives Markdown, and `run()` if this machine can
make the result. Results are kept in docs/results/, under the module's name.
"""

import argparse
import json
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from autograder.core.errors import CommandError

DOCS = Path(__file__).parents[2] / "docs"
_OPENING = """# Benchmarks

`./run bench NAME --save` measures a section again and rewrites this page from `docs/results/`.
"""


def bench(options: argparse.Namespace) -> None:
    if (options.save or options.tables) and not DOCS.is_dir():
        raise CommandError("Saving needs a checkout of the course, with its docs/ folder.")
    names = [] if options.tables else options.names or ["checks"]
    runnable = [name for name in _names() if hasattr(_module(name), "run")]
    for name in set(names) - set(runnable):
        raise CommandError(f"{name!r} is no benchmark to run. There are: {', '.join(runnable)}.")
    for name in names:
        result = _module(name).run()
        if options.save:
            _result(name).parent.mkdir(exist_ok=True)
            _result(name).write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
        print(_section(name, result))
    if options.save or options.tables:
        (DOCS / "benchmarks.md").write_text(page(), encoding="utf-8")


def page() -> str:
    stored = [name for name in _names() if _result(name).exists()]
    sections = (_section(name, json.loads(_result(name).read_bytes())) for name in stored)
    return "\n".join([_OPENING, *sections])


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _names() -> list[str]:
    return [module.name for module in iter_modules(__path__)]


def _module(name: str) -> Any:
    return import_module(f"{__name__}.{name}")


def _result(name: str) -> Path:
    return DOCS / "results" / f"{name}.json"


def _section(name: str, result: dict[str, Any]) -> str:
    return f"## {_module(name).TITLE} (`{name}`)\n\n{_module(name).table(result).strip()}\n"
