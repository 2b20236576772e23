"""The exercises of "The machine"."""

import math

import torch

from autograder.exercises.memory.evidence import uncoalesced
from autograder.exercises.memory.predictions import Numbers, judged_by, observe
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, ValueExercise
from autograder.timing.results import Estimate


def _room(threads: int, registers: int, shared_bytes: int) -> dict[str, int]:
    return {
        "Threads": 2048 // threads,
        "Registers, rounded up to a multiple of 8,": 8192 // threads // math.ceil(registers / 8),
        "Shared memory, with its extra KiB,": 228 * 1024 // (shared_bytes + 1024),
    }


def _occupancy_advice(got: Numbers, shape: Shape) -> str:
    room = _room(**shape)
    return f"{min(room, key=room.__getitem__)} set the limit here, and only whole CTAs count."


def _waves(ctas: int, sms: int, resident: int) -> Numbers:
    count = -(-ctas // (sms * resident))
    return count, ctas / count / sms / resident


def _waves_advice(got: Numbers, shape: Shape) -> str:
    if got[0] != _waves(**shape)[0]:
        return "A wave has `resident` places on every SM, and a part of a wave counts as one."
    return "Divide the CTAs by the places in all of the waves, not only in the last."


def _vectors(shape: Shape, generator: torch.Generator) -> Tensors:
    return {"A": torch.randn(shape["n"], generator=generator), "B": torch.empty(shape["n"])}


def _not_shared_out(estimate: Estimate, shape: Shape) -> str | None:
    launch, asked = estimate.launch, (shape["ctas"], 32 * shape["warps"])
    if not launch or (launch.ctas, launch.threads) != asked:
        return f"Launch `ctas` CTAs of `warps` warps: here {asked[0]} of {asked[1]} threads."
    if estimate.counters["global_store_bytes"] > 4 * shape["n"]:
        return "Some elements are stored more than once. Give each to one thread."
    return uncoalesced(estimate, shape)


EXERCISES = [
    ValueExercise(
        id="memory.occupancy",
        title="How many CTAs fit on an SM",
        domain="threads a multiple of 128 up to 1,024; 16 to 255 registers; up to 227 KiB",
        cases=[
            {"threads": threads, "registers": registers, "shared_bytes": shared}
            for threads, registers, shared in [
                (256, 64, 32768),
                (128, 24, 0),
                (256, 33, 0),
                (128, 32, 38 * 1024),
                (128, 32, 37 * 1024),
                (128, 32, 37 * 1024 + 1),
                (384, 16, 1024),
                (128, 128, 227 * 1024),
                (1024, 72, 0),
            ]
        ],
        draw=lambda random: {
            "threads": 128 * random.randint(1, 4),
            "registers": random.randint(16, 128),
            "shared_bytes": 128 * random.randint(0, 600),
        },
        observe=observe,
        fault=judged_by(
            ("number of CTAs",), lambda **shape: (min(_room(**shape).values()),), _occupancy_advice
        ),
        result_points=3,
    ),
    ValueExercise(
        id="memory.waves",
        title="The last wave",
        domain="any positive whole numbers",
        cases=[
            {"ctas": ctas, "sms": sms, "resident": resident}
            for ctas, sms, resident in [(149, 148, 1), (1056, 132, 4), (1000, 108, 3), (5, 80, 2)]
        ],
        draw=lambda random: {
            "ctas": random.randint(1, 5000),
            "sms": random.randint(60, 160),
            "resident": random.randint(1, 8),
        },
        observe=observe,
        fault=judged_by(("number of waves", "share of places used"), _waves, _waves_advice),
        result_points=2,
    ),
    KernelExercise(
        id="memory.grid_stride",
        title="A grid-stride loop",
        domain="any n from 1 up, any number of CTAs, and 1 to 32 warps",
        cases=[
            {"n": 5, "ctas": 1, "warps": 1},
            {"n": 1000, "ctas": 3, "warps": 2},
            {"n": 768, "ctas": 2, "warps": 4},
        ],
        draw=lambda random: {
            "n": random.randint(1000, 4000),
            "ctas": random.randint(2, 5),
            "warps": random.randint(1, 4),
        },
        arguments=_vectors,
        outputs=("B",),
        oracle=lambda tensors, shape, rows: {"B": tensors["A"][rows] + 1},
        timed={"n": 2**21, "ctas": 296, "warps": 16},
        result_points=3,
        techniques=[Technique("the given launch shares the work, coalesced", 2, _not_shared_out)],
    ),
]
