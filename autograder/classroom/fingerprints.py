"""A kernel's IR, line by line, without names, comments, spacing or places.

It reads the serialised graph as plain JSON, since TVM's loader may crash on a stranger's.
"""

import hashlib
import json
from collections import defaultdict
from typing import Any

from autograder.core.files import PACKAGE

_STATEMENT_BODIES = {"body", "then_case", "else_case", "seq"}
_IGNORED = {"span", "name", "name_hint", *_STATEMENT_BODIES}
_STATEMENTS = {"Evaluate", "For", "While", "IfThenElse", "Bind", "BufferStore", "AllocBuffer"}
_STATEMENTS |= {"TilePrimitiveCall"}
_COMMUTING = {"Add", "Mul", "And", "Or", "EQ", "NE", "Min", "Max"}
# Fields that hold a number. In any other, an integer is the index of a node.
_NUMBERS = {"kind", "ndim", "data_alignment", "offset_factor", "per_element", "swizzle_len"}
_NUMBERS |= {"atom_len", "inner_mask", "outer_mask"}


def text_digest(line: str) -> str:
    return _digest("".join(line.partition("#")[0].split()))


def fingerprint(payload: str) -> list[list[str]]:
    """For each line of the author's that makes statements: digests of those, and of its text."""
    try:
        stored = json.loads(payload)
        nodes, sources = json.loads(stored["ir"])["nodes"], stored["sources"]
        digests: list[str] = []
        lines: dict[tuple[str, int], set[str]] = defaultdict(set)
        for node in nodes:  # each comes after those that it refers to
            digests.append(_digest(repr(_normalised(node, digests))))
            is_statement = node["type"].rpartition(".")[2] in _STATEMENTS
            if is_statement and (place := _place(nodes, node["data"]["span"], sources)):
                lines[place].add(digests[-1])
        return [
            [_digest("".join(sorted(made))), text_digest(sources[file][1][line - 1])]
            for (file, line), made in lines.items()
        ]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return []


def _normalised(node: dict[str, Any], digests: list[str]) -> object:
    kind, data = node["type"].rpartition(".")[2], node.get("data")
    if isinstance(data, list):
        return kind, [digests[index] for index in data]
    if not isinstance(data, dict):
        return kind, data
    if kind in ("IntImm", "FloatImm"):
        return kind, data["value"]
    if kind in _COMMUTING:
        return kind, sorted([digests[data["a"]], digests[data["b"]]])

    def read(name: str, value: Any) -> Any:
        refers = type(value) is int and name not in _NUMBERS and 0 <= value < len(digests)
        return digests[value] if refers and (kind, name) != ("ScopeIdDef", "scope") else value

    return kind, [read(name, value) for name, value in data.items() if name not in _IGNORED]


def _place(nodes: list[Any], span: int, sources: dict[str, Any]) -> tuple[str, int] | None:
    """The innermost line that is neither TVM's nor in the course's helpers."""
    if not (data := nodes[span].get("data")):
        return None
    for inner in reversed(nodes[data["spans"]]["data"] if "spans" in data else [span]):
        where = nodes[inner]["data"]
        file = nodes[where["source_name"]].get("data")
        if file in sources and not file.startswith(str(PACKAGE)):
            return file, where["line"]
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
