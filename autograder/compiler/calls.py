"""TVM's and CUDA's built-in functions, as pure operations or as the PTX that they stand for."""

from collections.abc import Callable
from dataclasses import replace

from tvm.backend.cuda.tile_primitive.copy import vec_auto_reg
from tvm.backend.cuda.tile_primitive.elementwise.vec_emit import cast_vec2

from autograder.compiler import ptx
from autograder.compiler.expressions import Evaluator, Result
from autograder.compiler.reader import Node, split_lanes
from autograder.isa.types import E4M3

Builtin = Callable[..., Result | None]  # (evaluator, call node, *argument nodes)
BUILTINS: dict[str, Builtin] = {}
_MATH = {
    **{n: n for n in ("exp", "exp2", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "sin")},
    **{n: n for n in ("cos", "tan", "tanh", "sigmoid", "erf", "pow", "fmod", "floor", "ceil")},
    **{n: n for n in ("trunc", "fma", "copysign", "clz")},
    **{n: n for n in ("exp10", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{n: n for n in ("atan2", "hypot", "nextafter")},
    **{"fabs": "abs", "round": "rint", "nearbyint": "rint", "popcount": "popc"},
    "cuda.fdividef": "div",
}
_NO_EFFECT = ("cuda.iket_", "cuda.nano_sleep", "cuda.wgmma_noop_barrier", "assume")


def call(evaluator: Evaluator, node: Node) -> Result:
    _, dtype, name, args, _ = node
    if name in BUILTINS:
        return BUILTINS[name](evaluator, node, *args) or []
    if name.startswith("ptx."):
        ptx.call(evaluator, name.removeprefix("ptx."), args)
        return []
    if name in _MATH:
        lanes = zip(*(evaluator.vector(argument) for argument in args), strict=True)
        return [evaluator.emit.op(_MATH[name], split_lanes(dtype)[0], *lane) for lane in lanes]
    if name.startswith(_NO_EFFECT):
        return [evaluator.emit.const(0)]
    raise evaluator.emit.unsupported(f"`T.{name}`")


def builtin(*names: str) -> Callable[[Builtin], Builtin]:
    def register(function: Builtin) -> Builtin:
        BUILTINS.update(dict.fromkeys(names, function))
        return function

    return register


@builtin("buffer_data", "likely", "cuda.cvta_generic_to_shared", "cuda.smem_addr_from_uint64")
def _identity(ev: Evaluator, node: Node, value: Node) -> Result:
    return ev.evaluate(value)


@builtin("address_of")
def _address_of(ev: Evaluator, node: Node, place: Node) -> Result:
    return ev.element(place[2], place[3]) if place[0] == "load" else ev.pointer(place)


@builtin("handle_add_byte_offset", "ptx.addr")
def _add_bytes(ev: Evaluator, node: Node, base: Node, offset: Node) -> Result:
    return ev.access.offset(ev.pointer(base), ev.scalar(offset), 1)


@builtin("ptr_byte_offset")
def _add_bytes_and_retype(ev: Evaluator, node: Node, base: Node, offset: Node, _: Node) -> Result:
    return replace(ev.access.offset(ev.pointer(base), ev.scalar(offset), 1), dtype=node[1][1:])


@builtin("isnullptr")
def _is_null(ev: Evaluator, node: Node, pointer: Node) -> Result:
    return [ev.emit.op("eq", "bool", ev.scalar(pointer), 0, source="int64")]


@builtin("tvm_access_ptr")
def _access_pointer(
    ev: Evaluator, node: Node, like: Node, data: Node, at: Node, *_: Node
) -> Result:
    return ev.access.offset(replace(ev.pointer(data), dtype=like[1]), ev.scalar(at))


@builtin("reinterpret", "cuda.uint_as_float", "cuda.float_as_uint")
def _reinterpret(ev: Evaluator, node: Node, value: Node) -> Result:
    if node[1].startswith("*"):
        return replace(ev.pointer(value), dtype=node[1][1:])
    target, source = split_lanes(node[1])[0], split_lanes(value[1])[0]
    ev.access.bytes_of(target)
    return ev.emit.regroup(ev.vector(value), target, source)


@builtin("large_uint_imm")
def _large_constant(ev: Evaluator, node: Node, low: Node, high: Node) -> Result:
    return [ev.emit.const(high[2] << 32 | low[2])]


@builtin("isnan")
def _is_nan(ev: Evaluator, node: Node, x: Node) -> Result:
    return [ev.emit.op("ne", "bool", v, v, source=split_lanes(x[1])[0]) for v in ev.vector(x)]


@builtin("isinf", "isfinite")
def _is_infinite(ev: Evaluator, node: Node, x: Node) -> Result:
    dtype, test = split_lanes(x[1])[0], "eq" if node[2] == "isinf" else "lt"
    op, infinity = ev.emit.op, ev.emit.const(float("inf"), dtype)
    return [op(test, "bool", op("abs", dtype, v), infinity, source=dtype) for v in ev.vector(x)]


@builtin("cuda.func_call")
def _cuda_text(ev: Evaluator, node: Node, name: Node, *args: Node) -> Result | None:
    """Anyone can name CUDA text as TVM does, so its helpers are known by their source too."""
    helper = name[2], args[-1][2]
    if helper == ("tvm_builtin_pointer_offset", vec_auto_reg._POINTER_OFFSET_SRC):
        return ev.access.offset(ev.pointer(args[0]), ev.scalar(args[1]))
    for types in cast_vec2._VEC2_CAST_INTRINSICS:
        if helper == (cast_vec2._intrinsic_name(*types), cast_vec2._intrinsic_source(*types)):
            _convert_through_pointers(ev, args[1], args[0], types, 2)
            return None
    raise ev.emit.unsupported(f"CUDA text (`T.cuda.func_call` of `{name[2]}`)")


def _convert_through_pointers(
    ev: Evaluator, source: Node, destination: Node, types: tuple[str, str], count: int
) -> None:
    values = ev.access.load(ev.pointer(source), types[0], count)
    converted = [ev.emit.cast(value, types[1], types[0]) for value in values]
    ev.access.store(ev.pointer(destination), types[1], converted)


@builtin("cuda.float22half2", "cuda.half8tofloat8", "cuda.float8tohalf8")
def _convert_array(ev: Evaluator, node: Node, first: Node, second: Node) -> None:
    if node[2] == "cuda.float22half2":
        _convert_through_pointers(ev, second, first, ("float32", "float16"), 2)
    else:
        types = ("float16", "float32") if "half8to" in node[2] else ("float32", "float16")
        _convert_through_pointers(ev, first, second, types, 8)


@builtin("cuda.half2float", "cuda.bfloat162float")
def _widen(ev: Evaluator, node: Node, value: Node) -> Result:
    return [ev.scalar(value, "float32")]


@builtin("cuda.make_float2")
def _make_pair(ev: Evaluator, node: Node, *halves: Node) -> Result:
    return ev.emit.regroup([ev.scalar(half, "float32") for half in halves], "uint64", "float32")


@builtin("cuda.float2_x", "cuda.float2_y")
def _half_of_pair(ev: Evaluator, node: Node, pair: Node) -> Result:
    return [ev.emit.regroup(ev.vector(pair), "float32", "uint64")[node[2].endswith("y")]]


_PAIRWISE = {
    "cuda.fmul2_rn": ("mul.rn", "float32"),
    "cuda.fadd2_rn": ("add.rn", "float32"),
    "cuda.hmin2": ("min", "bfloat16"),
    "cuda.hmax2": ("max", "bfloat16"),
}


@builtin(*_PAIRWISE)
def _pairwise(ev: Evaluator, node: Node, *pairs: Node) -> Result:
    name, dtype = _PAIRWISE[node[2]]
    halves = zip(*(ev.emit.regroup(ev.vector(p), dtype, node[1]) for p in pairs), strict=True)
    results = [ev.emit.op(name, dtype, *half) for half in halves]
    results[1].paired = True
    return ev.emit.regroup(results, node[1], dtype)


@builtin(
    "cuda.float22bfloat162_rn", "cuda.float22bfloat162_rn_from_float2", "cuda.bfloat1622float2"
)
def _convert_pair(ev: Evaluator, node: Node, *args: Node) -> Result:
    source, target = ("bfloat16", "float32") if node[1] == "uint64" else ("float32", "bfloat16")
    halves = [v for a in args for v in ev.emit.regroup(ev.vector(a), source, a[1])]
    return ev.emit.regroup([ev.emit.cast(v, target, source) for v in halves], node[1], target)


@builtin("cuda.fp8x4_e4m3_from_float4")
def _four_fp8(ev: Evaluator, node: Node, *values: Node) -> Result:
    narrow = [ev.emit.cast(ev.scalar(value, "float32"), E4M3.name, "float32") for value in values]
    return ev.emit.regroup(narrow, "uint32", E4M3.name)


@builtin("cuda.ffs_u32")
def _first_set_bit(ev: Evaluator, node: Node, value: Node) -> Result:
    op, bits = ev.emit.op, ev.scalar(value)
    lowest = op("and", "uint32", bits, op("sub", "uint32", 0, bits))
    return [op("sub", "int32", 32, op("clz", "uint32", lowest))]


@builtin("cuda.ldg")
def _read_only_load(ev: Evaluator, node: Node, *args: Node) -> Result | None:
    if len(args) == 2:
        return ev.access.load(ev.pointer(args[0]), args[1][2])
    *places, source, dtype, _, _ = args
    values = ev.access.load(ev.pointer(source), dtype[2], len(places))
    for place, value in zip(places, values, strict=True):
        ev.access.store(ev.pointer(place), dtype[2], [value])
    return None
