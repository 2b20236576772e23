"""Read a student's notebook, however it was saved, edited or stripped."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autograder.lessons.cells import CHECK_CALL, Cell, LessonError, Role, grade_id

MAX_BYTES = 50 * 2**20
MAX_CELLS = 2000
METADATA_KEY = "tirx_course"


@dataclass(frozen=True)
class Notebook:
    """Only the text of a notebook. Outputs and unknown metadata are left behind."""

    cells: list[Cell]
    exercises: dict[str, str]  # exercise id -> the name that is checked
    lesson: str  # the master's name, if the notebook still says it


def read_notebook(
    path: Path, exercises: Mapping[str, str] | None = None, alone: bool = False
) -> Notebook:
    """`exercises` overrides what the notebook says it holds. If it runs `alone` in its process,
    findings name its cells without its path."""
    document = notebook_json(path)
    nodes = [node for node in document["cells"] if isinstance(node, dict)]
    ours = _mapping(_mapping(document.get("metadata")).get(METADATA_KEY))
    if exercises is None:
        calls = (CHECK_CALL.fullmatch(_source(node).strip()) for node in nodes)
        exercises = {call[1]: call[2] for call in calls if call}
        exercises |= {key: str(name) for key, name in _mapping(ours.get("exercises")).items()}
    cells = [
        Cell(
            str(node.get("cell_type")),
            _source(node),
            *_role(node, exercises),
            file=f"cell {number}" if alone else f"{path}, cell {number}",
            name=_name(node),
        )
        for number, node in enumerate(nodes, 1)
    ]
    return Notebook(cells, dict(exercises), str(ours.get("lesson", "")))


def defines(source: str, name: str) -> bool:
    name = re.escape(name)
    return bool(re.search(rf"(?m)^(?:(?:def|class) +{name}\b|{name} *[:=])", source))


def notebook_json(path: Path) -> dict[str, Any]:
    from bs4 import UnicodeDammit

    try:
        if path.stat().st_size > MAX_BYTES:
            raise LessonError(f"{path.name} is over {MAX_BYTES >> 20} MiB. Clear its outputs.")
        raw = path.read_bytes()
    except OSError as error:
        raise LessonError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        text = UnicodeDammit(raw, [json.detect_encoding(raw), "cp1252"]).unicode_markup
        document = json.loads(text or "")
    except (ValueError, RecursionError) as error:
        raise LessonError(f"{path.name} is not valid JSON; it may be cut short: {error}") from None
    if not isinstance(document, dict) or not isinstance(document.get("cells"), list):
        raise LessonError(f"{path.name} is not a Jupyter notebook: it has no cells.")
    if len(document["cells"]) > MAX_CELLS:
        raise LessonError(f"{path.name} has over {MAX_CELLS} cells.")
    return document


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _source(node: dict[str, Any]) -> str:
    from ftfy.fixes import fix_surrogates

    source = node.get("source") or ""
    text = "".join(map(str, source)) if isinstance(source, list) else str(source)
    return fix_surrogates(text.replace("\r\n", "\n"))


def _name(node: dict[str, Any]) -> str:
    flags = _mapping(_mapping(node.get("metadata")).get("nbgrader"))
    return str(flags.get("grade_id") or node.get("id") or "")


def _role(node: dict[str, Any], exercises: Mapping[str, str]) -> tuple[Role, str]:
    """Matched by metadata, then by cell id, then by what the cell defines."""
    metadata, source = _mapping(node.get("metadata")), _source(node)
    names = [_name(node), str(node.get("id"))]
    if node.get("cell_type") != "code":
        for name in names:
            if name.endswith("-question"):
                return "question", name.removesuffix("-question").replace("-", ".", 1)
        return "given", ""
    if call := CHECK_CALL.fullmatch(source.strip()):
        return "test", call[1]
    for exercise in exercises:
        if grade_id("answer", exercise) in names:
            return "answer", exercise
    for exercise, name in exercises.items():
        if defines(source, name):
            return "answer", exercise
    tags = metadata.get("tags")
    explores = isinstance(tags, list) and "explore" in tags or names[1].startswith("explore-")
    return ("explore" if explores else "given"), ""
