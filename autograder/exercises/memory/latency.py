"""The exercises of "Latency and bandwidth"."""

import math
from functools import partial
from random import Random

import torch

from autograder.exercises.memory.evidence import WIDE_BYTES, narrow, through_shared, uncoalesced
from autograder.exercises.memory.predictions import Numbers, judged_by, observe
from autograder.exercises.spec import (
    KernelExercise,
    Shape,
    Technique,
    Tensors,
    ValueExercise,
    all_of,
)
from autograder.exercises.traces import (
    described,
    executions,
    used,
)
from autograder.timing.results import Estimate

WORDS_PER_LINE = 32
PAST_L1 = {"cg", "cv", "volatile", "relaxed", "acquire"}


def _ring(shape: Shape, generator: torch.Generator, spacing: int) -> Tensors:
    """One cycle through every slot, in random order, with slots `spacing` words apart."""
    order = torch.randperm(shape["slots"], generator=generator) * spacing
    ring = torch.zeros(shape["slots"] * spacing, dtype=torch.int32)
    ring[order] = order.roll(-1).int()
    return {"Next": ring, "End": torch.empty(1, dtype=torch.int32)}


def _after(ring: torch.Tensor, hops: int) -> int:
    following, position = ring.tolist(), 0
    for _ in range(hops):
        position = following[position]
    return position


def _chase_oracle(tensors: Tensors, shape: Shape, rows: slice) -> Tensors:
    return {"End": torch.tensor([_after(tensors["Next"], shape["hops"])], dtype=torch.int32)[rows]}


def _diagnose_chase(tensors: Tensors, shape: Shape) -> str | None:
    for hops in (shape["hops"] + 1, shape["hops"] - 1, 1):
        if tensors["End"][0] == _after(tensors["Next"], hops):
            return f"That is the position after hop {hops}, not after hop {shape['hops']}."
    return "Each load's index must be the value that the load before it returned."


def _not_chased(estimate: Estimate, shape: Shape, instruction: str, memory: str) -> str | None:
    loads = executions(estimate, instruction)
    if loads != shape["hops"]:
        return (
            f"The kernel makes {loads:,} loads from {memory} memory for {shape['hops']:,} hops. "
            "One thread should make one load there for each hop."
        )
    return None


def _through_l1(estimate: Estimate, shape: Shape) -> str | None:
    for usage in used(estimate, "ld.global"):
        if usage.detail.get("cache") not in PAST_L1:
            return f"The L1 cache can answer {described(usage)}. Use `ld.global.cg` to go past it."
    return _not_chased(estimate, shape, "ld.global", "global")


def _draw_chase(random: Random) -> Shape:
    return {"slots": 32 * random.randint(2, 8), "hops": 2 * random.randint(5, 60) + 1}


CHASES = [{"slots": 32, "hops": 5}, {"slots": 96, "hops": 101}]

CHASE_SHARED = KernelExercise(
    id="memory.chase_shared",
    title="A pointer chase in shared memory",
    domain="slots is a multiple of 32, up to 1,024; any number of hops",
    cases=CHASES,
    draw=_draw_chase,
    arguments=partial(_ring, spacing=1),
    outputs=("End",),
    oracle=_chase_oracle,
    diagnose=_diagnose_chase,
    timed={"slots": 256, "hops": 300},
    result_points=2,
    techniques=[
        Technique(
            "one shared load per hop",
            2,
            all_of(
                partial(_not_chased, instruction="ld.shared", memory="shared"),
                through_shared("Next"),
            ),
        )
    ],
)

CHASE_GLOBAL = KernelExercise(
    id="memory.chase_global",
    title="A pointer chase in the L2 and HBM",
    domain="any number of slots and of hops",
    cases=CHASES,
    draw=_draw_chase,
    arguments=partial(_ring, spacing=WORDS_PER_LINE),
    outputs=("End",),
    oracle=_chase_oracle,
    diagnose=_diagnose_chase,
    timed={"slots": 256, "hops": 300},
    reads_all_inputs=False,
    result_points=2,
    techniques=[Technique("one load per hop, past the L1", 2, _through_l1)],
)


def _exact_loads(bandwidth: float, latency: float, sms: int, threads: int, width: int) -> float:
    return bandwidth * latency / (sms * threads * width)


def _loads_advice(got: Numbers, shape: Shape) -> str:
    exact = _exact_loads(**shape)
    if abs(got[0] - exact) < 1:
        return "Round up: with fewer loads, the memory would sit idle part of the time."
    if abs(got[0] - exact * shape["sms"]) <= 1:
        return "The bandwidth is the whole card's, so all of its SMs share the bytes in flight."
    return "Share bandwidth * latency bytes among all the card's threads, `width` bytes to a load."


LITTLES_LAW = ValueExercise(
    id="memory.littles_law",
    title="Little's law",
    domain="any positive figures",
    cases=[
        {"bandwidth": 3e12, "latency": 600e-9, "sms": 132, "threads": 1024, "width": 4},
        {"bandwidth": 8e12, "latency": 500e-9, "sms": 148, "threads": 256, "width": 16},
        {"bandwidth": 1e12, "latency": 300e-9, "sms": 128, "threads": 1536, "width": 16},
    ],
    draw=lambda random: {
        "bandwidth": random.uniform(1e12, 9e12),
        "latency": random.uniform(300e-9, 900e-9),
        "sms": random.randint(60, 160),
        "threads": 128 * random.randint(1, 4),
        "width": random.choice([2, 4, 8, 16]),
    },
    observe=observe,
    fault=judged_by(
        ("number of loads",), lambda **shape: (math.ceil(_exact_loads(**shape)),), _loads_advice
    ),
    result_points=3,
)


def _copy_arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    return {"A": torch.rand(shape["n"], generator=generator), "B": torch.empty(shape["n"])}


def _copy_oracle(tensors: Tensors, shape: Shape, rows: slice) -> Tensors:
    return {"B": tensors["A"][rows]}


def _diagnose_tail(tensors: Tensors, shape: Shape) -> str | None:
    whole = (shape["n"] - 1) // 4 * 4
    if torch.equal(tensors["A"][:whole], tensors["B"][:whole]):
        return "Only the last group of up to four is wrong: look at the ragged end."
    return None


WIDE_COPY = KernelExercise(
    id="memory.wide_copy",
    title="A 16-byte copy",
    domain="any n from 1 up",
    cases=[{"n": 3}, {"n": 1030}, {"n": 2048}],
    draw=lambda random: {"n": random.randint(1025, 5000)},
    arguments=_copy_arguments,
    outputs=("B",),
    oracle=_copy_oracle,
    diagnose=_diagnose_tail,
    timed={"n": 6_000_003},
    result_points=3,
    techniques=[Technique("16-byte loads and stores", 2, narrow)],
    speed_points=2,
)


def _shallow(estimate: Estimate, shape: Shape) -> str | None:
    held = most = 0
    for step in estimate.trace:
        if (step.cta, step.warp) == (0, 0):
            if step.instruction == "ld.global":
                held += step.width
                most = max(most, held)
            elif step.instruction == "st.global":
                held = 0
    wanted = shape["depth"] * WIDE_BYTES
    if most < wanted:
        return (
            f"A thread asks for {most} bytes before it stores, where depth={shape['depth']} should "
            f"put {wanted} in flight. A store waits for its load, so issue all the loads first."
        )
    return None


def _draw_tuned(random: Random) -> Shape:
    ctas, depth = random.randint(1, 3), random.randint(1, 6)
    return {"n": 2 * ctas * depth * 1024, "ctas": ctas, "depth": depth}


TUNED_COPY = KernelExercise(
    id="memory.tuned_copy",
    title="The tuned copy",
    domain="depth from 1 to 16; n is a multiple of ctas * depth * 1024",
    cases=[{"n": 2048, "ctas": 1, "depth": 2}, {"n": 12288, "ctas": 2, "depth": 3}],
    draw=_draw_tuned,
    arguments=_copy_arguments,
    outputs=("B",),
    oracle=_copy_oracle,
    timed={"n": 296 * 8 * 1024 * 6, "ctas": 296, "depth": 8},
    result_points=3,
    techniques=[
        Technique("coalesced 16-byte loads and stores", 1, all_of(narrow, uncoalesced)),
        Technique("all loads in flight before the first store", 2, _shallow),
    ],
    speed_points=2,
)

EXERCISES = [CHASE_SHARED, CHASE_GLOBAL, LITTLES_LAW, WIDE_COPY, TUNED_COPY]
