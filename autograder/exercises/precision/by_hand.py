"""Exercises in NumPy: the formats, scales of any grain, and NVFP4's two levels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from autograder.exercises.numbers import as_array, parts_of
from autograder.exercises.spec import Shape, ValueExercise

_TYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
_NAMES = tuple(_TYPES)
Arrays = dict[str, np.ndarray]


def _largest(name: str) -> float:
    return float(ml_dtypes.finfo(_TYPES[name]).max)


def _finite_codes(name: str) -> tuple[np.ndarray, np.ndarray]:
    codes = np.arange(2 ** ml_dtypes.finfo(_TYPES[name]).bits, dtype=np.uint8)
    values = codes.view(_TYPES[name]).astype(float)
    return codes[np.isfinite(values)].astype(int), values[np.isfinite(values)]


def _cast(x: np.ndarray, name: str) -> np.ndarray:
    return np.clip(x, -_largest(name), _largest(name)).astype(_TYPES[name])


@dataclass(frozen=True)
class _Task:
    """A function of arrays, judged against `expected` on what `inputs` makes."""

    inputs: Callable[[Shape, np.random.Generator], tuple[Any, ...]]
    expected: Callable[..., Arrays]
    # (the result's name, the first wrong index, what is there, the inputs) -> a likely cause
    advice: Callable[..., str]
    precision: float = 0

    def observe(self, answer: Callable[..., Any], shape: Shape, seed: int) -> Any:
        with np.errstate(all="ignore"):
            result = answer(*self.inputs(shape, np.random.default_rng(seed)))
        parts = parts_of(result) if isinstance(result, tuple) else [result]
        return [as_array(part).tolist() for part in parts]

    def fault(self, observed: Any, shape: Shape, seed: int) -> str | None:
        inputs = self.inputs(shape, np.random.default_rng(seed))
        results = self.expected(*inputs)
        if len(observed) != len(results):
            return f"Return {', '.join(f'`{name}`' for name in results)}."
        for (name, expected), part in zip(results.items(), observed, strict=True):
            got = np.asarray(part, dtype=float)
            if got.shape != expected.shape:
                return f"`{name}` has the shape {got.shape}, and should have {expected.shape}."
            wrong = np.argwhere(~np.isclose(got, expected, rtol=self.precision, atol=0))
            if len(wrong):
                at = tuple(wrong[0].tolist())
                return (
                    f"`{name}{list(at) or ''}` is {got[at]:.7g}, and should be "
                    f"{expected[at]:.7g}. {self.advice(name, at, got[at], *inputs)}"
                )
        return None

    def exercise(self, **fields: Any) -> ValueExercise:
        return ValueExercise(observe=self.observe, fault=self.fault, **fields)


def _code_advice(_: str, at: Any, got: float, codes: np.ndarray, name: str) -> str:
    form, code = ml_dtypes.finfo(_TYPES[name]), int(codes[at])
    if code >> form.bits - 1:
        cause = "The highest bit is the sign, and no part of the exponent."
    elif code >> form.nmant:
        cause = f"It is normal: the mantissa has a leading 1, and the bias is {1 - form.minexp}."
    else:
        cause = "It is subnormal: no leading 1, and the same power of two as an exponent of 1."
    return f"That is the {name} code {code:0{form.bits}b}. {cause}"


def _to_round(shape: Shape, random: np.random.Generator) -> tuple[Any, ...]:
    name = shape["format"]
    values = np.unique(np.abs(_finite_codes(name)[1]))
    shares = np.array([0, 0.5, *random.integers(1, 64, 2) / 64])[:, None]
    x = [*(values[:-1] + shares * np.diff(values)).ravel(), *values[-1] * np.array([1, 1.25, 64])]
    return np.concatenate([x, np.negative(x)]), name


def _rounding_advice(_: str, at: Any, got: float, x: np.ndarray, name: str) -> str:
    size, form = abs(x[at]), ml_dtypes.finfo(_TYPES[name])
    distances = np.sort(np.abs(np.unique(np.abs(_finite_codes(name)[1])) - size))
    if size > _largest(name):
        cause = "What is too large saturates."
    elif distances[0] == distances[1]:
        cause = "It is a tie, which goes to the even code."
    elif size < float(form.smallest_normal):
        cause = "Below the smallest normal value, the step shrinks no further."
    else:
        cause = "Between 2^e and 2^(e + 1), the step is 2^(e - mantissa bits)."
    return f"That is {x[at]:.7g} in {name}. {cause}"


def _scales_to_encode(shape: Shape, random: np.random.Generator) -> tuple[Any, ...]:
    powers = np.exp2(random.integers(-126, 127, shape["count"]).astype(float))
    between = powers * (1 + random.integers(1, 64, len(powers)) / 64)
    return (np.concatenate([[1, 1.5, 0, 2.0**-140, 2.0**127, 2.0**140], powers, between]),)


def _e8m0(x: np.ndarray) -> Arrays:
    return {"codes": np.searchsorted(np.exp2(np.arange(254.0) - 127), x)}


def _with_outliers(random: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    x = random.standard_normal((rows, columns)) * np.exp2(random.integers(-3, 4, (rows, 1)))
    x[random.random(x.shape) < 0.01] *= 100
    x[1, :32] = 0
    return x


def _to_quantise(shape: Shape, random: np.random.Generator) -> tuple[Any, ...]:
    x = _with_outliers(random, 8, 64)
    return x, shape["format"], tuple(shape["block"]), shape["power_of_two"]


def _quantised(x: np.ndarray, name: str, block: tuple[int, int], power_of_two: bool) -> Arrays:
    scales = np.zeros((len(x) // block[0], x.shape[1] // block[1]))
    np.maximum.at(scales, tuple(np.indices(x.shape) // np.reshape(block, (2, 1, 1))), np.abs(x))
    scales /= _largest(name)
    if power_of_two:
        scales = np.exp2(_e8m0(scales)["codes"] - 127.0)
    spread = np.kron(scales, np.ones(block))
    return {
        "values": _cast(x / np.where(spread > 0, spread, 1), name).astype(float),
        "scales": scales,
    }


def _scale_advice(result: str, at: Any, got: float, x: Any, name: str, *options: Any) -> str:
    block, power_of_two = options
    given = f"That is in {name}, with blocks of {block[0]} x {block[1]}"
    if not np.isfinite(got):
        return f"{given}. A block of zeros has nothing to divide by, and its values stay zero."
    rule = "its largest magnitude over the format's largest value"
    return f"{given}. A block's scale is {rule}{', rounded up to e8m0' * power_of_two}."


def _nvfp4(x: np.ndarray) -> Arrays:
    whole = np.abs(x).max() / (6 * 448)
    blocks = x.reshape(len(x), -1, 16) / whole
    scales = _cast(np.abs(blocks).max(2) / 6, "e4m3").astype(float)
    quotients = blocks / np.where(scales > 0, scales, np.inf)[..., None]
    codes = _cast(quotients, "e2m1").view(np.uint8).reshape(len(x), -1)
    codes[codes == 8] = 0
    pairs = codes[:, ::2] + 16 * codes[:, 1::2]
    return {"tensor_scale": np.array(whole), "scales": scales, "packed": pairs}


def _nvfp4_advice(result: str, at: Any, got: float, x: np.ndarray) -> str:
    if result == "tensor_scale":
        return "The largest magnitude of all should become a code of 6 under a scale of 448."
    if result == "scales":
        return "It is the block's largest magnitude over 6 and the tensor scale, rounded to e4m3."
    right = int(_nvfp4(x)["packed"][at])
    if got == right // 16 + right % 16 * 16:
        return "The two codes are swapped: the first goes in the low half."
    return "Divide by the scale as it is stored, after rounding. A scale of zero has codes of zero."


def _to_nvfp4(shape: Shape, random: np.random.Generator) -> tuple[Any, ...]:
    x = _with_outliers(random, shape["rows"], shape["K"])
    x[2, :16] *= 1e-9  # its scale rounds to zero
    return (x,)


_BY_FORMAT: dict[str, Any] = {
    "domain": "e4m3, e5m2 and e2m1",
    "cases": [{"format": name} for name in ("e2m1", "e4m3", "e5m2")],
    "draw": lambda random: {"format": random.choice(_NAMES)},
}
FORMATS = [
    _Task(
        lambda shape, random: (_finite_codes(shape["format"])[0], shape["format"]),
        lambda codes, name: {"values": _finite_codes(name)[1]},
        _code_advice,
    ).exercise(id="precision.decode", title="Decode a small float", result_points=2, **_BY_FORMAT),
    _Task(
        _to_round, lambda x, name: {"values": _cast(x, name).astype(float)}, _rounding_advice
    ).exercise(id="precision.round", title="Round and saturate", result_points=3, **_BY_FORMAT),
    _Task(
        _scales_to_encode,
        _e8m0,
        lambda _, at, got, x: f"That is for {x[at]:.7g}. Round up, and keep within 0 to 254.",
    ).exercise(
        id="precision.e8m0",
        title="Scales that are powers of two",
        domain="any finite values that are not negative",
        cases=[{"count": 20}],
        draw=lambda random: {"count": random.randint(10, 50)},
        result_points=1,
    ),
    _Task(_to_quantise, _quantised, _scale_advice, 1e-6).exercise(
        id="precision.scales",
        title="Scales by tensor, row and block",
        domain="any of the three formats, and any block that divides the matrix",
        cases=[
            {"format": "e4m3", "block": (8, 64), "power_of_two": False},
            {"format": "e2m1", "block": (1, 16), "power_of_two": False},
            {"format": "e4m3", "block": (1, 32), "power_of_two": True},
            {"format": "e5m2", "block": (4, 16), "power_of_two": True},
        ],
        draw=lambda random: {
            "format": random.choice(_NAMES),
            "block": (random.choice((1, 2, 8)), random.choice((8, 32, 64))),
            "power_of_two": random.random() < 0.5,
        },
        result_points=4,
    ),
]
TWO_LEVELS = _Task(_to_nvfp4, _nvfp4, _nvfp4_advice, 1e-6).exercise(
    id="precision.two_levels",
    title="Quantise to NVFP4",
    domain="K is a multiple of 16, and the matrix is not all zeros",
    cases=[{"rows": 4, "K": 32}, {"rows": 16, "K": 80}],
    draw=lambda random: {"rows": random.randint(3, 20), "K": 16 * random.randint(2, 8)},
    result_points=4,
)
