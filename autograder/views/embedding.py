"""HTML that carries a picture's data and script. It is all that a picture with no traits needs."""

import base64
import gzip
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from markupsafe import Markup

from autograder.views.theme import tag, themed

_SHARED = Path(__file__).with_name("widget.js").read_text(encoding="utf-8")


def files_beside(module: str) -> tuple[str, str]:
    """The script, after the shared one, and the style that lie beside a module's file."""
    script, style = (
        Path(module).with_suffix(suffix).read_text(encoding="utf-8") for suffix in (".js", ".css")
    )
    return _SHARED + script, style


def embedded(
    script: str, style: str, state: Mapping[str, Any], saved_view: Markup, address: str = ""
) -> Markup:
    packed = gzip.compress(json.dumps(state, allow_nan=False).encode(), 6, mtime=0)
    arguments = f'"{base64.b64encode(packed).decode()}", "{address}"'
    call = f"(() => {{\n{script}\ninOutput(document.currentScript, {arguments});\n}})()"
    view = tag("div", saved_view, class_="saved-view")
    return themed(view, tag("script", Markup(call)), style=style)
