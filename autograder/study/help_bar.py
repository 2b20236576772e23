"""A row of buttons over a panel for what they open, which is never saved in the notebook."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import traitlets
from markupsafe import Markup

from autograder.core.errors import CommandError
from autograder.views.theme import Picture, tag
from autograder.views.widget import Widget

Request = dict[str, Any]  # "do" names a method; "reads" asks the page to add its notebook's "cells"
State = dict[str, Any]


class Bar(Widget, beside=__file__):
    advice = traitlets.Unicode().tag(sync=True)  # what shows once the kernel has gone

    def __init__(self, advice: str, first: Request | None = None) -> None:
        super().__init__(advice=advice)
        self._first = first

    def __repr__(self) -> str:
        return self.advice

    def saved_view(self) -> Markup:
        return tag("p", self.advice, class_="muted")

    def buttons(self) -> dict[str, Request]:
        raise NotImplementedError

    def answer(self, request: Request) -> State:
        state = getattr(self, f"do_{request['do']}")(request)
        return {"buttons": list(self.buttons().items())} | state

    def do_begin(self, _: Request) -> State:
        # Only once, since a reloaded page begins again.
        first, self._first = self._first, None
        return {"then": first}

    def do_cancel(self, _: Request) -> State:
        return {}


def asking(question: str, yes: str, request: Request) -> State:
    return {"question": question, "buttons": [("Cancel", {"do": "cancel"}), (yes, request)]}


def opening(panel: str, picture: Picture) -> State:
    return {"panel": panel, "html": str(picture.html)}


@contextmanager
def on_screen(request: Request) -> Iterator[Path]:
    """A file with the text of the notebook as the student sees it, saved or not."""
    if not request.get("cells"):
        raise CommandError("This button needs JupyterLab.")
    unrun: dict[str, Any] = {"outputs": [], "execution_count": None}
    cells = [cell | unrun if cell["cell_type"] == "code" else cell for cell in request["cells"]]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    document = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "on screen.ipynb")
        path.write_text(json.dumps(document, indent=1), encoding="utf-8")
        yield path
