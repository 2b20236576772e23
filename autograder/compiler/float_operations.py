"""Floating-point operations as Python expressions, with the card's results.

A plain name means what CUDA C gives under fast math, which is how kernels are assembled: float32
subnormals are flushed, and division and the functions are the special-function unit's. Options
follow a dot: `keep` for subnormals, and `rn`, `rz`, `rm` or `rp` for an exactly rounded result.
"""

from math import erf
from typing import Any

import numpy as np

from autograder.isa import rounding
from autograder.isa.types import FLOATS, NARROW

DIRECTED = ("rz", "rm", "rp")

_EXACT = {
    "add": "sticky_sum(float64({0}), float64({1}))",
    "sub": "sticky_sum(float64({0}), -float64({1}))",
    "mul": "float64({0}) * {1}",
    "fma": "sticky_sum(float64({0}) * {1}, float64({2}))",
    "div": "float64({0}) / {1}",
    "rcp": "1 / float64({0})",
    "sqrt": "np.sqrt(float64({0}))",
}
_ANY_WIDTH = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "fma_{type}({0}, {1}, {2})",
    "min": "np.fmin({0}, {1})",
    "max": "np.fmax({0}, {1})",
    "min3": "np.fmin(np.fmin({0}, {1}), {2})",
    "max3": "np.fmax(np.fmax({0}, {1}), {2})",
    "neg": "-{0}",
    "abs": "abs({0})",
    "rcp": "{type}(1) / {0}",
    "rsqrt": "{type}(1 / np.sqrt(float64({0})))",
    "sigmoid": "{type}(1) / ({type}(1) + np.exp(-{0}))",
    "erf": "{type}(erf(float64({0})))",
    "exp10": "{type}(10 ** float64({0}))",
    "pow": "np.power({0}, {1})",
    "atan2": "np.arctan2({0}, {1})",
    **{name: f"np.{name}({{0}}, {{1}})" for name in ("fmod", "copysign", "hypot", "nextafter")},
    **{f"a{name}": f"np.arc{name}({{0}})" for name in ("sin", "cos", "tan")},
    **{f"a{name}h": f"np.arc{name}h({{0}})" for name in ("sin", "cos", "tan")},
    **{
        name: f"np.{name}({{0}})"
        for name in ("exp", "exp2", "log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tan")
        + ("sinh", "cosh", "tanh", "floor", "ceil", "trunc", "rint")
    },
}
_FAST_FLOAT32 = {
    "div": "{0} * ftz(1 / {1})",
    "exp": "np.exp2({0} * 1.4426950408889634)",
    "exp10": "np.exp2({0} * 3.321928094887362)",
    "pow": "np.exp2(np.log2({0}) * {1})",
    "sigmoid": "1 / (1 + np.exp2({0} * -1.4426950408889634))",
}
_PASSES_NAN = {
    "min": "np.minimum({0}, {1})",
    "max": "np.maximum({0}, {1})",
    "min3": "np.minimum(np.minimum({0}, {1}), {2})",
    "max3": "np.maximum(np.maximum({0}, {1}), {2})",
}
_NEVER_FLUSH = ("copysign", "tanh", "nextafter")
# From flushed operands, these cannot give a subnormal.
_STAY_NORMAL = {"min", "max", "min3", "max3", "neg", "abs", "sqrt", "rsqrt", "log", "log2", "log10"}
_STAY_NORMAL |= {"floor", "ceil", "trunc", "rint"}

NAMESPACE: dict[str, Any] = {
    helper.__name__: helper
    for helper in (rounding.ftz, rounding.ftz_half, rounding.sticky_sum, rounding.fma_float16)
    + (rounding.fma_bfloat16, rounding.fma_float32, rounding.fma_float64)
    + (rounding.rounded, rounding.finite, rounding.narrowed, rounding.power_of_two)
    + (rounding.to_tf32, rounding.stochastic, rounding.float_to_integer)
}
NAMESPACE["erf"] = lambda x: np.vectorize(erf, otypes=[np.float64])(x)[()]


def flushes(name: str, options: list[str], dtype: str) -> bool:
    """Whether an operation takes subnormal operands as zero, and gives no subnormal."""
    flushing = name in _ANY_WIDTH and name not in _NEVER_FLUSH
    return dtype == "float32" and flushing and "keep" not in options


def template(name: str, options: list[str], dtype: str) -> str | None:
    """Its operands are flushed already, where `flushes` says so."""
    if dtype in NARROW:
        return None
    match name:
        case "flush":
            return "ftz({0})" if dtype == "float32" else "ftz_half({0})"
        case "finite":
            return f"{dtype}(finite({{0}}, {{1}}))"
        case "tf32":
            return f"to_tf32({{0}}, {options[0]!r}, {'satfinite' in options})"
        case "stochastic":
            return f"stochastic({{0}}, {{1}}, {options[0]!r})"
    if mode := next((option for option in options if option in DIRECTED), ""):
        if name not in _EXACT or dtype != "float32":
            return None
        text = f"rounded({_EXACT[name]}, float32, {mode!r})"
    elif "NaN" in options:
        text = _PASSES_NAN[name]
    elif (name, options) == ("div", ["keep"]):
        text = "{0} / select(abs({1}) > 2.0**126, {1} * np.inf, {1})"
    elif "by_comparison" in options:
        text = f"select({{0}} {'>' if name == 'max' else '<'} {{1}}, {{0}}, {{1}})"
    elif dtype == "float32" and name in _FAST_FLOAT32 and not options:
        text = _FAST_FLOAT32[name]
    elif name in _ANY_WIDTH:
        text = _ANY_WIDTH[name].replace("{type}", dtype)
    else:
        return None
    if "cancels" in options:
        text = f"cancelling(w, {{where}}, {text}, {{0}} * {{1}} + {{2}})"
    for option, operand in (("minus_product", "{0}"), ("minus_addend", "{2}")):
        text = text.replace(operand, f"-{operand}") if option in options else text
    return f"ftz({text})" if flushes(name, options, dtype) and name not in _STAY_NORMAL else text


def conversion(target: str, source: str, options: list[str]) -> str:
    """To a floating-point type, from any type."""
    value, mode = "{0}", next((option for option in options if option in DIRECTED), "")
    if source not in FLOATS:
        value = f"np.int64({value}).astype({'uint64' if source == 'uint64' else 'int64'})"
        value = value if target == "float32" and not mode else f"float64({value})"
    elif source in NARROW or "float16" in source and "float16" in target:
        value = f"float32({value})"
    elif (target, source) == ("float32", "float64") and "keep" not in options:
        return "ftz(float32({0}))"
    elif (target, source) == ("float64", "bfloat16") and "keep" not in options:
        value = "ftz(float32({0}))"
    if target in NARROW:
        if "unsaturated" in options:
            return f"power_of_two(float32({value}), {mode!r}, False)"
        return f"narrowed({value}, {target!r}, {mode or 'rp'!r})"
    return f"rounded(float64({value}), {target}, {mode!r})" if mode else f"{target}({value})"
