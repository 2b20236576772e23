"""One line that says what a check is doing, and goes when it ends."""

import shutil
import sys
from typing import Any, Self


class Progress:
    """Shows in a notebook or on a terminal. It keeps off stderr elsewhere, where that is a fail."""

    def __init__(self) -> None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        self._in_notebook = hasattr(shell, "kernel")
        self._handle: Any = None

    def show(self, step: str) -> None:
        if self._in_notebook:
            from IPython.display import display

            bundle = {"text/plain": f"{step}…"} if step else {}
            if self._handle:
                self._handle.update(bundle, raw=True)
            elif step:
                self._handle = display(bundle, raw=True, display_id=True)
        elif sys.stderr.isatty():
            line = step[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.show("")
