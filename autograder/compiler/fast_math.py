"""What assembling with fast math does to a kernel's arithmetic: flushed operands, fused sums."""

from collections import defaultdict
from dataclasses import replace

from autograder.compiler.arithmetic import COMPARISONS
from autograder.compiler.float_operations import flushes
from autograder.compiler.program import (
    Branch,
    Instruction,
    Loop,
    Op,
    Statement,
    Value,
    Write,
    walk,
)
from autograder.isa.types import FLOATS

_FUSED_WITH = {"mul": ("add", "sub"), "mul.keep": ("add.keep", "sub.keep")}


def flushes_operands(name: str, dtype: str) -> bool:
    """Of an operation on float32, whose result is a `dtype`."""
    name, *options = name.split(".")
    reads_value = name in COMPARISONS or name == "cast" and dtype in ("float64", "bool")
    return flushes("sub" if reads_value else name, options, "float32")


def is_normal(value: Value) -> bool:
    """Whether a float32 is known not to be subnormal."""
    if not value.origin:
        return False
    (name, *options), types = value.origin[0].split("."), value.origin[1]
    if name == "cast":
        return types[1] == "float16" or types[1] not in FLOATS
    return name == "flush" or flushes(name, options, types[0])


def fuse_products(body: list[Statement]) -> None:
    """Make one multiply-add of a product and a sum, if sums in its block are all that use it.

    PTX with an explicit rounding has other names, and is left alone. Prune before and after.
    """
    users: dict[Value, list[Statement]] = defaultdict(list)
    blocks = [body]
    for statement in walk(body):
        for value in _used_by(statement):
            users[value].append(statement)
        if isinstance(statement, Branch):
            blocks += [statement.then, statement.otherwise]
        elif isinstance(statement, Loop):
            blocks += [statement.head, statement.body]
    for block in blocks:
        own = {s for s in block if isinstance(s, Op) and s.types[0] in FLOATS}
        products = {
            op.out: op
            for op in own
            if op.name in _FUSED_WITH
            and op.args[1].constant != 2  # which nvcc makes a sum
            and all(user in own and user.name in _FUSED_WITH[op.name] for user in users[op.out])  # type: ignore[union-attr]
        }
        if products:
            block[:] = [_fused(s, products) if isinstance(s, Op) else s for s in block]


def _used_by(statement: Statement) -> list[Value]:
    """A debugger's notes do not count, so that watching a value cannot change it."""
    match statement:
        case Op(args=args):
            return list(args)
        case Write(value=value):
            return [value]
        case Instruction():
            return list(statement.inputs())
    return []


def _fused(op: Op, products: dict[Value, Op]) -> Op:
    found = [value in products for value in op.args]
    if not any(found):
        return op
    chosen, name = found.index(True), op.name.replace(op.name[:3], "fma")
    if op.name.startswith("sub"):
        name += ".minus_product" if chosen else ".minus_addend"
    args = (*products[op.args[chosen]].args, op.args[1 - chosen])
    return replace(op, name=name + ".cancels" * all(found), args=args)
