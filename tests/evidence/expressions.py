"""Expressions and PTX instructions over edge values, which are read at run time.

A signature such as "s8 f32" gives the result's type, then the operands'. Each expression reads
operands of its own, so that the compiler shares nothing between two of them.
"""

import zlib
from dataclasses import dataclass
from itertools import product
from random import Random

import ml_dtypes
import numpy as np
from tvm.script import tirx as T

from autograder.compiler.ptx_arithmetic import carrier, parts
from autograder.isa.types import BITS, FLOATS, NARROW, numpy_type

LANES = 192
OPERANDS = 5
PER_KERNEL = 96


@dataclass(frozen=True)
class Expression:
    text: str  # Python over a, b, c and d, or a PTX instruction
    signature: str
    is_ptx: bool = False
    # For what a special-function unit approximates: relative and absolute error, and its range
    error: tuple[float, float] = (0.0, 0.0)
    largest: float = np.inf

    @property
    def name(self):
        return f"{self.text} ({self.signature})"

    def dtypes(self):
        """TVM's PTX takes 16-bit floats as their bits."""
        found = [carrier(token.replace("count", "u32")) for token in self.signature.split()]
        found[0] = "uint32" if self.is_ptx and found[0] == "bool" else found[0]
        return ["uint16" if self.is_ptx and "float16" in dtype else dtype for dtype in found]

    def operands(self):
        """Equal edge values first, then the same in other orders, then ordinary values."""
        generator = np.random.default_rng(zlib.crc32(self.name.encode()))
        rows = np.zeros((OPERANDS, LANES), np.uint64)
        for place, token in enumerate(self.signature.split()[1:]):
            dtype, count = parts(token.replace("count", "u32"))
            for part in range(count):
                bits = _bits(token, dtype, place, generator, self.largest)
                rows[place] |= bits << np.uint64(part * BITS[dtype])
        if self.signature == "f16x2 f32 f32 u32":  # the other random bits are reserved
            rows[2] &= np.uint64(0x1FFF1FFF)
        return rows

    def values(self, bits):
        """Results as numbers: a row for each value that one packs."""
        dtype, count = parts(self.signature.split()[0].replace("tf32", "f32"))
        width = np.uint64(BITS[dtype])
        fields = [bits >> width * np.uint64(part) for part in range(count)]
        fields = np.array(fields) & np.uint64((1 << BITS[dtype]) - 1)
        return fields.astype(f"uint{max(BITS[dtype], 8)}").view(numpy_type(dtype))


_EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 1.5, 2.5, -2.5, 3.0, 0.1, 6.0, 7.0, 127.5, 300.0, -200.0]
_EDGES += [448.0, 465.0, 57344.0, 65504.0, 65520.0, 7e4, 16777217.0, 2.0**31, -3e9, 1e19, 3e38]
_EDGES += [-3e38, 1e-3, 6e-8, -3e-5, 1e-20, 1.2e-38, 1e-40, -1e-40, np.inf, -np.inf, np.nan]
_PAIRS = [(-2.5, 0.0), (3e38, 1e-40), (1.0, -1e-30), (1.3e-38, 1.2e-38), (0.0, -0.0), (-2.0, 2.0)]
_WHOLE = [0, 1, -1, 2, 7, -7, 31, 32, 33, 127, 128, 255, 256, 32767, 65536, 46341, 16777217]
_WHOLE += [2**31 - 1, -(2**31), 2**31 - 100, 2**32 + 5, 2**63 - 1, -(2**63), 0x12345678]


def _bits(token, dtype, place, generator, largest):
    if token == "count":
        return generator.choice([*range(35), 40, 63, 64, 65, 128, 255], LANES).astype(np.uint64)
    if dtype == "bool" or dtype in NARROW:
        width = NARROW[dtype].bits if dtype in NARROW else 1
        return generator.permutation(256)[:LANES].astype(np.uint64) % (1 << width)
    if dtype in FLOATS:
        edges, first = np.array(_EDGES), [pair[place % 2] for pair in _PAIRS]
        ordinary = generator.standard_normal(48) * 4.0 ** generator.integers(-3, 4, 48)
    else:
        edges, first = np.array(_WHOLE), [1]
        ordinary = generator.integers(-(2**62), 2**62, 48) >> generator.integers(0, 62, 48)
    mixed = generator.choice(edges, LANES - len(first) - len(edges) - len(ordinary))
    values = np.concatenate([first, edges, mixed, ordinary])
    values = np.where(np.isfinite(values) & (abs(values) > largest), 1, values)
    with np.errstate(over="ignore"):
        return values.astype(numpy_type(dtype)).view(f"uint{BITS[dtype]}").astype(np.uint64)


def _from_bits(word, dtype):
    if dtype == "bool":
        return word > T.uint64(0)
    return T.reinterpret(dtype, T.cast(word, f"uint{BITS[dtype]}"))


def _emit(expressions, results, In, Out, t):
    for row, expression in enumerate(expressions):
        target, *sources = expression.dtypes()
        operands = [_from_bits(In[row, place, t], dtype) for place, dtype in enumerate(sources)]
        result = results[target][0]
        if expression.is_ptx:
            T.evaluate(T.ptx[expression.text](result, *operands))
        else:
            value = eval(expression.text, {"T": T} | dict(zip("abcd", operands, strict=False)))
            value = getattr(value, "asobject", lambda value=value: value)()  # as == gives it
            assert str(value.ty.dtype) == target, expression
            T.buffer_store(results[target], value, [0])
        bits = T.reinterpret(f"uint{BITS[target]}", result) if target in FLOATS else result
        T.buffer_store(Out, T.cast(bits, "uint64"), [row, t])


def kernel_of(expressions):
    rows, dtypes = len(expressions), {e.dtypes()[0] for e in expressions}

    def emit(In, Out, t):
        results = {dtype: T.alloc_local((1,), dtype) for dtype in sorted(dtypes)}
        _emit(expressions, results, In, Out, t)

    @T.prim_func
    def kernel(
        In: T.Buffer((rows, OPERANDS, LANES), "uint64"), Out: T.Buffer((rows, LANES), "uint64")
    ):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([LANES])
        emit(In, Out, t)

    return kernel


def arguments_of(expressions):
    operands = np.array([expression.operands() for expression in expressions])
    return [operands, np.zeros((len(expressions), LANES), np.uint64)]


def disagreements(expression, ours, theirs):
    """The lanes that differ. NaNs are all alike, and so are the two zeros."""
    ours, theirs = expression.values(ours), expression.values(theirs)
    if ours.dtype.name not in FLOATS:
        return (ours != theirs).any(axis=0).nonzero()[0]
    relative, absolute = expression.error
    if relative:
        limits = ml_dtypes.finfo(ours.dtype)
        relative, absolute = max(relative, limits.eps), max(absolute, limits.smallest_subnormal)
    with np.errstate(invalid="ignore"):
        wide = ours.astype(np.float64), theirs.astype(np.float64)
        close = np.isclose(*wide, float(relative), float(absolute), equal_nan=True)
    return (~close).any(axis=0).nonzero()[0]


def _spelt(pattern):
    """Every spelling of "add.{rn|rz}{|.ftz}"."""
    pieces = pattern.replace("}", "{").split("{")
    return map("".join, product(*(p.split("|") if n % 2 else [p] for n, p in enumerate(pieces))))


def _each(patterns, signatures, **facts):
    return [
        Expression(text.replace("$", carrier(signature.split()[0])), signature, **facts)
        for signature in signatures.split(",")
        for pattern in patterns.split(";")
        for text in _spelt(pattern.strip())
    ]


def _ptx(patterns, signature, **facts):
    return _each(patterns.replace(" ", ";"), signature, is_ptx=True, **facts)


def _generated(count, signature, forms, seed):
    """Random trees of two or three levels."""
    random = Random(seed)

    def tree(depth):
        if depth == 0:
            return random.choice("abcd")
        return random.choice(forms).format(*(tree(random.randrange(depth)) for _ in range(3)))

    texts = dict.fromkeys(tree(3) for _ in range(4 * count))
    return [Expression(text, signature) for text in texts if text.count("(") > 1][:count]


_SUMS = ["({0} + {1})", "({0} - {1})", "({0} * {1})"]
_CHOICES = ["T.min({0}, {1})", "T.max({0}, {1})", "T.if_then_else({0} < {1}, {2}, {0})"]
_BITWISE = ["T.bitwise_and({0}, {1})", "T.bitwise_xor({0}, {1})", "({0} >> 3)", "({0} // 7)"]
_TESTS = "a {<|<=|==|!=} b"
_WIDE, _WORDS = (
    ("f32", "f16", "bf16", "f64"),
    ("s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64"),
)
ULPS, UNIT = (2.0**-21, 0.0), (2.0**-21, 2.0**-20)


def _same(tokens, arity):
    return ",".join(" ".join([token] * (arity + 1)) for token in tokens)


def _casts(targets, sources):
    pairs = (f"{target} {source}" for target in targets for source in sources if target != source)
    return _each("T.cast(a, '$')", ",".join(pairs))


IN_TIRX = [
    *_each("a {+|-|*} b; T.{min|max}(a, b); a * b {+|-} c; c - a * b", _same(_WIDE, 3)),
    *_each("a * a - b * b; a * b {+|-} c * d; (a + b) * c; a * b * c + d", _same(_WIDE, 4)),
    *_each("-a; T.{abs|floor|ceil|trunc|round}(a); a {*|+} 1; a {*|/} 4", _same(_WIDE[:3], 1)),
    *_each("T.max(a * b, c) + (a * b - d); T.max(a * b, c) * (a * b + d)", _same(["f32"], 4)),
    *_each(
        "(a * b + c) * (a * b - d); (a * b + c) * (a * b + d); a * b - a * b * c",
        _same(["f32", "f16"], 4),
    ),
    *_each("a * b + (c * d + a); (c * d + a) + a * b; c * d + a * b", _same(["f32"], 4)),
    *_each("T.copysign(a, b); T.fmod(a, b)", _same(["f32"], 2)),
    *_each(_TESTS + "; T.{isnan|isinf|isfinite}(a)", "pred f32 f32,pred f16 f16"),
    *_each("a / b; 1 / a; a / 3; T.sqrt(a)", _same(_WIDE, 2), error=ULPS),
    *_each("T.{rsqrt|exp2|erf|log1p|atan|asin|asinh}(a); T.hypot(a, b)", "f32 f32 f32", error=ULPS),
    *_each("T.{exp|exp10|sigmoid|sinh|cosh|tanh}(a)", "f32 f32", error=(2e-5, 0)),
    *_each("T.{exp|log|exp2}(a)", "f16 f16,bf16 bf16", error=ULPS),
    *_each("T.{log|log2|log10}(a)", "f32 f32", error=UNIT),
    *_each("T.{sin|cos}(a)", "f32 f32", error=(0, 2e-6), largest=7),
    *_each("T.pow(a, b); T.pow(a, {2.0|-2.0|0.5|0.0|1.0|-1.0})", "f32 f32 f32", error=(1e-4, 0)),
    *_casts(_WIDE + _WORDS, _WIDE[:3]),
    *_casts(_WIDE[:1] + _WORDS, ["f64"]),
    *_casts(_WIDE, ["s32", "u32", "s64", "u64"]),
    *_casts(["s8", "u16", "s32", "u32", "s64", "u64"], ["s8", "s32", "u32", "s64"]),
    *_casts(["e4m3", "e5m2", "ue8m0"], _WIDE[:3]),
    *_casts(["e4m3"], ["s32", "f64"]),
    *_casts(_WIDE[:3], ["e4m3", "e5m2", "ue8m0"]),
    *_each(
        "T.cast(T.cast(a, '{float4_e2m1fn|float6_e2m3fn|float6_e3m2fn}'), '$')", "f32 f32,f32 f16"
    ),
    *_each("a {+|-|*} b; T.{min|max}(a, b)", _same(_WORDS[:1] + _WORDS[4:], 2)),
    *_each("a {//|%} 7", _same(_WORDS[4:], 1)),
    *_each("T.{truncdiv|truncmod}(a, 7); T.abs(a); -a", _same(["s32", "s64"], 1)),
    *_each("a {<<|>>} T.cast(b, '$')", ",".join(f"{t} {t} count" for t in _WORDS[4:])),
    *_each("T.clz(a)", "s32 s32"),
    *_each("T.popcount(a)", "u32 u32"),
    *_each(_TESTS, "pred s32 s32,pred u64 u64"),
    *_each("T.cast(a {+|-|*} b, '$'); T.cast(a * 65536 + b, '$')", "s64 s32 s32,f32 s32 s32"),
    *_each("(a {+|*} b) {// 3|% 1000|>> 4}; (a + 100) // 2; T.max(a * b, 0)", "s32 s32 s32"),
    *_each("a {+|*} b < 0; a + 1 > a", "pred s32 s32"),
    *_generated(70, "f32 f32 f32 f32 f32", _SUMS * 2 + _CHOICES, 0),
    *_generated(20, "f16 f16 f16 f16 f16", _SUMS * 2 + _CHOICES, 1),
    *_generated(40, "s32 s32 s32 s32 s32", _SUMS + _CHOICES + _BITWISE, 2),
    *_generated(15, "u32 u32 u32 u32 u32", _SUMS + _CHOICES + _BITWISE, 3),
]

_HALVES = ("f16", "f16x2", "bf16", "bf16x2")
IN_PTX = [
    *_ptx("{add|sub|mul|div}.{rn|rz|rm|rp}{|.ftz}.f32 {add|mul}{|.sat}.f32", "f32 f32 f32"),
    *_ptx("{min|max}{|.ftz|.NaN|.xorsign.abs|.NaN.xorsign.abs}.f32 copysign.f32", "f32 f32 f32"),
    *_ptx("fma.{rn|rz|rm|rp}{|.ftz|.sat}.f32", "f32 f32 f32 f32"),
    *_ptx("{abs|neg|rcp.rn|rcp.rz|sqrt.rn|sqrt.rp}{|.ftz}.f32", "f32 f32"),
    *_ptx("{rcp|sqrt|rsqrt|ex2}.approx{|.ftz}.f32", "f32 f32", error=ULPS),
    *_ptx("lg2.approx{|.ftz}.f32", "f32 f32", error=UNIT),
    *_ptx("div.{approx|full}{|.ftz}.f32", "f32 f32 f32", error=ULPS),
    *_ptx("fma.rn.f64", "f64 f64 f64 f64", error=(1e-15, 0)),
    *(e for t in _HALVES for e in _ptx(f"{{add|mul|max|min.NaN}}.{t}", f"{t} {t} {t}")),
    *(e for t in _HALVES for e in _ptx(f"fma.rn{{|.relu}}.{t}", f"{t} {t} {t} {t}")),
    *_ptx("{add|mul}.{ftz|sat}.f16x2 max.xorsign.abs.f16x2", "f16x2 f16x2 f16x2"),
    *_ptx("{ex2|tanh}.approx.f16x2", "f16x2 f16x2", error=(2e-3, 0)),
    *_ptx("ex2.approx.ftz.bf16x2 tanh.approx.bf16x2", "bf16x2 bf16x2", error=(1e-2, 0)),
    *_ptx("cvt.rn.satfinite{|.relu}.e4m3x2.f32", "e4m3x2 f32 f32"),
    *_ptx("cvt.rn.satfinite{|.relu}.e5m2x2.f32", "e5m2x2 f32 f32"),
    *(e for t in ("e4m3x2", "e5m2x2") for e in _ptx(f"cvt.rn.satfinite.{t}.f16x2", f"{t} f16x2")),
    *(e for t in ("e4m3x2", "e5m2x2") for e in _ptx(f"cvt.rn{{|.relu}}.f16x2.{t}", f"f16x2 {t}")),
    *_ptx("cvt.{rna|rna.satfinite|rn|rz|rn.relu}.tf32.f32", "tf32 f32"),
    *(
        e
        for t in _HALVES
        for e in _ptx(f"cvt.{{rn|rz}}{{|.relu|.satfinite}}.{t}.f32", t + " f32" * (1 + ("x" in t)))
    ),
    *_ptx("cvt.{rm|rp|rn.sat|rn.ftz}.f16.f32", "f16 f32"),
    *_ptx("cvt.{rni|rzi|rmi|rpi|rpi.ftz|sat|ftz}.f32.f32", "f32 f32"),
    *(e for t in _WORDS for e in _ptx(f"cvt.{{rni|rmi|rpi.ftz}}.{t}.f32", f"{t} f32")),
    *(e for t in ("s8", "u8", "s16", "u32") for e in _ptx(f"cvt{{|.sat}}.{t}.s32", f"{t} s32")),
    *_ptx("cvt.{rn|rz|rm|rp}.f32.s32", "f32 s32"),
    *_ptx("cvt.{rn|rz|rp|rn.ftz}.f32.f64", "f32 f64"),
    *_ptx("cvt_pack.sat.{s16|u16}.s32", "u32 s32 s32"),
    *_ptx("cvt_pack.sat.{s8|u8|s4|u2}.s32.b32", "u32 s32 s32 u32"),
    *_ptx("setp.{eq|ne|lt|ge|equ|neu|ltu|geu|num|nan|lt.ftz}.f32", "pred f32 f32"),
    *_ptx("setp.{gt|neu}.f16", "pred f16 f16"),
    *_ptx("setp.lt.{and|or|xor}.s32", "pred s32 s32 pred"),
    *_ptx("set.{lt|neu}.u32.f32", "u32 f32 f32"),
    *_ptx("set.gt.f16x2.f16x2", "f16x2 f16x2 f16x2"),
    *_ptx("set.gt.u32.bf16x2", "u32 bf16x2 bf16x2"),
    *_ptx("testp.{finite|infinite|number|notanumber|normal|subnormal}.f32", "pred f32"),
    *_ptx("slct{|.ftz}.u32.f32", "u32 u32 u32 f32"),
    *(e for t in _WORDS[2:] for e in _ptx(f"{{add|mul.hi|mul.lo|max}}.{t}", f"{t} {t} {t}")),
    *(e for t in _WORDS[4:] for e in _ptx(f"{{mad.hi|sad}}.{t}", f"{t} {t} {t} {t}")),
    *(e for t in _WORDS[4:] for e in _ptx(f"bfind{{|.shiftamt}}.{t}", f"u32 {t}")),
    *(e for t in _WORDS[4:] for e in _ptx(f"bfe.{t}", f"{t} {t} count count")),
    *(e for t in _WORDS[2:] for e in _ptx(f"shr.{t}", f"{t} {t} count")),
    *_ptx("{add|sub}.sat.s32 mul24.{lo|hi}.s32 max.relu.s32", "s32 s32 s32"),
    *_ptx("{add|max}.s16x2", "s16x2 s16x2 s16x2"),
    *_ptx("mad.hi.sat.s32 mad24.lo.s32 dp4a.s32.s32 dp2a.{lo|hi}.s32.s32", "s32 s32 s32 s32"),
    *_ptx("dp4a.u32.u32 prmt.b32{|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16}", "u32 u32 u32 u32"),
    *_ptx("mul.wide.s32", "s64 s32 s32"),
    *_ptx("shf.{l|r}.{clamp|wrap}.b32", "u32 u32 u32 count"),
    *_ptx("bfi.b32", "u32 u32 u32 count count"),
    *_ptx("szext.{clamp|wrap}.s32", "s32 s32 count"),
    *_ptx("bmsk.{clamp|wrap}.b32", "u32 count count"),
    *_ptx("{popc|clz|brev|cnot}.b32", "u32 u32"),
    *_ptx("{popc|clz}.b64", "u32 u64"),
]

_SMALL = ("e2m1", "e2m3", "e3m2", "e4m3", "e5m2")
BLACKWELL_ONLY = [
    *(
        e
        for t in _SMALL
        for e in _ptx(f"cvt.rn.satfinite{{|.relu}}.{t}x2.f32", f"{t}x2 f32 f32")
        + _ptx(f"cvt.rn.satfinite.{t}x2.bf16x2", f"{t}x2 bf16x2")
        + _ptx(f"cvt.rn{{|.relu}}.f16x2.{t}x2", f"f16x2 {t}x2")
        + _ptx(f"cvt.rn.bf16x2.{t}x2", f"bf16x2 {t}x2")
        + _ptx(f"cvt.rs.satfinite.{t}x4.f32", f"{t}x4 f32 f32 f32 f32 u32")
    ),
    *_ptx("cvt.{rz|rp}{|.satfinite}.ue8m0x2.f32", "ue8m0x2 f32 f32"),
    *_ptx("cvt.rp.satfinite.ue8m0x2.bf16x2", "ue8m0x2 bf16x2"),
    *_ptx("cvt.rn.bf16x2.ue8m0x2", "bf16x2 ue8m0x2"),
    *_ptx("cvt.rs{|.satfinite}.f16x2.f32", "f16x2 f32 f32 u32"),
    *_ptx("cvt.rs.bf16x2.f32", "bf16x2 f32 f32 u32"),
    *_ptx("cvt.rn.satfinite.s2f6x2.f32", "s2f6x2 f32 f32"),
    *_ptx("cvt.rn.satfinite.scaled::n2::ue8m0.s2f6x2.f32", "s2f6x2 f32 f32 ue8m0x2"),
    *_ptx("cvt.rn.scaled::n2::ue8m0.bf16x2.s2f6x2", "bf16x2 s2f6x2 ue8m0x2"),
    *_ptx("{add|sub}.rn.f32.bf16", "f32 bf16 f32"),
    *_ptx("fma.rn.f32.f16", "f32 f16 f16 f32"),
    *_ptx("{add|mul}.{rn|rm|rz.ftz}.f32x2", "f32x2 f32x2 f32x2"),
    *_ptx("{max|min}{|.NaN|.abs}.f32", "f32 f32 f32 f32"),
]

_CONSTANTS = [
    "({0} * 0.1)",
    "({0} + 3)",
    "({0} * 2)",
    "(1 - {0})",
    "({0} / 8)",
    "(-{0})",
    "({0} * 0)",
]
_UNARY = ["T.abs({0})", "T.floor({0})", "T.round({0})"]
_THROUGH = [
    f"T.cast(T.cast({{0}}, '{t}'), 'float32')"
    for t in ("float16", "bfloat16", "int32", "float8_e4m3fn")
]
_INDEXING = [
    "({0} * 4096)",
    "({0} + 77)",
    "({0} % 12)",
    "({0} // 64)",
    "({0} << 9)",
    "({0} - 1000000)",
]
_NARROWED = [f"T.cast(T.cast({{0}}, '{t}'), 'int32')" for t in ("int8", "uint16", "float32")]
MIXED = [
    *_generated(
        80, "f32 f32 f32 f32 f32", _SUMS * 3 + _CHOICES + _CONSTANTS + _UNARY + _THROUGH, 4
    ),
    *_generated(25, "bf16 bf16 bf16 bf16 bf16", _SUMS * 2 + _CHOICES + _UNARY, 5),
    *_generated(15, "f64 f64 f64 f64 f64", _SUMS * 2 + _CHOICES, 6),
    *_generated(60, "s32 s32 s32 s32 s32", _SUMS + _CHOICES + _BITWISE + _INDEXING + _NARROWED, 7),
    *_generated(20, "s64 s64 s64 s64 s64", _SUMS + _CHOICES + _BITWISE + _INDEXING, 8),
    *_generated(20, "s16 s16 s16 s16 s16", _SUMS + _CHOICES, 9),
]

_ON_HOPPER = IN_TIRX + IN_PTX + MIXED
BATCHES = {
    f"expressions_{first // PER_KERNEL}": _ON_HOPPER[first : first + PER_KERNEL]
    for first in range(0, len(_ON_HOPPER), PER_KERNEL)
}
