"""Marks a kernel's declarations before lowering, and keeps its source for the debugger."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import tvm
import tvm_ffi

from autograder.compiler.serialise import Kernel
from autograder.core.findings import Location
from autograder.debugger.declarations import Declaration
from autograder.isa.types import BITS

MARKER = "tirx_course.declared"
_SPACES = {"local": "register", "shared": "shared", "shared.dyn": "shared", "tmem": "tensor"}


@dataclass
class Source(Kernel):
    """Remembers the span of each location that it gives out, for the calls that led there."""

    spans: dict[int, tuple[Location, Any]] = field(default_factory=dict)
    _wholes: dict[Location, Location] = field(default_factory=dict)  # the same compare quickly

    def locate(self, span: Any) -> Location | None:
        if location := super().locate(span):
            self.spans[id(location)] = location, span
        return location

    def stack(self, span: Any) -> tuple[Location, ...]:
        frames = map(super().locate, getattr(span, "spans", None) or [span])
        return tuple(map(self.whole, dict.fromkeys(filter(None, frames))))

    def whole(self, location: Location) -> Location:
        """With all of a statement that takes several lines."""
        text = location.text
        for line in self.files[location.file][location.line : location.line + 8]:
            if sum(map(text.count, "([")) <= sum(map(text.count, ")]")):
                break
            line = line.strip()
            text = text.removesuffix(",") if line.startswith(")") else text
            text += line if text.endswith(("(", "[")) or line.startswith((")", "]")) else f" {line}"
        return self._wholes.setdefault(location, replace(location, text=text))

    def names(self, name: str, span: Any) -> bool:
        """Whether a line names a variable. TVM makes up some, and its library has its own."""
        words = {word for line in self.stack(span)[-1:] for word in re.findall(r"\w+", line.text)}
        return any(name == word or name.endswith(f"_{word}") for word in words)

    @property
    def files(self) -> dict[str, list[str]]:
        return dict(self._files.values())


def respell(declarations: list[Declaration], files: dict[str, list[str]]) -> None:
    """TVM writes `cta_A` for `cta.A`."""
    text = " ".join(line for lines in files.values() for line in lines)
    paths = [path.split(".") for path in set(re.findall(r"\w+(?:\.\w+)+", text))]
    dotted = {"_".join(p[:n]): ".".join(p[:n]) for p in paths for n in range(2, len(p) + 1)}
    words = set(re.findall(r"\w+", text))
    for declaration in declarations:
        name = declaration.name
        starts = [flat for flat in dotted if f"{name}_".startswith(f"{flat}_")]
        if name not in words and (start := max(starts, key=len, default="")):
            rest = name[len(start) + 1 :]  # an attribute that only a method names
            if not rest or rest in words:
                declaration.name = f"{dotted[start]}.{rest}".rstrip(".")


def marked(function: Any, source: Source, declarations: list[Declaration]) -> Any:
    """Lowering flattens buffers and inlines names, so follow each with a call that it must keep."""
    tir = tvm.tirx

    def marker(declaration: Declaration, value: Any, span: Any = None) -> Any:
        declarations.append(declaration)
        call = tir.call_extern("int32", MARKER, len(declarations) - 1, value)
        return tir.Evaluate(call, span)

    def scalar(variable: Any, node: Any) -> list[Any]:
        name, dtype = str(variable.name), str(getattr(variable.ty, "dtype", ""))
        plain = dtype in BITS and type(variable.ty).__name__ == "PrimType"
        if not (plain and source.names(name, node.span)):
            return []
        span = node.span if isinstance(node, tir.For) else None  # an iteration is a step
        return [marker(Declaration(name, "register", dtype), variable, span)]

    def buffer(node: Any) -> list[Any]:
        ty, space = node.buffer.ty, _SPACES.get(node.buffer.scope())
        if not space or not node.buffer.name or space == "tensor" and not ty.allocated_addr:
            return []
        try:
            declaration = Declaration.of(node.buffer, space)
        except (TypeError, ValueError):
            return []  # its shape is known only at run time
        start = ty.allocated_addr[0] if space == "tensor" else ty.elem_offset
        return [marker(declaration, start)] if all(declaration.shape) else []

    def mark(node: Any) -> Any:
        if isinstance(node, tir.While):
            opening = marker(Declaration("", "register", "int32"), 0, node.span)
            return tir.While(node.condition, _in_order([opening, node.body]), node.span)
        if isinstance(node, tir.For):
            if node.kind == tir.ForKind.VECTORIZED:
                return node
            body = _in_order([*scalar(node.loop_var, node), node.body])
            kept = {name: getattr(node, name) for name in ("annotations", "step", "span")}
            range_ = node.loop_var, node.min, node.extent
            return tir.For(*range_, node.kind, body, node.thread_binding, **kept)
        if isinstance(node, tir.Bind):
            return _in_order([node, *scalar(node.var, node)])
        if isinstance(node, tir.ScopeIdDefStmt):
            return _in_order(
                [node, *(m for v in getattr(node, "def").def_ids for m in scalar(v, node))]
            )
        return _in_order([node, *buffer(node)])

    def entry(node: Any) -> Any:
        if node.attr_key != "tirx.device_entry":
            return node
        kinds = (tir.For, tir.While, tir.Bind, tir.ScopeIdDefStmt, tir.AllocBuffer, tir.DeclBuffer)
        return tvm_ffi.structural_map(node, (kinds, mark))

    return function.with_body(tvm_ffi.structural_map(function.body, (tir.AttrStmt, entry)))


def _in_order(statements: list[Any]) -> Any:
    flat = [part for each in statements for part in getattr(each, "seq", [each])]
    return tvm.tirx.SeqStmt(flat) if len(flat) > 1 else flat[0]
