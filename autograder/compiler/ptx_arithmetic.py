"""PTX instructions without side effects, as the program's pure operations."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from autograder.compiler.arithmetic import COMPARISONS
from autograder.compiler.emitter import Emitter
from autograder.compiler.program import RANK_SHIFT, Value
from autograder.isa.types import BITS, FLOATS

_FLOAT_TOKENS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_PACKED = {"f16x2": "uint32", "bf16x2": "uint32", "f32x2": "uint64", "tf32": "uint32"}


def carrier(token: str) -> str | None:
    """The dtype in which an operand of a PTX type is computed."""
    if found := re.fullmatch(r"([bus])(8|16|32|64|128)i?", token):
        return f"{'int' if found[1] == 's' else 'uint'}{min(int(found[2]), 64)}"
    return "bool" if token == "pred" else _FLOAT_TOKENS.get(token) or _PACKED.get(token)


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

    def refuse(self, *names: str) -> None:
        for name in names:
            if self.modifiers.get(name):
                raise self.emit.unsupported(f"`{self.name}` with .{self.modifiers[name]}")

    def clamped(self, value: Value, dtype: str) -> Value:
        if self.modifiers.get("relu") or self.modifiers.get("sat"):
            value = self.emit.op("max", dtype, value, 0)
        return self.emit.op("min", dtype, value, 1) if self.modifiers.get("sat") else value

    def rounding(self, name: str) -> str:
        mode = self.modifiers.get("rnd") or self.modifiers.get("mode")
        if mode in ("rs", "rna"):
            self.refuse("rnd")
        return f"{name}.{mode}" if mode in ("rz", "rm", "rp") else name


Rule = Callable[[Call], list[Value]]
RULES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


_ELEMENTWISE = {
    **{name: name for name in ("add", "sub", "mul", "fma", "neg", "rcp", "sqrt", "rsqrt", "sin")},
    **{name: name for name in ("cos", "tanh", "min", "max", "min3", "max3")},
    **{f"{name}_half": name for name in ("add", "sub", "mul", "fma", "neg", "abs", "tanh")},
    **{"ex2": "exp2", "ex2_half": "exp2", "lg2": "log2", "mad_f": "fma", "div_f": "div"},
    "abs_f": "abs",
}


@_rule(*_ELEMENTWISE)
def _elementwise(call: Call) -> list[Value]:
    call.refuse("srctype", "nan", "xorsign", "abs", "oob")
    emit, name, token = call.emit, call.rounding(_ELEMENTWISE[call.name]), call.modifiers["type"]
    if not token.endswith("x2"):
        return [call.clamped(emit.op(name, call.dtype, *call.args), call.dtype)]
    if token not in _PACKED:
        call.refuse("type")
    dtype = _FLOAT_TOKENS[token.removesuffix("x2")]
    halves = zip(*(emit.regroup([a], dtype, call.dtype) for a in call.args), strict=True)
    results = [call.clamped(emit.op(name, dtype, *half), dtype) for half in halves]
    results[1].paired = True
    return emit.regroup(results, call.dtype, dtype)


_INTEGER = {"add_int": "add", "sub_int": "sub", "div": "div", "rem": "mod", "not": "invert"}


@_rule(*_INTEGER, "abs", "and", "or", "xor", "shl", "shr", "popc", "clz", "brev", "prmt")
def _integer(call: Call) -> list[Value]:
    call.refuse("sat", "mode")
    name = _INTEGER.get(call.name, call.name)
    if call.dtype not in BITS or name == "brev" and call.dtype != "uint32":
        call.refuse("type")
    args = call.args
    if name in ("shl", "shr"):
        args[1] = call.emit.op("min", "int64", args[1], BITS[call.dtype])
    name = "not" if (name, call.dtype) == ("invert", "bool") else name
    return [_wrapped(call, call.emit.op(name, call.dtype, *args))]


def _wrapped(call: Call, value: Value) -> Value:
    """Unlike C's, PTX's signed arithmetic is defined to wrap."""
    return call.emit.cast(value, "int32", "int64") if call.dtype == "int32" else value


@_rule("neg_int")
def _negate(call: Call) -> list[Value]:
    return [_wrapped(call, call.emit.op("sub", call.dtype, 0, *call.args))]


@_rule("mul_int", "mad_int", "mul_wide", "mad_wide")
def _multiply(call: Call) -> list[Value]:
    call.refuse("sat")
    emit, (a, b, *addend), bits = call.emit, call.args, BITS[call.dtype]
    value, mode = emit.op("mul", "uint64", a, b), call.modifiers["mode"]
    if mode == "hi":
        if bits == 64:
            call.refuse("mode")
        value = emit.op("shr", "int64", value, bits)
    value = emit.op("add", "uint64", value, addend[0]) if addend else value
    result = call.dtype.replace(str(bits), str(2 * bits)) if mode == "wide" else call.dtype
    return [emit.cast(value, result, "int64")]


@_rule("mov", "cvta", "cvta_generic")
def _move(call: Call) -> list[Value]:
    return call.args


def _repack(part: str, unpacks: bool, call: Call) -> list[Value]:
    values = call.args[0] if isinstance(call.args[0], list) else call.args
    target, source = (part, call.dtype) if unpacks else (call.dtype, part)
    return call.emit.regroup(values, target, source)


RULES |= {
    f"mov_{way}_b{bits}x{count}": partial(_repack, f"uint{bits}", way == "unpack")
    for way in ("pack", "unpack")
    for bits, count in ((16, 2), (16, 4), (32, 2), (32, 4), (64, 2))
}


@_rule("mapa", "mapa_u32", "mapa_u64_raw", "mapa_u64_shared")
def _map_to_cta(call: Call) -> list[Value]:
    op, (address, rank) = call.emit.op, call.args
    offset = op("and", "int64", address, (1 << RANK_SHIFT) - 1)
    return [op("add", "int64", offset, op("mul", "uint64", rank, 1 << RANK_SHIFT))]


@_rule("getctarank", "getctarank_generic")
def _rank_of(call: Call) -> list[Value]:
    return [call.emit.op("shr", "int64", call.args[0], RANK_SHIFT)]


@_rule("selp")
def _select(call: Call) -> list[Value]:
    a, b, condition = call.args
    return [call.emit.op("select", call.dtype, condition, a, b)]


@_rule("setp")
def _compare(call: Call) -> list[Value]:
    name = call.modifiers["cmp"]
    name = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(name, name)
    if name not in COMPARISONS:
        call.refuse("cmp")
    return [call.emit.op(name, "bool", *call.args, source=call.dtype)]


@_rule("copysign")
def _copy_sign(call: Call) -> list[Value]:
    return [call.emit.op("copysign", call.dtype, *reversed(call.args))]


@_rule("lop3")
def _three_input_logic(call: Call) -> list[Value]:
    op, (*inputs, table), result = call.emit.op, call.args, call.emit.const(0)
    for row in range(8):
        if (table.constant or 0) >> row & 1:
            a, b, c = (
                x if row >> shift & 1 else op("invert", "uint32", x)
                for x, shift in zip(inputs, (2, 1, 0), strict=True)
            )
            result = op("or", "uint32", result, op("and", "uint32", op("and", "uint32", a, b), c))
    return [result]


_TO_INTEGRAL = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def _convert_one(call: Call, value: Value, target: str, source: str) -> Value:
    emit, mode = call.emit, call.modifiers["rnd"]
    if target not in BITS or source not in BITS:
        call.refuse("dtype")
    if mode in _TO_INTEGRAL:
        value = emit.op(_TO_INTEGRAL[mode], source, value)
    if target not in FLOATS:
        if source not in FLOATS:
            call.refuse("sat")
        return emit.cast(value, target, source)
    if call.modifiers["satfinite"]:
        largest = 65504.0 if target == "float16" else 3.3895313892515355e38
        capped = emit.op("max", source, emit.op("min", source, value, emit.const(largest, source)),
                         emit.const(-largest, source))  # fmt: skip
        is_number = emit.op("eq", "bool", value, value, source=source)
        value = emit.op("select", source, is_number, capped, value)
    if target != source:
        value = emit.op(call.rounding("cast"), target, value, source=source)
    return call.clamped(value, target)


@_rule("cvt")
def _convert(call: Call) -> list[Value]:
    target, source = (carrier(call.modifiers[key]) or "" for key in ("dtype", "atype"))
    return [_convert_one(call, call.args[0], target, source)]


@_rule("cvt_f16x2_f32", "cvt_bf16x2_f32")
def _convert_pair(call: Call) -> list[Value]:
    dtype = _FLOAT_TOKENS[call.modifiers["dtype"].removesuffix("x2")]
    halves = [_convert_one(call, value, dtype, "float32") for value in reversed(call.args)]
    return call.emit.regroup(halves, "uint32", dtype)
