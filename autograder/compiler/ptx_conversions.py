"""`cvt` in its scalar and packed forms (PTX ISA 9.7.9.21 and 9.7.9.22), as pure operations."""

from autograder.compiler.float_operations import DIRECTED
from autograder.compiler.program import Value
from autograder.compiler.ptx_arithmetic import Call, parts, rule
from autograder.isa.types import BITS, FLOATS, FORMATS, NARROW, UE8M0

_TO_INTEGRAL = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_S2F6_STEPS = 64  # an s2f6 is an int8 that counts sixty-fourths
_PACKED = [
    *(f"cvt_{pair}_f32" for pair in ("f16x2", "bf16x2", "ue8m0x2", "s2f6x2")),
    *(f"cvt_rs_{many}_f32" for many in ("f16x2", "bf16x2", "f8x4", "f6x4", "f4x4")),
    *(f"cvt_f{bits}x2_{wide}" for bits in "864" for wide in ("f32", "fp16x2")),
    *(f"cvt_{wide}_f{bits}x2" for bits in "864" for wide in ("f16x2", "bf16x2")),
    *(f"cvt_{pair}_bf16x2" for pair in ("ue8m0x2", "s2f6x2")),
    *(f"cvt_bf16x2_{pair}" for pair in ("ue8m0x2", "s2f6x2")),
]


def _to_integer(call: Call, value: Value, target: str, source: str) -> Value:
    if source in FLOATS:
        return call.emit.op("cast.sat", target, value, source=source)
    if call.modifiers.get("sat"):
        if source == "uint64":
            value = call.emit.op(
                "min", source, value, (1 << BITS[target] - (target == "int64")) - 1
            )
        if BITS[target] < 64:
            value = call.saturated(value, target)
        elif target == "uint64" != source:
            value = call.emit.op("max", "int64", value, 0)
    return call.emit.cast(value, target, source)


def _converted(call: Call, value: Value, token: str, source: str) -> Value:
    op, modifiers, target = call.emit.op, call.modifiers, parts(token)[0]
    mode, flushes = modifiers["rnd"], bool(modifiers.get("ftz"))
    if flushes and source == "float32":
        value = op("flush", source, value)
    if mode in _TO_INTEGRAL:
        value = op(_TO_INTEGRAL[mode] + call.subnormals(source), source, value)
    if target not in FLOATS:
        return _to_integer(call, value, target, source)
    if source in NARROW:
        value, source = call.emit.cast(value, "float32", source), "float32"
    if target in NARROW:
        options = f".{mode}" + ".unsaturated" * (not modifiers["satfinite"])
        return op(f"cast{options}", target, call.clamped(value, source), source=source)
    if modifiers.get("satfinite"):
        value = op("finite", source, value, call.emit.const(FORMATS[token].largest, source))
    if target != source:
        value = op("cast.keep" + f".{mode}" * (mode in DIRECTED), target, value, source=source)
    if flushes and target == "float32":
        value = op("flush", target, value)
    return call.clamped(value, target)


@rule("cvt")
def _convert(call: Call) -> list[Value]:
    source = parts(call.modifiers["atype"])[0]
    return [_converted(call, call.args[0], call.modifiers["dtype"], source)]


@rule("cvt_tf32_f32")
def _to_tf32(call: Call) -> list[Value]:
    name = f"tf32.{call.modifiers['rnd']}" + ".satfinite" * bool(call.modifiers["satfinite"])
    value = call.emit.op(name, "float32", call.clamped(call.args[0], "float32"))
    return [call.emit.bitcast(value, "uint32", "float32")]


def _sources(call: Call) -> tuple[list[Value], str]:
    """The values to convert, the lowest first, and their dtype."""
    token, operands, emit = call.modifiers["atype"], call.operands, call.emit
    if token == "f32":
        return (operands.get("abef") or [operands["a"], operands["b"]])[::-1], "float32"
    bits = operands["a"]
    if token in ("e2m3x2", "e3m2x2"):
        bits = emit.op("and", "uint16", bits, 0x3F3F)
    values, dtype = call.unpacked(bits, token), parts(token)[0]
    if token != "s2f6x2":
        return values, dtype
    step = emit.const(1 / _S2F6_STEPS, "float32")
    steps = (emit.cast(value, "float32", dtype) for value in values)
    return [emit.op("mul.rn", "float32", count, step) for count in steps], "float32"


def _scaled(call: Call, values: list[Value], source: str, name: str) -> list[Value]:
    emit, scales = call.emit, call.unpacked(call.operands["scale_factor"][0], "ue8m0x2")
    return [
        emit.op(
            name, "float32", emit.cast(v, "float32", source), emit.cast(s, "float32", UE8M0.name)
        )
        for v, s in zip(values, scales, strict=True)
    ]


def _stochastic(call: Call, values: list[Value], token: str) -> list[Value]:
    op, bits = call.emit.op, call.operands["rbits"]
    fields = call.emit.regroup([bits], "uint16", "uint32")
    if len(values) == 4:
        fields = [op(f"random_field.{token}", "uint32", bits, place) for place in (3, 2, 1, 0)]
    return [op(f"stochastic.{token}", "float32", *two) for two in zip(values, fields, strict=True)]


def _to_s2f6(call: Call, value: Value, source: str) -> Value:
    op, value = call.emit.op, call.clamped(call.emit.cast(value, "float32", source), "float32")
    steps = op("rint", "float32", op("mul", "float32", value, _S2F6_STEPS))
    return op("cast.sat", "int8", op("min", "float32", steps, 127), source="float32")


@rule(*_PACKED)
def _convert_packed(call: Call) -> list[Value]:
    (values, source), packed = _sources(call), call.modifiers["dtype"]
    token = packed.partition("x")[0]
    if call.modifiers.get("scaled"):
        name = "div.keep.rn" if token == "s2f6" else "mul.keep.rn"
        values, source = _scaled(call, values, source, name), "float32"
    if call.modifiers["rnd"] == "rs":
        values = _stochastic(call, values, token)
    if token == "s2f6":
        return call.packed([_to_s2f6(call, value, source) for value in values], packed)
    return call.packed([_converted(call, value, token, source) for value in values], packed)


@rule("cvt_pack", "cvt_pack_c")
def _pack_integers(call: Call) -> list[Value]:
    op, (a, b, *rest), token = call.emit.op, call.args, call.modifiers["convert"]
    bits, result = int(token[1:]), rest[0] if rest else call.emit.const(0)
    low = -(1 << bits - 1) * token.startswith("s")
    for value in (a, b):
        value = op("min", "int32", op("max", "int32", value, low), low + (1 << bits) - 1)
        field = op("and", "uint32", value, (1 << bits) - 1)
        result = op("or", "uint32", op("shl", "uint32", result, bits), field)
    return [result]
