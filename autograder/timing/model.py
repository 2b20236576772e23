"""From a program to an estimate: schedule, slice, survey, then play the events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograder.compiler.program import RESERVED_SHARED, Instruction, Program, walk
from autograder.core.cards import Facts
from autograder.core.findings import fault
from autograder.isa import control
from autograder.simulator import costs, wording
from autograder.simulator.arguments import bind, launch_of
from autograder.simulator.memories import TMEM_COLUMNS
from autograder.simulator.translate import Translation
from autograder.timing import critical_path, engine, events, explanation, footprints, sample
from autograder.timing.card import Card, load_card
from autograder.timing.results import Estimate
from autograder.timing.script import LINE_BYTES, SITE, Script
from autograder.timing.slicing import take_slice
from autograder.timing.state import Stage, State, Unit, initial_state
from autograder.timing.survey import Survey, Surveyor
from autograder.timing.unchecked import unchecked
from autograder.timing.work import with_work

MAX_WARPS = 1 << 22


@dataclass
class Surveyed:
    """Everything about a launch that no card's speed changes."""

    survey: Survey
    instructions: float


def model(
    program: Program,
    args: Sequence[Any],
    card: Card,
    resources: Any,
    before: Estimate | None = None,
) -> Estimate:
    """`before` is the launch ahead of this one, whose buffers may still be in L2."""
    surveyed = survey_launch(program, args, card.facts.sms)
    estimate = play(surveyed, card, resources() if callable(resources) else resources, before)
    estimate.first_boxes = surveyed.survey.footprints.first_boxes()
    if surveyed.survey.sliced.exact:
        estimate.read_share = surveyed.survey.footprints.shares(writes=False)
        estimate.written_share = surveyed.survey.footprints.shares(writes=True)
    return estimate


def survey_launch(
    program: Program, args: Sequence[Any], sms: int, handler_for: Any = events.handler_for
) -> Surveyed:
    if launch_of(program).ctas * program.warps > MAX_WARPS:
        raise fault("limit", f"The time model takes launches of at most {MAX_WARPS:,} warps.")
    body, instructions = with_work(program)
    sliced = take_slice(body)
    arguments = bind(program, args or sample.seeded_arguments(program, sliced.reads_inputs))
    wanted = {op.modifiers["original"] for op in sliced.replayed}
    replay = sample.record(program, arguments, sms, wanted) if wanted else {}
    records = {s.record for s in walk(sliced.body) if isinstance(s, Instruction)}
    batch = program.clusters
    if not records.isdisjoint(control.TRY_CANCEL):
        batch = min(batch, sms // program.cluster_size)
    survey = Survey(program, arguments, sliced, replay, batch)
    translation = Translation(sliced.body, handler_for)
    with np.errstate(all="ignore"):
        for rank in range(program.cluster_size):
            for index in range(program.warps):
                warp = Surveyor(survey, rank, index)
                try:
                    for _ in translation.run(warp):
                        pass
                except ZeroDivisionError as error:
                    raise translation.division_by_zero(error) from None
                warp.finish()
    return Surveyed(survey, instructions)


def ctas_per_sm(program: Program, card: Facts, registers: int, tmem_columns: int) -> int:
    """Registers go to warps in blocks of 256 from each scheduler's quarter of the file."""
    register_warps = card.sm_registers // 4 // (-(-max(registers, 16) // 8) * 256) * 4
    shared = -(-(program.shared_bytes + RESERVED_SHARED) // 128) * 128
    fits = min(register_warps, card.sm_warps) // program.warps
    if not fits:
        message = f"{program.threads} threads of {registers} registers each do not fit on an SM."
        raise fault("resources", message)
    return max(
        1,
        min(
            fits, card.sm_ctas, card.sm_shared_bytes // shared, TMEM_COLUMNS // (tmem_columns or 1)
        ),
    )


def _prepare_l2(state: State, survey: Survey, before: Estimate | None) -> None:
    """Of the buffers that the launch before went through, L2 still has the ends."""
    footprints = survey.footprints
    for buffer in footprints.gapped():
        state.lines["gapped"][footprints.lines_in(buffer)] = 1
    if not before:
        return
    shares = {
        buffer: max(before.read_share.get(buffer.name, 0), before.written_share.get(buffer.name, 0))
        for buffer in footprints.first_line
    }
    touched = sum(buffer.data.size * share for buffer, share in shares.items())
    for buffer in (buffer for buffer, share in shares.items() if share > 0.5):
        lines = state.lines[footprints.lines_in(buffer)]
        lines["valid"], lines["stamp"] = 15, np.linspace(-touched, 0, len(lines))


def _require_no_deadlock(survey: Survey, script: Script, state: State) -> None:
    if state.running.any():
        stuck = np.flatnonzero(state.warps["stage"] == Stage.BLOCKED)[: script.warps]
        sites = [list(survey.sites)[script.rows[state.warps["row"][w], SITE]] for w in stuck]
        rows = {
            s: (f"warp {w % script.warps}", s.location, s.buffer)
            for w, s in zip(stuck, sites, strict=True)
        }
        raise wording.explained(
            "deadlock", "Deadlock: at this shape, these waits never end.", list(rows.values())
        )


def play(
    surveyed: Surveyed, card: Card, resources: Any, before: Estimate | None = None
) -> Estimate:
    survey, figures = surveyed.survey, card.figures
    program, script, sms = survey.program, survey.script(), card.facts.sms
    occupancy = ctas_per_sm(
        program, card.facts, getattr(resources, "registers", 0), survey.tmem_columns
    )
    sm_groups = sum(size // script.ctas for size in card.facts.gpc_sms)
    seats = min(script.clusters, sm_groups * occupancy)
    shared = occupancy * (program.shared_bytes + RESERVED_SHARED)
    l1_lines = int(figures.l1_bytes - shared) // LINE_BYTES
    # The cubin does not say where its spills are, so they are spread over all the instructions.
    spills = getattr(resources, "spill_bytes", 0) / 2 / max(surveyed.instructions, 1)

    def run(traced_seat: int) -> State:
        state = initial_state(script, sms, sm_groups, seats, l1_lines, traced_seat)
        _prepare_l2(state, survey, before)
        engine.run(script, state, figures, 1 + spills)
        return state

    state = run(0)
    _require_no_deadlock(survey, script, state)
    totals = state.totals
    cycles = float(max(totals["end"], state.free[0, Unit.HBM, 0], 1.0))
    tensor_share = state.busy[Unit.TENSOR] / (4 * sms * cycles)
    # The card lowers its clock to stay within its power limit while the tensor cores work.
    clock = figures.boost_clock + (figures.tensor_clock - figures.boost_clock) * tensor_share
    sustained = 1 / (1 + (figures.sustained_seconds * clock / cycles) ** 4)
    clock *= 1 - figures.sustained_loss * sustained * tensor_share
    launch = figures.launch_cycles / figures.boost_clock
    estimate = Estimate(card.facts.name, float(launch + cycles / clock), launch=launch_of(program))
    estimate.usage = list(survey.usage.values())
    estimate.counters = costs.totals(estimate.usage)
    estimate.counters.update(exp2_results=int(survey.exp2), fma_results=int(survey.fma))
    tensor_flops = estimate.counters["tensor_flops"]
    estimate.flops = tensor_flops or int(survey.flops)
    estimate.hbm_bytes, estimate.ctas_per_sm = int(totals["hbm_bytes"]), occupancy
    estimate.l2_hit_rate = float(1 - totals["l2_missed"] / max(totals["l2_read"], 1))
    estimate.peak_bandwidth = figures.hbm_rate * figures.boost_clock
    estimate.peak_flops = sms * (
        figures.tensor_rate * figures.tensor_clock * (tensor_flops / survey.fp16_flops)
        if tensor_flops
        else 256 * figures.boost_clock
    )
    estimate.trace = survey.trace
    estimate.prologue_seconds = float(totals["prologue"] / clock)
    traced = state
    if critical_path.ends_elsewhere(state):
        traced = run(state.warps[totals["last_warp"]]["cta"] // script.ctas)
    path = critical_path.critical_path(script, traced)
    explanation.explain(estimate, survey, script, state, path, cycles, float(clock))
    estimate.unchecked = unchecked(estimate, survey, path, resources)
    return estimate


def warm_up() -> None:
    patterns, none = np.zeros((1, 32), np.int64), np.zeros(0, np.int64)
    footprints.lines_of(patterns)
    footprints.cover(np.zeros(1, bool), none, none, patterns, 0)
    model(Program("sm_100a", []), (), load_card("B200"), None)
