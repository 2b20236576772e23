"""The `respell` command."""

import argparse
import difflib
import io
import json
import sys
import tokenize
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from autograder.core.errors import CommandError
from autograder.core.files import write_atomically
from autograder.lessons import LessonError

MAX_SCRIPT_BYTES = 2**21


@dataclass
class _Piece:
    """A script, or one code cell."""

    name: str
    old: str
    new: str
    left: list[tuple[int, str]]


def add_commands(subparsers: Any) -> None:
    parser = subparsers.add_parser("respell", help="turn TVM 0.26's spellings into 0.27's")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="script or notebook")
    parser.add_argument("--write", action="store_true", help="change FILE, and keep FILE.bak")
    parser.set_defaults(run=_respell_files)


def _respell_files(options: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    finished = True
    for path in options.files:
        try:
            finished &= _respell_file(path, options.write)
        except (CommandError, LessonError, OSError) as error:
            finished = False
            print(f"error: {error}", file=sys.stderr)
    return int(not finished)


def _respell_file(path: Path, write: bool) -> bool:
    """Whether nothing is left to do by hand."""
    if not path.is_file():
        raise CommandError(f"{path} is not a file.")
    pieces, content = _notebook(path) if path.suffix.lower() == ".ipynb" else _script(path)
    for piece in pieces:
        sides = piece.old.splitlines(), piece.new.splitlines(), piece.name, piece.name
        sys.stdout.writelines(f"{line}\n" for line in difflib.unified_diff(*sides, lineterm=""))
    left = [f"{p.name}, line {line}: {why}" for p in pieces for line, why in p.left]
    if all(piece.old == piece.new for piece in pieces):
        print(f"{path} is unchanged." if left else f"{path} has no spelling of TVM 0.26.")
    elif write:
        backup = _back_up(path)
        write_atomically(path.resolve(), content)
        print(f"Wrote {path}. It was saved first as {backup}.")
    else:
        print(f"{path} is unchanged. Add --write to make these changes, with a backup.")
    if left:
        print("Left to change by hand:", *left, sep="\n  ")
    return not left


def _piece(name: str, source: str) -> _Piece:
    from autograder.compiler.respelling import respell

    try:
        respelt = respell(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        why = f"This is not valid Python: {getattr(error, 'msg', error)}."
        return _Piece(name, source, source, [(getattr(error, "lineno", 1) or 1, why)])
    return _Piece(name, source, respelt.text, respelt.left)


def _script(path: Path) -> tuple[list[_Piece], bytes]:
    if path.stat().st_size > MAX_SCRIPT_BYTES:
        raise CommandError(f"{path} is over {MAX_SCRIPT_BYTES >> 20} MiB.")
    raw = path.read_bytes()
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(raw).readline)[0]
        piece = _piece(str(path), raw.decode(encoding))
    except (SyntaxError, UnicodeError):
        raise CommandError(f"Python cannot read {path}. Save it as UTF-8.") from None
    return [piece], piece.new.encode(encoding)


def _notebook(path: Path) -> tuple[list[_Piece], bytes]:
    from autograder.lessons.notebooks import notebook_json

    document, pieces = notebook_json(path), []
    for number, cell in enumerate(document["cells"], 1):
        if not isinstance(cell, dict) or cell.get("cell_type") != "code":
            continue
        source = "".join(map(str, cell.get("source") or ""))
        if any(mark in source for mark in (".ptx.", "allocated_addr", "dispatch")):
            pieces.append(piece := _piece(f"{path}, cell {number}", source))
            if piece.new != source:
                cell["source"] = io.StringIO(piece.new, newline="").readlines()
    text = json.dumps(document, indent=1, ensure_ascii=False) + "\n"
    return pieces, text.encode(errors="backslashreplace")


def _back_up(path: Path) -> Path:
    names = (f"{path.name}.bak{number if number > 1 else ''}" for number in count(1))
    backup = next(path.with_name(name) for name in names if not path.with_name(name).exists())
    write_atomically(backup, path.read_bytes(), path.stat().st_mode & 0o777)
    return backup
