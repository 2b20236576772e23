"""Steps 1 to 3: online softmax, its threshold, and exp2 as a cubic."""

from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import numpy as np
import torch

from autograder.exercises.attention import evidence
from autograder.exercises.numbers import as_array, parts_of
from autograder.exercises.spec import (
    KernelExercise,
    Shape,
    Technique,
    Tensors,
    Tolerance,
    ValueExercise,
)

NO_REFERENCE = float(np.float32(-1e30))
WARP = 32
WIDTH = 8  # of the values: the arithmetic is the same at 128, and there is less to send
KINDS = ("random", "rising", "falling", "very negative", "partly hidden")


def _blocks(shape: Shape, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    random = np.random.default_rng(seed)
    for block in range(shape["blocks"]):
        # float32 holds these exactly, even beside the largest shift.
        scores = np.round(2048 * random.standard_normal((shape["rows"], shape["keys"]))) / 1024
        shifts = {"rising": 700 * block, "falling": -700 * block, "very negative": -2000}
        scores += shifts.get(shape["scores"], 0)
        if shape["scores"] == "partly hidden":
            scores[random.random(scores.shape) < 0.3] = -np.inf
            scores[: 2 if block == 0 else 1] = -np.inf
        yield scores, random.standard_normal((shape["keys"], WIDTH))


def _observe_states(absorb: Callable[..., Any], shape: Shape, seed: int) -> Any:
    rows, states = shape["rows"], []
    state = [np.full(rows, NO_REFERENCE), np.zeros(rows), np.zeros((rows, WIDTH))]
    for scores, values in _blocks(shape, seed):
        with np.errstate(all="ignore"):
            state = [as_array(part) for part in parts_of(absorb(*state, scores, values))]
        states.append([part.tolist() for part in state])
    return states


def _difference(name: str, got: Any, expected: np.ndarray) -> str | None:
    got = np.asarray(got, dtype=float)
    if got.shape != expected.shape:
        return f"`{name}` has the shape {got.shape}, and should have {expected.shape}."
    wrong = np.argwhere(~np.isclose(got, expected, rtol=1e-4, atol=1e-5))
    if not len(wrong):
        return None
    at = tuple(wrong[0].tolist())
    return f"`{name}{list(at)}` is {got[at]:.6g}, and should be {expected[at]:.6g}."


def _state_fault(states: Any, shape: Shape, seed: int) -> str | None:
    blocks = list(_blocks(shape, seed))
    for block in range(len(blocks)):
        scores = np.concatenate([scores for scores, _ in blocks[: block + 1]], axis=1)
        values = np.concatenate([values for _, values in blocks[: block + 1]])
        reference = scores.max(axis=1, initial=NO_REFERENCE)
        weights = np.exp2(scores - reference[:, None])
        expected = {"reference": reference, "total": weights.sum(1), "output": weights @ values}
        for name, got in zip(expected, states[block], strict=True):
            if wrong := _difference(name, got, expected[name]):
                return f"After block {block}, {wrong} {_STATE_ADVICE[name][block > 0]}"
    return None


_STALE = "The first block was right. Convert the earlier sum to the new reference with the factor."
_STATE_ADVICE = {  # for the first block, and for a later one
    "reference": (
        "It is the largest score of the row, or stays as it was if all are hidden.",
        "It is the largest score of all blocks so far, so it never falls.",
    ),
    "total": ("It is the sum of 2 ** (score - reference), in base 2.", _STALE),
    "output": ("It is the weights times the values, not yet divided by the total.", _STALE),
}


def _rows(shape: Shape, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """References and peaks in quarters, so that a gap can equal the threshold exactly."""
    random, rows, threshold = np.random.default_rng(seed), shape["rows"], shape["threshold"]
    reference = random.uniform(-400, 400, size=(rows,)).round() / 4
    gap = threshold - random.integers(0, 60, rows) / 4
    gap[::WARP] = threshold
    for start in range(WARP, rows, 2 * WARP):
        gap[start + random.integers(1, WARP, size=2)] = threshold + np.array([0.25, 30])
    peak = reference + gap
    reference[-3:-1], peak[-2:] = NO_REFERENCE, -np.inf
    return reference, peak


def _observe_decision(decide: Callable[..., Any], shape: Shape, seed: int) -> Any:
    with np.errstate(all="ignore"):
        decision = decide(*_rows(shape, seed), shape["threshold"])
    return [as_array(part).tolist() for part in parts_of(decision)]


def _decision_fault(decision: Any, shape: Shape, seed: int) -> str | None:
    reference, peak = _rows(shape, seed)
    chosen, factor, warps = decision
    moves = peak - reference > shape["threshold"]
    expected = np.where(moves, peak, reference)
    if wrong := _difference("reference", chosen, expected):
        if len(chosen) != len(expected):
            return wrong
        row = int(np.argmin(np.isclose(chosen, expected, rtol=1e-4, atol=1e-5)))
        return (
            f"The new {wrong} That row had {reference[row]:g}, and its peak is {peak[row]:g}. A "
            f"row moves to its peak only if that is more than {shape['threshold']} above."
        )
    if wrong := _difference("factor", factor, np.exp2(reference - expected)):
        return f"{wrong} It converts from the old reference to the one that the row now has."
    if wrong := _difference("warps", warps, moves.reshape(-1, WARP).any(1).astype(float)):
        return f"{wrong} A warp is 32 neighbouring rows, and rescales if any of them moved."
    return None


def _exponents(shape: Shape, generator: torch.Generator) -> Tensors:
    n, lowest = shape["n"], shape["_lowest"]
    x = lowest + (100 - lowest) * torch.rand(n, generator=generator)
    x[::4] = x[::4].round()
    x[1::8] = torch.nextafter(x[::8], torch.tensor(-torch.inf))
    if lowest < -127:
        x[:4] = torch.tensor([-torch.inf, -1e30, -128, -127])
    return {"X": x, "Y": torch.empty(n)}


def _diagnose_powers(tensors: Tensors, shape: Shape) -> str | None:
    x, y = tensors["X"].double(), tensors["Y"].double()
    error = (y / x.exp2() - 1).abs().nan_to_num(nan=torch.inf)[x > -125].max()
    if error <= 2e-4:
        return "Only inputs below -127 are wrong. Their exponent does not fit: clamp them first."
    if error < 0.1:
        return (
            f"The worst relative error is {error:.1e}. The cubic fits fractions from 0 to 1 only: "
            "is the integer part rounded down, and are all its terms there?"
        )
    return None


def _draw_blocks(random: Random) -> Shape:
    sizes = {name: random.randint(3, 9) for name in ("rows", "keys", "blocks")}
    return sizes | {"scores": random.choice(KINDS)}


EXERCISES = [
    ValueExercise(
        id="attention.online_softmax",
        title="Online softmax",
        domain="any number of rows, keys and blocks, with scores of any size or -inf",
        cases=[{"rows": 4, "keys": 6, "blocks": 3, "scores": kind} for kind in KINDS],
        draw=_draw_blocks,
        result_points=4,
        observe=_observe_states,
        fault=_state_fault,
    ),
    ValueExercise(
        id="attention.lazy_rescale",
        title="Rescaling with a threshold",
        domain="a multiple of 32 rows, and a threshold from 0 to 15",
        cases=[{"rows": 128, "threshold": 8}, {"rows": 192, "threshold": 0}],
        draw=lambda random: {"rows": 32 * random.randint(2, 9), "threshold": random.randint(0, 15)},
        result_points=3,
        observe=_observe_decision,
        fault=_decision_fault,
    ),
    KernelExercise(
        id="attention.exp2",
        title="exp2 as a cubic",
        domain="n a multiple of 1,024, with inputs from -inf to 100",
        cases=[{"n": 1024, "_lowest": -20}, {"n": 4096, "_lowest": -300}],
        draw=lambda random: {"n": 1024 * random.randint(1, 6), "_lowest": -random.randint(1, 400)},
        result_points=3,
        arguments=_exponents,
        outputs=("Y",),
        oracle=lambda tensors, shape, rows: {"Y": tensors["X"][rows].double().exp2()},
        tolerance=lambda shape: Tolerance(absolute=2**-125, relative=2e-4),
        timed={"n": 1 << 18, "_lowest": -20},
        techniques=[Technique("no exp2 unit", 2, evidence.exp2_unit_used)],
        diagnose=_diagnose_powers,
    ),
]
