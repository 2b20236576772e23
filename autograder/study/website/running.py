"""Runs a lesson with its reference answers, for the outputs that the site shows."""

import json
import tempfile
from contextlib import suppress
from subprocess import DEVNULL
from typing import Any

from platformdirs import user_cache_path

from autograder.core.errors import CommandError
from autograder.core.files import write_atomically
from autograder.core.staleness import digest_of, package_digest
from autograder.lessons import Lesson
from autograder.lessons.cells import Cell

Output = dict[str, str]  # "html" or "text"
_SECONDS_A_CELL = 600
# Every picture takes a kernel's lines from `serialise`, so none of them sees a solution's.
_HIDE_SOLUTIONS = """
import autograder.compiler.serialise, autograder.lessons.masters
autograder.compiler.serialise.shown_lines = autograder.lessons.masters.hiding_solutions
"""


def outputs_of(lesson: Lesson) -> list[tuple[Cell, list[Output]]]:
    """Each code cell with its outputs. A lesson runs again only when it or the package changes."""
    cells = [cell for cell in lesson.cells if cell.kind == "code"]
    digest = digest_of([package_digest(("_shipped/*",)), *(cell.source for cell in cells)])
    path = user_cache_path("tirx-course") / "site" / lesson.notebook.with_suffix(".json")
    stored = json.loads(path.read_bytes()) if path.exists() else {}
    if stored.get("digest") != digest:
        stored = {"digest": digest, "outputs": _run(lesson, cells)}
        with suppress(OSError):
            write_atomically(path, json.dumps(stored))
    return list(zip(cells, stored["outputs"], strict=True))


def _run(lesson: Lesson, cells: list[Cell]) -> list[list[Output]]:
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
    from nbformat.v4 import new_code_cell, new_notebook

    sources = [_HIDE_SOLUTIONS, *(cell.source for cell in cells)]
    notebook = new_notebook(cells=[new_code_cell(source) for source in sources])
    # Outside any personal copy, so that nobody's progress is read or changed
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, timeout=_SECONDS_A_CELL, coalesce_streams=True)
        try:
            client.execute(cwd=folder, stderr=DEVNULL)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            raise CommandError(f"{lesson.path} does not run with its solutions:\n{error}") from None
    return [list(filter(None, map(_shown, node.outputs))) for node in notebook.cells[1:]]


def _shown(output: dict[str, Any]) -> Output:
    if output["output_type"] == "stream":
        return {"text": output["text"]} if output["name"] == "stdout" else {}
    data = output["data"]
    if "application/vnd.jupyter.widget-view+json" in data:  # a progress bar, which needs a kernel
        return {}
    return {key: data[kind] for key, kind in _KINDS.items() if kind in data}


_KINDS = {"html": "text/html", "text": "text/plain"}
