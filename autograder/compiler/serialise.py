"""A kernel as data: its IR and the source lines that the IR points at."""

import json
import linecache
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import tvm
from tvm_ffi.serialization import from_json_graph_str

from autograder.compiler.chaining import functions_of
from autograder.compiler.program import Callers
from autograder.core.findings import Location, fault

FORMAT_VERSION = 1
MAX_CHARACTERS = 32_000_000
_TVM = str(Path(tvm.__file__).parent)
_COURSE = str(Path(__file__).parents[1])
_Frame = tuple[str, int]  # a file and a line
_DEFINITION = re.compile(r"\s*def (\w+)")


@dataclass
class Kernel:
    """`sources` maps a file to its name for people and its lines. None means "read them here"."""

    func: Any
    sources: dict[str, tuple[str, list[str]]] | None = None
    _files: dict[str, tuple[str, list[str]]] = field(default_factory=dict, repr=False)
    _calls: set[tuple[Location, tuple[_Frame, ...]]] = field(default_factory=set, repr=False)

    def all_sources(self) -> dict[str, tuple[str, list[str]]] | None:
        """Those of every file that the IR points at, to search for a slip that has no span."""
        return load(dump(self.func)).sources if self.sources is None else self.sources

    def locate(self, span: Any) -> Location | None:
        """The innermost line that the author wrote, else the innermost of the course's helpers."""
        if span is None:
            return None
        spans = [s for s in getattr(span, "spans", None) or [span] if s.source_name is not None]
        lines = [(str(s.source_name.name), s.line) for s in reversed(spans)]
        lines = [entry for entry in lines if not entry[0].startswith(_TVM)]
        if not lines:
            return None
        file, line = min(lines, key=lambda entry: entry[0].startswith(_COURSE))
        name, text = self._file(file)
        location = Location(name, line, text[line - 1].strip() if 0 < line <= len(text) else "")
        self._calls.add((location, tuple(lines)))
        return location

    def callers(self) -> Callers:
        """Of the lines located so far."""
        found: Callers = defaultdict(set)
        function_at = cache(lambda file, line: _function_around(self._file(file)[1][:line]))
        for location, frames in self._calls:
            names = (function_at(*frame) for frame in reversed(frames))
            found[location].add(tuple(dict.fromkeys(names)))
        return dict(found)

    def _file(self, file: str) -> tuple[str, list[str]]:
        if file not in self._files:
            # A loaded kernel may be a stranger's, so its spans never open files on this machine.
            given = self.sources
            self._files[file] = _source(file) if given is None else given.get(file, (file, []))
        return self._files[file]


def _function_around(lines: list[str]) -> str:
    """The name of the function that the last of these lines is in."""
    depth = sys.maxsize
    for text in reversed(lines):
        code = text.lstrip()
        if code and code[0] not in "#)" and (indent := len(text) - len(code)) < depth:
            if found := _DEFINITION.match(text):
                return found[1][:40]
            depth = indent
    return ""


def _source(file: str) -> tuple[str, list[str]]:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cell = shell and shell.compile.format_code_name(file)
    return " ".join(cell) if cell else file, shown_lines(linecache.getlines(file))


def shown_lines(lines: list[str]) -> list[str]:
    """A file as findings and pictures quote it. The site replaces this, to hide solutions."""
    return lines


def dump(func: Any) -> str:
    first, *later = functions_of(func)
    ir = tvm.ir.save_json(tvm.runtime.convert([first, *later]) if later else first)
    nodes = json.loads(ir)["nodes"]
    files = sorted({node["data"] for node in nodes if node["type"] == "ir.SourceName"})
    sources = {file: _source(file) for file in files if not file.startswith(_TVM)}
    return json.dumps({"version": FORMAT_VERSION, "ir": ir, "sources": sources})


def load(text: str) -> Kernel:
    """The inverse of `dump`. Damaged IR can crash TVM's loader, so call this in a child."""
    if len(text) > MAX_CHARACTERS:
        raise fault("limit", f"The kernel's IR is over {MAX_CHARACTERS // 10**6} MB.")
    try:
        stored = json.loads(text)
        if stored["version"] != FORMAT_VERSION:
            raise ValueError(f"format version {stored['version']!r} is unknown")
        sources = {
            str(file): (str(name), [str(line) for line in lines])
            for file, (name, lines) in stored["sources"].items()
        }
        func = from_json_graph_str(stored["ir"])  # `load_json` would first upgrade it, slowly
        if not functions_of(func):
            raise ValueError("it holds no PrimFunc")
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise fault("build-error", f"The stored kernel cannot be read: {reason}.") from None
    return Kernel(func, sources)
