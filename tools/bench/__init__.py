"""The `bench` command. Each module here is one section of a page in docs/.

A module has a `TITLE`, `table(result)`, which gives Markdown, and `run()` if this machine can
make the result. `draw(result)` may save a plot. With `SUBJECTS`, which says what they are, `run`
takes the names that follow the module's on the command line. `PAGE` moves its section from
benchmarks.md to another page.
Results are kept in docs/results/, under the module's name.
"""

import argparse
import json
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from autograder.core.errors import CommandError
from autograder.core.tables import markdown_table as markdown_table

DOCS = Path(__file__).parents[2] / "docs"
_BENCHMARKS, MEASURED = "benchmarks.md", "measured.md"
_OPENINGS = {
    _BENCHMARKS: """# Benchmarks

This page is written from `docs/results/`. Where a heading names a benchmark,
`./run bench NAME --save` measures it again. The other sections need other tools, and say how they
were made. Times from a card have [their own page](measured.md).
""",
    MEASURED: """# Times on a card

This page is written from `docs/results/`, by `./run bench --tables`. Each section says which card
it used, and how to measure it again. [Benchmarks](benchmarks.md) has what needs no card.
""",
}


def bench(options: argparse.Namespace) -> None:
    names = [] if options.tables else options.names or ["checks"]
    runnable = [name for name in _names() if hasattr(_module(name), "run")]
    subjects: list[str] = []
    if names and names[0] in runnable and hasattr(_module(names[0]), "SUBJECTS"):
        names, subjects = names[:1], names[1:]
    for name in set(names) - set(runnable):
        raise CommandError(f"{name!r} is no benchmark to run. There are: {', '.join(runnable)}.")
    if options.save and not all(map(str.isdecimal, subjects)):
        raise CommandError(f"`--save` covers the course. Name no {_module(names[0]).SUBJECTS}.")
    for name in names:
        result = _module(name).run(*subjects)
        if options.save:
            _result(name).parent.mkdir(exist_ok=True)
            _result(name).write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
            if hasattr(_module(name), "draw"):
                _module(name).draw(result)
        print(_section(name, result))
    if options.save or options.tables:
        for file in _OPENINGS:
            (DOCS / file).write_text(page(file), encoding="utf-8")


def page(file: str) -> str:
    own = [name for name in _names() if getattr(_module(name), "PAGE", _BENCHMARKS) == file]
    stored = [name for name in own if _result(name).exists()]
    sections = (_section(name, json.loads(_result(name).read_bytes())) for name in stored)
    return "\n".join([_OPENINGS[file], *sections])


def _names() -> list[str]:
    return [module.name for module in iter_modules(__path__) if module.name[0] != "_"]


def _module(name: str) -> Any:
    return import_module(f"{__name__}.{name}")


def _result(name: str) -> Path:
    return DOCS / "results" / f"{name}.json"


def _section(name: str, result: dict[str, Any]) -> str:
    module = _module(name)
    command = f" (`{name}`)" if hasattr(module, "run") else ""
    return f"## {module.TITLE}{command}\n\n{module.table(result).strip()}\n"
