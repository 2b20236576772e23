"""What assembling with fast math does to a kernel's arithmetic: flushed operands, fused sums."""

from typing import TYPE_CHECKING

from autograder.compiler.arithmetic import COMPARISONS
from autograder.compiler.float_operations import DIRECTED, flushes
from autograder.compiler.program import Value
from autograder.isa.types import FLOATS

if TYPE_CHECKING:
    from autograder.compiler.emitter import Emitter


def flushed_operands(
    emit: "Emitter", name: str, types: tuple[str, ...], values: list[Value]
) -> list[Value]:
    name, *options = name.split(".")
    if name in COMPARISONS or name == "cast" and types[0] in ("float64", "bool"):
        name = "sub"
    if not flushes(name, options, types[-1]):
        return values
    return [v if _is_normal(v) else emit.op("flush", "float32", v) for v in values]


def _is_normal(value: Value) -> bool:
    if not value.origin:
        return False
    (name, *options), types = value.origin[0].split("."), value.origin[1]
    if name == "cast":
        return types[1] == "float16" or types[1] not in FLOATS
    return name == "flush" or flushes(name, options, types[0])


def fused(emit: "Emitter", name: str, dtype: str, values: list[Value]) -> Value | None:
    """A sum with a product from the same block, as one multiply-add. An explicit `rn` bars it."""
    name, *options = name.split(".")
    if name not in ("add", "sub") or any(option in ("rn", *DIRECTED) for option in options):
        return None
    suffix = "".join(f".{option}" for option in options)
    products = [v.origin[:1] == (f"mul{suffix}",) and emit.is_in_block(v) for v in values]
    if not any(products):
        return None
    chosen = products.index(True)
    terms = [*values[chosen].origin[2:], values[1 - chosen]]
    if name == "sub":
        negated = 0 if chosen else 2
        terms[negated] = emit.op(f"neg{suffix}", dtype, terms[negated])
    return emit.op(f"fma{suffix}{'.cancels' * all(products)}", dtype, *terms)
