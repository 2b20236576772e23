"""Writes the usage records, for the simulator and the time model alike.

Each calls these with its own kind of warp. `warp.count` is the number of CTAs that it stands for,
and `warp.record` passes on to `tally` and adds a step to its trace.
"""

from typing import Any

from autograder.compiler.program import Instruction
from autograder.isa.forms import WarpMma, cta_group
from autograder.isa.tensor_forms import TensorMma, TmemCopy
from autograder.simulator.arguments import BoundMap
from autograder.simulator.results import Usage

Ledger = dict[tuple[Any, ...], Usage]


def tally(
    ledger: Ledger, warp: Any, op: Instruction, family: str, buffer: str, width: int
) -> Usage:
    key = (op.location, family, buffer, width)
    usage = ledger.get(key)
    if not usage:
        usage = ledger[key] = Usage(family, op.location, buffer, width=width)
    usage.count += warp.count
    usage.warps.add(warp.index)
    return usage


def executed(warp: Any, op: Instruction, buffer: str = "", **step: Any) -> Usage:
    """`step` goes into the trace only."""
    return warp.record(op, op.record.family, buffer, **step)  # type: ignore[no-any-return]


def with_setting(warp: Any, op: Instruction, **setting: Any) -> None:
    """For an instruction whose one number matters, such as the groups that a wait leaves."""
    executed(warp, op, **setting).detail |= setting


def moved(warp: Any, op: Instruction, size: int, buffer: str = "", **step: Any) -> Usage:
    usage = executed(warp, op, buffer, **step)
    usage.bytes += size * warp.count
    return usage


def access_family(op: Instruction, space: str) -> str:
    family = op.record.family
    return f"{family}.{space}" if family in ("ld", "st", "atom") else family


def box_copy(warp: Any, op: Instruction, bound: BoundMap, receivers: int, **step: Any) -> None:
    usage = moved(warp, op, bound.box_bytes, bound.buffer.name, bytes=bound.box_bytes, **step)
    if not usage.detail:
        usage.detail = {"swizzle": bound.swizzle, "rank": len(bound.dims), "box": bound.box}
        usage.detail |= {"multicast": receivers > 1, "cta_group": cta_group(op.modifiers)}
        usage.detail |= {
            key: op.modifiers[key]
            for key in ("redop", "load_mode")
            if op.modifiers.get(key, "") not in ("", "tile")
        }


def warp_mma(warp: Any, op: Instruction, form: WarpMma, **step: Any) -> None:
    usage = executed(warp, op, **step)
    usage.flops += form.warp_flops * warp.count
    usage.detail |= {"m": form.m, "n": form.n, "k": form.k, "dtype": form.b.name}


def tensor_mma(warp: Any, op: Instruction, form: TensorMma, swizzle: Any, **step: Any) -> None:
    in_tmem = "a_tmem" in op.operands
    usage = executed(warp, op, a_in_tmem=in_tmem, n=form.n, **step)
    usage.flops += form.flops * warp.count
    if not usage.detail:
        usage.detail = {"m": form.m, "n": form.n, "k": form.k, "cta_group": form.ctas}
        usage.detail |= {"a_in_tmem": in_tmem, "dtype": form.b.name, "swizzle": swizzle}
        if form.scales:
            usage.detail |= {"scale_dtype": form.scales.form.name, "block": form.scales.block}


def tmem_copy(warp: Any, op: Instruction, form: TmemCopy, column: Any) -> None:
    moved(warp, op, form.bytes, column=column, columns=form.bits // 32)
