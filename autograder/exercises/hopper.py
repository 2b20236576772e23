"""Module 6: GEMM and attention on Hopper."""

from functools import partial
from random import Random
from typing import Any

import torch

from autograder.exercises.gemm.diagnosis import diagnose as diagnose_product
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, Tolerance
from autograder.exercises.traces import (
    bytes_fetched,
    bytes_moved,
    executions,
    flops_done,
    programs,
    used,
    warps_running,
)
from autograder.timing.results import Estimate

TILE = 128
CONSUMER_REGISTERS = 224
_DTYPES = ("float16", "bfloat16")

_on_hopper = partial(KernelExercise, arch="sm_90a", gpu="H100")


def _normal(shape: Shape, generator: torch.Generator, *size: int) -> torch.Tensor:
    return torch.randn(size, generator=generator).to(getattr(torch, shape.get("dtype", "float16")))


def _rounding(shape: Shape) -> float:
    return 2**-7 if shape.get("dtype") == "bfloat16" else 2**-10


def _tile_operands(shape: Shape, generator: torch.Generator) -> Tensors:
    a, b = (_normal(shape, generator, rows, shape["k"]) for rows in (64, shape["n"]))
    return {"A": a, "B": b, "D": torch.empty(64, shape["n"])}


def _operands(shape: Shape, generator: torch.Generator) -> Tensors:
    a, b = (_normal(shape, generator, shape[rows], shape["K"]) for rows in "MN")
    return {"A": a, "B": b, "D": a.new_empty(shape["M"], shape["N"])}


def _product(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    return {"D": given["A"][rows].float() @ given["B"].float().T}


def _draw_gemm(random: Random, m: int, k: int, **choices: Any) -> Shape:
    sizes = {"M": m * random.randint(1, 3), "N": 256 * random.randint(1, 2)}
    sizes["K"] = k * random.randint(1, 640 // k)
    return sizes | {name: random.choice(options) for name, options in choices.items()}


_gemm = partial(
    _on_hopper,
    timed={"M": 4096, "N": 4096, "K": 4096},
    arguments=_operands,
    outputs=("D",),
    oracle=_product,
    diagnose=diagnose_product,
    # The tensor core's sums truncate, so their error grows with K.
    tolerance=lambda shape: Tolerance(1e-3 + 1e-6 * shape["K"], _rounding(shape)),
    minimum_tensor_flops=lambda shape: 2 * shape["M"] * shape["N"] * shape["K"],
)


def _heads(shape: Shape, generator: torch.Generator) -> Tensors:
    kv_heads = shape.get("kv_heads", shape["heads"])
    q, k, v = (
        _normal(shape, generator, heads, shape["tokens"], TILE)
        for heads in (shape["heads"], kv_heads, kv_heads)
    )
    if shape.get("_peaked"):
        # Scores that grow along the keys overflow the weights unless the true maximum is taken.
        k *= torch.linspace(1, 24, shape["tokens"])[:, None]
    return {"Q": q, "K": k, "V": v, "Out": torch.empty_like(q)}


def _attend(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    heads = torch.arange(shape["heads"])[rows]
    shared = heads // (shape["heads"] // len(given["K"]))
    q, k, v = given["Q"][heads], given["K"][shared], given["V"][shared]
    attend = torch.nn.functional.scaled_dot_product_attention
    q, k, v = (x.float()[None] for x in (q, k, v))
    return {"Out": attend(q, k, v, is_causal=shape.get("causal", False))[0]}


def _diagnose_attention(tensors: Tensors, shape: Shape) -> str | None:
    got, expected = tensors["Out"].float(), _attend(tensors, shape, slice(None))["Out"]
    if not got.isfinite().all():
        return "If those rows were written, a weight overflowed or every key was masked."
    if torch.cosine_similarity(got, expected, dim=-1).min() > 0.999:
        return "Each row is right but for a factor: check its maximum and its sum over four lanes."
    return (
        "The rows are other mixtures of V. Check that a row's four lanes agree on its maximum, "
        "which keys are masked, and that each step of P V takes its own 16 keys."
    )


def _attention_flops(shape: Shape) -> int:
    return 4 * shape["heads"] * shape["tokens"] ** 2 * TILE // (2 if shape.get("causal") else 1)


def _draw_attention(random: Random) -> Shape:
    kv_heads = random.randint(1, 2)
    return {
        "heads": kv_heads * random.randint(1, 2),
        "kv_heads": kv_heads,
        "tokens": random.randint(1, 400),
        "causal": random.random() < 0.5,
        "dtype": random.choice(_DTYPES),
        "sms": 3,
    }


_attention = partial(
    _on_hopper,
    arguments=_heads,
    outputs=("Out",),
    oracle=_attend,
    diagnose=_diagnose_attention,
    tolerance=lambda shape: Tolerance(3 * _rounding(shape), 2 * _rounding(shape)),
    minimum_tensor_flops=_attention_flops,
)


def _not_one_product(estimate: Estimate, shape: Shape) -> str | None:
    done, needed = flops_done(estimate, "wgmma"), 2 * 64 * shape["n"] * shape["k"]
    return None if done == needed else f"The product is {needed:,} FLOP, and wgmma did {done:,}."


def _share_beside_products(estimate: Estimate, instruction: str) -> float:
    """The share of its executions that start while a wgmma group of their own warp is pending."""
    beside = []
    for program in programs(estimate):
        pending, open_group = 0, False
        for step in program:
            if step.instruction == instruction:
                beside.append(pending > 0)
            if step.instruction == "wgmma":
                open_group = True
            elif step.instruction == "wgmma.commit":
                pending, open_group = pending + (open_group or pending > 0), False
            elif step.instruction == "wgmma.wait":
                pending = min(pending, step.detail["pending"])
    return sum(beside) / max(len(beside), 1)


def _drained(estimate: Estimate, shape: Shape) -> str | None:
    if _share_beside_products(estimate, "wgmma") > 0.5:
        return None
    return (
        "Most waits are `wgmma_wait(0)`, which leaves the tensor core nothing queued. "
        "Wait only for the block before this one."
    )


def _roles_mixed(estimate: Estimate, shape: Shape) -> str | None:
    loading, multiplying = warps_running(estimate, "tma.load"), warps_running(estimate, "wgmma")
    if loading and not loading & multiplying:
        return None
    return "The loads should come by TMA from a warp that issues no wgmma."


def _registers_not_traded(estimate: Estimate, shape: Shape) -> str | None:
    trades = used(estimate, "setmaxnreg")
    rich = {w for u in trades if u.detail["registers"] >= CONSUMER_REGISTERS for w in u.warps}
    if poor := sorted(warps_running(estimate, "wgmma") - rich):
        return f"Consumer warps {poor} never raise their registers to {CONSUMER_REGISTERS} or more."
    return None


def _not_multicast(estimate: Estimate, shape: Shape) -> str | None:
    shared = sum(use.bytes for use in used(estimate, "tma.load") if use.detail.get("multicast"))
    # A pair that shares B does 128 FLOP for each byte that it asks for, and a lone CTA 85.
    if shared and estimate.counters["tensor_flops"] > 100 * bytes_fetched(estimate):
        return None
    return "No load is multicast to both CTAs of a pair, so each asks L2 for all of B."


def _stores_in_the_open(estimate: Estimate, shape: Shape) -> str | None:
    if _share_beside_products(estimate, "tma.store") > 0.5:
        return None
    return "Each tile is stored with no MMA running. Send it during the next tile's first blocks."


def _weights_leave_registers(estimate: Estimate, shape: Shape) -> str | None:
    stored = bytes_moved(estimate, "st.shared", "stmatrix")
    output = shape["heads"] * shape["tokens"] * TILE * 2
    if stored <= output:
        return None
    return (
        f"Threads store {stored:,} bytes to shared memory, and the output is only {output:,}. "
        "Weights and maxima should stay in registers."
    )


def _no_turns(estimate: Estimate, shape: Shape) -> str | None:
    blocks = estimate.counters["tensor_flops"] // (4 * 16 * TILE * TILE)  # over all warps
    if min(executions(estimate, "bar.arrive"), executions(estimate, "bar.sync")) >= blocks:
        return None
    return "The consumers do not take turns: each should take and pass the turn for every block."


def _softmax_in_the_open(estimate: Estimate, shape: Shape) -> str | None:
    # The shuffles that find a row's maximum mark where the softmax is.
    if _share_beside_products(estimate, "shfl") > 0.25:
        return None
    return (
        "No softmax runs beside its own warpgroup's product. Wait for the scores with "
        "`wgmma_wait(1)`, and keep `wgmma_wait(0)` until the weights are made."
    )


EXERCISES = [
    _on_hopper(
        id="hopper.wgmma",
        title="One wgmma tile",
        domain="A is 64 x k and B is n x k in float16; n is 32 to 256 by 32; k is 64 to 256 by 64",
        cases=[{"n": 32, "k": 64}, {"n": 96, "k": 192}],
        draw=lambda random: {"n": 32 * random.randint(1, 8), "k": 64 * random.randint(1, 4)},
        timed={"n": 128, "k": 64},
        arguments=_tile_operands,
        outputs=("D",),
        oracle=_product,
        diagnose=diagnose_product,
        tolerance=lambda shape: Tolerance(1e-3, 1e-3),
        minimum_tensor_flops=lambda shape: 2 * 64 * shape["n"] * shape["k"],
        result_points=7,
        techniques=[Technique("One product on wgmma", 3, _not_one_product)],
    ),
    _gemm(
        id="hopper.pipeline",
        title="A TMA pipeline for wgmma",
        domain="float16; M a multiple of 128, N of 256 and K of 64",
        cases=[{"M": 128, "N": 256, "K": 64}, {"M": 256, "N": 512, "K": 640}],
        draw=lambda random: _draw_gemm(random, 128, 64),
        result_points=5,
        techniques=[Technique("A group stays queued", 2, _drained)],
        speed_points=3,
    ),
    _gemm(
        id="hopper.specialise",
        title="A producer and two consumers",
        domain="float16 or bfloat16; M a multiple of 128, N of 256 and K of 64",
        cases=[
            {"M": 128, "N": 256, "K": 64},
            {"M": 256, "N": 512, "K": 640, "dtype": "bfloat16"},
        ],
        draw=lambda random: _draw_gemm(random, 128, 64, dtype=_DTYPES),
        result_points=4,
        techniques=[
            Technique("Loads have a warp of their own", 1, _roles_mixed),
            Technique("Consumers get the registers", 2, _registers_not_traded),
            Technique("A group stays queued", 1, _drained),
        ],
        speed_points=2,
    ),
    _gemm(
        id="hopper.cluster",
        title="Persistent pairs with an overlapped epilogue",
        domain="float16 or bfloat16; M, N and K multiples of 256",
        cases=[
            {"M": 256, "N": 256, "K": 512, "sms": 2},
            {"M": 1280, "N": 256, "K": 256, "dtype": "bfloat16", "sms": 4},
        ],
        draw=lambda random: _draw_gemm(random, 256, 256, dtype=_DTYPES, sms=(2, 4)),
        result_points=5,
        techniques=[
            Technique("The pair shares B", 2, _not_multicast),
            Technique("Stores hide behind the next tile", 2, _stores_in_the_open),
        ],
        speed_points=3,
    ),
    _attention(
        id="hopper.attention",
        title="Attention with the weights in registers",
        domain="float16 or bfloat16; head dimension 128; tokens a multiple of 128",
        cases=[
            {"heads": 1, "tokens": 128},
            {"heads": 2, "tokens": 384, "_peaked": True, "sms": 4},
        ],
        draw=lambda random: {
            "heads": random.randint(1, 3),
            "tokens": TILE * random.randint(1, 3),
            "dtype": random.choice(_DTYPES),
            "_peaked": True,
            "sms": 3,
        },
        timed={"heads": 16, "tokens": 2048},
        result_points=6,
        techniques=[Technique("The weights stay in registers", 2, _weights_leave_registers)],
        speed_points=2,
    ),
    _attention(
        id="hopper.ping_pong",
        title="Ping-pong attention, causal and grouped",
        domain="float16 or bfloat16; head dimension 128; any tokens; kv_heads divides heads",
        cases=[
            {"heads": 4, "kv_heads": 2, "tokens": 200, "causal": False, "sms": 3},
            {"heads": 1, "kv_heads": 1, "tokens": 333, "causal": True, "_peaked": True, "sms": 1},
        ],
        draw=_draw_attention,
        timed={"heads": 16, "kv_heads": 4, "tokens": 2048, "causal": True},
        result_points=6,
        techniques=[
            Technique("The consumers take turns", 2, _no_turns),
            Technique("The softmax runs beside a product", 2, _softmax_in_the_open),
        ],
        speed_points=4,
    ),
]
