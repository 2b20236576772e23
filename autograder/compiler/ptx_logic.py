"""PTX's comparisons, bit operations and moves, as pure operations."""

from functools import partial

from autograder.compiler.arithmetic import COMPARISONS
from autograder.compiler.program import ARGUMENT_SHIFT, RANK_SHIFT, Value
from autograder.compiler.ptx_arithmetic import RULES, Call, parts, rule
from autograder.isa.bit_operations import PRMT_SELECTORS
from autograder.isa.types import BITS, FLOATS

_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_OPPOSITES = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt"}
_OPPOSITES["nan"] = "num"


@rule("and", "or", "xor", "not", "shl", "shr", "popc", "clz")
def _bitwise(call: Call) -> list[Value]:
    name = "invert" if call.name == "not" and call.dtype != "bool" else call.name
    return [call.emit.op(name, call.dtype, *call.args)]


@rule("brev", "bfind", "bfe", "bfi", "szext", "bmsk", "fns", "shf")
def _bit_field(call: Call) -> list[Value]:
    bits, clamps = BITS[call.dtype], call.modifiers.get("mode") == "clamp"
    settings = {
        "brev": [bits],
        "bfind": [bits, call.is_signed, bool(call.modifiers.get("shiftamt"))],
        "bfe": [bits, call.is_signed],
        "szext": [call.is_signed, clamps],
        "bmsk": [clamps],
        "shf": [call.modifiers.get("dir") == "l", clamps],
    }
    dtype = "uint32" if call.name == "bfind" else call.dtype
    return [call.emit.op(call.name, dtype, *call.args, *settings.get(call.name, []))]


@rule("prmt")
def _permute(call: Call) -> list[Value]:
    a, b, selector = call.args
    if mode := call.modifiers["mode"]:
        row = call.emit.op("and", "uint32", selector, 3)
        selector = call.emit.op("pick", "uint32", row, *PRMT_SELECTORS[mode])
    return [call.emit.op("prmt", "uint32", a, b, selector)]


@rule("lop3")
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


@rule("cnot")
def _is_zero(call: Call) -> list[Value]:
    zero = call.emit.op("eq", "bool", *call.args, 0, source=call.dtype)
    return [call.emit.cast(zero, call.dtype, "bool")]


def _compared(call: Call, name: str, dtype: str, a: Value, b: Value) -> Value:
    op, name = call.emit.op, _UNSIGNED.get(name, name)
    if name in _OPPOSITES:  # these hold where either is NaN
        return op("not", "bool", _compared(call, _OPPOSITES[name], dtype, a, b))
    if name in COMPARISONS and (name != "ne" or dtype not in FLOATS):
        return op(name + call.subnormals(dtype), "bool", a, b, source=dtype)
    either = _compared(call, "lt" if name == "ne" else "le", dtype, a, b)
    return op("or", "bool", either, _compared(call, "gt", dtype, a, b))


def _predicates(call: Call, token: str, with_opposite: bool = False) -> list[Value]:
    op, dtype, (a, b, *other) = call.emit.op, parts(token)[0], call.args
    sides = ([call.flushed_half(v, dtype) for v in call.unpacked(x, token)] for x in (a, b))
    tests = [
        _compared(call, call.modifiers["cmp"], dtype, *two) for two in zip(*sides, strict=True)
    ]
    if with_opposite and len(tests) == 1:
        tests.append(op("not", "bool", tests[0]))
    return [op(call.modifiers["boolop"], "bool", t, *other) for t in tests] if other else tests


@rule(*(f"setp{a}{b}{c}" for a in ("", "_half") for b in ("", "_bool") for c in ("", "_pq")))
def _set_predicate(call: Call) -> list[Value]:
    return _predicates(call, call.modifiers["type"], call.name.endswith("_pq"))


@rule("set", "set_bool", "set_half", "set_half_bool")
def _set_value(call: Call) -> list[Value]:
    token, tests = call.modifiers["dtype"], _predicates(call, call.modifiers["stype"])
    dtype, emit = parts(token)[0], call.emit
    if dtype in FLOATS:
        return call.packed(
            [emit.op("select", dtype, test, emit.const(1, dtype), 0) for test in tests], token
        )
    each = f"uint{BITS[dtype] // len(tests)}"
    masks = [emit.op("select", each, test, (1 << BITS[each]) - 1, 0) for test in tests]
    return emit.regroup(masks, dtype, each)


@rule("testp")
def _classify(call: Call) -> list[Value]:
    op, bits = call.emit.op, BITS[call.dtype]
    size = op(
        "and",
        "int64",
        call.emit.bitcast(call.args[0], f"int{bits}", call.dtype),
        (1 << bits - 1) - 1,
    )
    least = 1 << (23 if bits == 32 else 52)
    infinity, everything = (1 << bits - 1) - least, (1 << bits - 1) - 1
    low, high = {
        "finite": (0, infinity - 1),
        "infinite": (infinity, infinity),
        "number": (0, infinity),
        "notanumber": (infinity + 1, everything),
        "normal": (least, infinity - 1),
        "subnormal": (1, least - 1),
    }[call.modifiers["op"]]
    tests = (
        op(name, "bool", size, end, source="int64") for name, end in (("ge", low), ("le", high))
    )
    inside = op("and", "bool", *tests)
    if call.modifiers["op"] == "normal":  # the ISA counts zero as normal
        inside = op("or", "bool", inside, op("eq", "bool", size, 0, source="int64"))
    return [inside]


@rule("selp")
def _select(call: Call) -> list[Value]:
    a, b, condition = call.args
    return [call.emit.op("select", call.dtype, condition, a, b)]


@rule("slct")
def _select_by_sign(call: Call) -> list[Value]:
    (a, b, c), source = call.args, parts(call.modifiers["ctype"])[0]
    first = _compared(call, "ge", source, c, call.emit.const(0, source))
    return [call.emit.op("select", parts(call.modifiers["dtype"])[0], first, a, b)]


@rule("mov", "cvta", "cvta_generic")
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


@rule(*(f"createpolicy_{form}" for form in ("range", "fractional", "fraction", "cvt")))
def _cache_policy(call: Call) -> list[Value]:
    """A policy is opaque, and changes no result."""
    return [call.emit.const(0)]


@rule("isspacep")
def _is_in_space(call: Call) -> list[Value]:
    if call.modifiers["space"] not in ("global", "shared::cluster"):
        call.refuse("space")
    name = "ge" if call.modifiers["space"] == "global" else "lt"
    return [call.emit.op(name, "bool", *call.args, 1 << ARGUMENT_SHIFT - 1, source="int64")]


@rule("mapa", "mapa_u32", "mapa_u64_raw", "mapa_u64_shared")
def _map_to_cta(call: Call) -> list[Value]:
    op, (address, rank) = call.emit.op, call.args
    offset = op("and", "int64", address, (1 << RANK_SHIFT) - 1)
    return [op("add", "int64", offset, op("mul", "uint64", rank, 1 << RANK_SHIFT))]


@rule("getctarank", "getctarank_generic")
def _rank_of(call: Call) -> list[Value]:
    return [call.emit.op("shr", "int64", call.args[0], RANK_SHIFT)]
