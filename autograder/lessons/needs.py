"""What of a student's cells must run, outside Jupyter, for the answers to be as they were there."""

import ast
import contextlib
import re
import symtable
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autograder.lessons.cells import Cell

_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
# These run their cell in the notebook's namespace. IPython would leave it in a string.
_RUNS_ITS_CELL = re.compile(r"\A(\s*)%%(?:time|capture|prun)\b.*")


def as_python(source: str) -> str:
    """A cell as IPython reads it, with its lines where they were."""
    with contextlib.suppress(SyntaxError):
        ast.parse(source)
        return source
    from IPython.core.inputtransformer2 import TransformerManager

    while _RUNS_ITS_CELL.match(source):
        source = _RUNS_ITS_CELL.sub(r"\1", source)
    blank = source[: len(source) - len(source.lstrip())].count("\n")
    return "\n" * blank + TransformerManager().transform_cell(source)


def with_needed_exploration(cells: Sequence[Cell]) -> list[Cell]:
    """Explore cells are slow and are left out, but for the statements that an answer depends on."""
    parsed = [_statements(cell) if cell.role != "test" else [] for cell in cells]
    everything = [(cell, node) for cell, nodes in zip(cells, parsed, strict=True) for node in nodes]
    imports = (n for _, n in everything if isinstance(n, ast.Import | ast.ImportFrom))
    modules = {name for node in imports for name in _set_by(node, set())}
    sets = {node: set(_set_by(node, modules)) for _, node in everything}
    needed: set[ast.stmt] = set()
    names: set[str] = set()
    found = [node for cell, node in everything if cell.role == "answer"]
    while found:
        needed.update(found)
        names.update(name for node in found for name in _read_by(node))
        found = [node for node in sets if node not in needed and sets[node] & (names | {"*"})]
    return [
        _only(cell, [node for node in nodes if node in needed]) if cell.role == "explore" else cell
        for cell, nodes in zip(cells, parsed, strict=True)
    ]


def _statements(cell: Cell) -> list[ast.stmt]:
    with contextlib.suppress(*_UNREADABLE):
        return ast.parse(as_python(cell.source)).body if cell.kind == "code" else []
    return []


def _only(cell: Cell, statements: list[ast.stmt]) -> Cell:
    if not statements:
        return cell
    lines = as_python(cell.source).split("\n")
    kept = {
        number
        for node in statements
        for first in [min(n.lineno for n in [node, *getattr(node, "decorator_list", ())])]
        for number in range(first, (node.end_lineno or first) + 1)
    }
    source = "\n".join(line if number in kept else "" for number, line in enumerate(lines, 1))
    return replace(cell, role="given", source=source)


def _set_by(statement: ast.stmt, modules: set[str]) -> Iterator[str]:
    """The global names that it binds, or whose values it may change in place."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        yield statement.name
        return
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield from {_root(node)} - modules
        elif isinstance(node, ast.Expr):
            method = getattr(node.value, "func", None)
            yield from {_root(method)} - modules if isinstance(method, ast.Attribute) else ()


def _root(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _read_by(statement: ast.stmt) -> Iterator[str]:
    with contextlib.suppress(*_UNREADABLE):
        scopes = [symtable.symtable(ast.unparse(statement), "cell", "exec")]
        for scope in scopes:
            scopes += scope.get_children()
            symbols = scope.get_symbols()
            yield from (s.get_name() for s in symbols if s.is_global() and s.is_referenced())
