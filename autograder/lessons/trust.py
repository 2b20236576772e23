"""Jupyter's signatures. It strips the styles and scripts from the outputs of an unsigned notebook.

They are kept in the home folder, which may be read-only. That costs only the outputs' looks.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path


def is_trusted(path: Path) -> bool:
    import nbformat
    from nbformat.sign import NotebookNotary

    # Jupyter cannot have signed a notebook that it cannot read, whatever is wrong with it.
    with suppress(Exception):
        return NotebookNotary().check_signature(nbformat.reader.reads(path.read_bytes()))
    return False


def trust(path: Path) -> None:
    import nbformat
    from nbformat.sign import NotebookNotary

    with suppress(OSError, sqlite3.Error):
        NotebookNotary().sign(nbformat.reader.reads(path.read_bytes()))
