"""The figures that a master names, as in `![](figure:ring)` on a line of its own."""

import re
from base64 import b64encode
from pathlib import Path
from xml.etree import ElementTree

from autograder.lessons.cells import LessonError

DRAWINGS = Path(__file__).with_name("drawings")
_NAMED = re.compile(r"(?m)^!\[\]\(figure:(\w+)\)$")


def with_figures(prose: str) -> list[tuple[str, str]]:
    """Markdown in pieces, each with its figure's name or none.

    A figure gets a cell to itself, since nobody wants to edit prose beside its bytes.
    """
    pieces = _NAMED.split(prose)
    return [
        (piece, _image(piece)) if place % 2 else ("", piece)
        for place, piece in enumerate(pieces)
        if piece.strip() or len(pieces) == 1
    ]


def _image(name: str) -> str:
    # Inline, because JupyterLab shows no SVG attachment, and files beside a notebook get lost.
    path = DRAWINGS / f"{name}.svg"
    if not path.exists():
        raise LessonError(f"There is no figure named {name!r}.")
    drawing = path.read_text(encoding="utf-8")
    description = ElementTree.fromstring(drawing).findtext("{*}desc")
    return f"![{description}](data:image/svg+xml;base64,{b64encode(drawing.encode()).decode()})"
