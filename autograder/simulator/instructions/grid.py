"""Waiting beyond a cluster: for the rest of a cooperative grid, and for the launch before."""

from collections.abc import Generator

from autograder.compiler.program import Instruction
from autograder.isa import control
from autograder.simulator import usage, wording
from autograder.simulator.instructions.atomics import OnOtherClusters
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import Rendezvous, Wait, Warp


@instruction(control.GRID_DEPENDENCY)
def grid_dependency(warp: Warp, op: Instruction) -> None:
    if op.modifiers["action"] == "wait":
        warp.acquire(warp.machine.stream.wait())
    else:
        warp.machine.stream.trigger(warp)


@instruction(control.GRID_SYNC)
def grid_sync(warp: Warp, op: Instruction) -> Generator[Wait, None, None]:
    """One thread of each CTA runs this, between two of its CTA's barriers."""
    machine, program = warp.machine, warp.machine.program
    if not program.plan.cooperative:
        raise wording.at(
            "invalid-instruction",
            warp,
            op,
            "`T.cuda.grid_sync()` needs a cooperative launch.",
            'Add T.func_attr({"tirx.kernel_launch_params": ["tirx.use_cooperative_launch"]}).',
        )
    usage.executed(warp, op)
    if not machine.checks:  # the time model's sample runs one cluster alone
        return
    barrier = machine.plans.setdefault(control.GRID_SYNC, Rendezvous())
    generation, ctas = barrier.generation, program.clusters * program.cluster_size
    barrier.arrived.append(warp)
    warp.release(barrier.gathered)
    if len(barrier.arrived) == ctas:
        barrier.complete()
    yield OnOtherClusters(
        op,
        lambda: barrier.generation > generation,
        lambda: f"{len(barrier.arrived):,} of {ctas:,} CTAs have arrived",
        lambda: "Every thread of every CTA must run each grid_sync, the same number of times.",
    )
    warp.acquire(barrier.outcomes[generation][0])
