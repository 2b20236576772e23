"""PTX instructions without side effects, as the program's pure operations. These are the sums."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from autograder.compiler.emitter import Emitter
from autograder.compiler.float_operations import DIRECTED
from autograder.compiler.program import Value
from autograder.isa.types import BITS, FLOATS, FORMATS


def parts(token: str) -> tuple[str, int]:
    """("float16", 2) for f16x2: the dtype of each value in an operand, and how many it packs."""
    element, _, count = token.partition("x")
    if found := re.fullmatch(r"([bus])(8|16|32|64|128)i?", element):
        dtype = f"{'int' if found[1] == 's' else 'uint'}{min(int(found[2]), 64)}"
    else:
        dtype = FORMATS[element].name if element in FORMATS else ""
        dtype = {"pred": "bool", "tf32": "uint32", "s2f6": "int8"}.get(element, dtype)
    return dtype, int(count or 1)


def carrier(token: str) -> str | None:
    """The dtype in which an operand of a PTX type is computed."""
    dtype, count = parts(token)
    return None if dtype not in BITS else dtype if count == 1 else f"uint{BITS[dtype] * count}"


@dataclass
class Call:
    emit: Emitter
    name: str
    modifiers: dict[str, Any]
    operands: dict[str, Any]

    @property
    def args(self) -> list[Any]:
        return list(self.operands.values())

    @property
    def dtype(self) -> str:
        return carrier(self.modifiers["type"]) or ""

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    def refuse(self, *names: str) -> None:
        for name in names:
            if self.modifiers.get(name):
                raise self.emit.unsupported(f"`{self.name}` with .{self.modifiers[name]}")

    def unpacked(self, value: Value, token: str) -> list[Value]:
        """The values in an operand, the lowest first."""
        return self.emit.regroup([value], parts(token)[0], carrier(token) or "")

    def packed(self, values: list[Value], token: str) -> list[Value]:
        return self.emit.regroup(values, carrier(token) or "", parts(token)[0])

    def subnormals(self, dtype: str) -> str:
        """The option that keeps them, which PTX does unless told `.ftz`."""
        return ".keep" * (dtype == "float32" and not self.modifiers.get("ftz"))

    def flushed_half(self, value: Value, dtype: str) -> Value:
        flushes = self.modifiers.get("ftz") and BITS[dtype] == 16
        return self.emit.op("flush", dtype, value) if flushes else value

    def clamped(self, value: Value, dtype: str) -> Value:
        op, keep = self.emit.op, self.subnormals(dtype)
        if self.modifiers.get("sat"):
            return op(f"min{keep}", dtype, op(f"max{keep}", dtype, value, 0), 1)
        if not self.modifiers.get("relu"):
            return value
        if dtype not in FLOATS:
            return op("max", dtype, value, 0)
        positive = op(f"max.NaN{keep}", dtype, value, 0)
        return op(f"abs{keep}", dtype, positive)

    def saturated(self, value: Value, dtype: str) -> Value:
        """An int64 clamped to a narrower type's range."""
        low = -(1 << BITS[dtype] - 1) * dtype.startswith("int")
        value = self.emit.op("max", "int64", value, low)
        return self.emit.op("min", "int64", value, low + (1 << BITS[dtype]) - 1)


Rule = Callable[[Call], list[Value]]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


_ELEMENTWISE = {
    **{name: name for name in ("add", "sub", "mul", "fma", "neg", "rcp", "sqrt", "rsqrt", "sin")},
    **{name: name for name in ("cos", "tanh", "min", "max", "min3", "max3")},
    **{f"{name}_half": name for name in ("add", "sub", "mul", "fma", "neg", "abs", "tanh")},
    **{"ex2": "exp2", "ex2_half": "exp2", "lg2": "log2", "mad_f": "fma", "div_f": "div"},
    "abs_f": "abs",
}


@rule(*_ELEMENTWISE)
def _elementwise(call: Call) -> list[Value]:
    call.refuse("oob")
    token = call.modifiers["type"]
    lanes = zip(*(call.unpacked(a, token) for a in _widened_operands(call)), strict=True)
    results = [_one_value(call, parts(token)[0], list(lane)) for lane in lanes]
    results[-1].paired |= len(results) > 1
    return call.packed(results, token)


def _widened_operands(call: Call) -> list[Value]:
    """In a mixed-precision sum, all but the last operand are 16-bit."""
    if not (token := call.modifiers.get("srctype")):
        return call.args
    *narrow, last = call.args
    return [*(call.emit.cast(value, "float32", parts(token)[0]) for value in narrow), last]


def _one_value(call: Call, dtype: str, values: list[Value]) -> Value:
    op, modifiers, keep = call.emit.op, call.modifiers, call.subnormals(dtype)
    mode = modifiers.get("rnd") or modifiers.get("mode")
    name = _ELEMENTWISE[call.name] + ".NaN" * bool(modifiers.get("nan")) + keep
    name += f".{mode}" if mode in ("rn", "full", *DIRECTED) else ""
    values = [call.flushed_half(value, dtype) for value in values]
    sizes = [op(f"abs{keep}", dtype, v) for v in values] if modifiers.get("abs") else values
    result = op(name, dtype, *sizes)
    if modifiers.get("xorsign"):
        bits = f"uint{BITS[dtype]}"
        signs = op("xor", bits, *(call.emit.bitcast(value, bits, dtype) for value in values))
        result = op("copysign", dtype, result, call.emit.bitcast(signs, dtype, bits))
    return call.clamped(call.flushed_half(result, dtype), dtype)


@rule("copysign")
def _copy_sign(call: Call) -> list[Value]:
    return [call.emit.op("copysign", call.dtype, *reversed(call.args))]


def _fitted(call: Call, value: Value, dtype: str) -> Value:
    """Unlike C's, PTX's signed arithmetic is defined to wrap, or with `.sat` to saturate."""
    if call.modifiers.get("sat"):
        value = call.saturated(value, dtype)
    return call.emit.cast(value, dtype, "int64")


@rule("add_int", "sub_int", "neg_int")
def _integer_sum(call: Call) -> list[Value]:
    name, token = call.name[:3].replace("neg", "sub"), call.modifiers["type"]
    dtype, args = parts(token)[0], [call.emit.const(0), *call.args][-2:]
    wide = "int64" if dtype == "int32" else dtype
    lanes = zip(*(call.unpacked(value, token) for value in args), strict=True)
    sums = [call.emit.op(name, wide, *lane) for lane in lanes]
    return call.packed([_fitted(call, s, dtype) if wide != dtype else s for s in sums], token)


@rule("div", "rem", "abs")
def _integer(call: Call) -> list[Value]:
    return [call.emit.op(call.name.replace("rem", "mod"), call.dtype, *call.args)]


@rule("mul_int", "mad_int", "mul_wide", "mad_wide", "mul24", "mad24")
def _multiply(call: Call) -> list[Value]:
    op, (a, b, *addend), bits = call.emit.op, call.args, BITS[call.dtype]
    high, wide = (call.modifiers["mode"] == mode for mode in ("hi", "wide"))
    if call.name.endswith("24"):
        value = op("mul24", call.dtype, a, b, call.is_signed, high)
    elif high and bits == 64:
        value = op("mul_high_64", "int64", a, b, call.is_signed)
    else:
        value = op("mul", "uint64", a, b)
        value = op("shr", "int64", value, bits) if high else value
    value = op("add", "uint64", value, addend[0]) if addend else value
    return [_fitted(call, value, call.dtype.replace(str(bits), str(bits << wide)))]


@rule("sad")
def _absolute_difference(call: Call) -> list[Value]:
    op, (a, b, c) = call.emit.op, call.args
    apart = op("sub", "uint64", op("max", call.dtype, a, b), op("min", call.dtype, a, b))
    return [_fitted(call, op("add", "uint64", apart, c), call.dtype)]


@rule("dp4a", "dp2a")
def _dot_product(call: Call) -> list[Value]:
    op, (a, b, c) = call.emit.op, call.args
    signs = [call.modifiers[key] == "s32" for key in ("atype", "btype")]
    b = op("shr", "int64", b, 16 * (call.modifiers.get("mode") == "hi"))
    total = op("add", "uint64", op("dot", "int64", a, b, int(call.name[2]), *signs), c)
    return [_fitted(call, total, "int32" if any(signs) else "uint32")]
