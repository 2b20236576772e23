"""Words and records what shadow memory finds."""

from typing import TYPE_CHECKING, cast

from autograder.compiler.program import Instruction
from autograder.isa.memory import ORDERED_LOAD
from autograder.simulator import cures, phases
from autograder.simulator.order import Event
from autograder.simulator.shadow import COPY, Conflict
from autograder.simulator.wording import Row, explained

if TYPE_CHECKING:
    from autograder.simulator.machine import Warp
    from autograder.simulator.memories import Memory, TensorMemory

_DOERS = {"atomic": "an atomic ", "MMA": "the MMA ", "TMA": "the copy engine "}
# rule -> kind, headline, advice
_NOTES = {
    "mma-order": (
        "race",
        "The ISA does not promise the order of these two tensor-core operations on {place}.",
        "It orders a thread's MMAs only if they have the same accumulator and shape, and an MMA "
        "after a tcgen05.cp. Kernels in use rely on more. To be sure, commit the first and wait.",
    ),
    "tcgen05-wait-ld": (
        "missing-fence",
        "No tcgen05.wait::ld follows the load of {place} before it is overwritten.",
        "Using a load's registers shows that they have arrived, but the ISA asks for the wait.",
    ),
    "tcgen05-fence": (
        "missing-fence",
        "A hand-over of {place} lacks its tcgen05 fences.",
        "The ISA asks for tcgen05.fence::before_thread_sync ahead of the signal, unless that is a "
        "commit, and for tcgen05.fence::after_thread_sync behind the wait.",
    ),
    "barrier-scope": (
        "race",
        "{place} passes between CTAs through an mbarrier that is used at CTA scope.",
        "The ISA orders threads of different CTAs only if the arrival is .release.cluster and the "
        "wait is .acquire.cluster. Kernels in use leave both at their default.",
    ),
    "proxy-reuse": (
        "missing-fence",
        "The tensor core reads {place} and a thread then overwrites it, with no proxy fence.",
        "The ISA asks for fence.proxy.async between the wait for the MMA and the stores.",
    ),
    "proxy-global-overwrite": (
        "missing-fence",
        "A thread reads {place} and the copy engine then overwrites it, with no proxy fence.",
        "The ISA asks for fence.proxy.async.global between the two.",
    ),
}
_HAZARDS = {
    "lockstep": (
        "race",
        "One lane reads {place} as if another's store had come first, but lanes may drift apart.",
        "Volatile does not keep a warp in step. Put T.cuda.warp_sync() between, or use a shuffle.",
    ),
    "weak-flag": (
        "race",
        "Race on {place}: a plain store can meet this volatile or ordered load.",
        "A flag needs strong accesses on both sides: store it with st.release or an atomic.",
    ),
    "mbarrier-overwritten": (
        "invalid-instruction",
        "{place} holds an mbarrier, which only mbarrier instructions may touch.",
        "Check that the buffers do not overlap. To reuse the bytes, run mbarrier.inval first.",
    ),
}


def _row(event: Event, writes: bool) -> Row:
    verb = "writes it" if writes else "reads it"
    if event.engine == "mbarrier":
        verb = "makes it an mbarrier"
    doer = "the copy " if event.pipeline == COPY else _DOERS.get(event.engine, "")
    return event.warp.label, event.instruction.location, doer + verb


def report(memory: "Memory", found: Conflict, event: Event, writes: bool) -> None:
    earlier, rule, verdicts = found.earlier, found.rule, event.warp.machine.verdicts
    alone = earlier.warp is event.warp
    if not verdicts.is_new(rule, earlier.instruction, event.instruction, alone):
        return
    place = memory.place(int(found.cell) * memory.cell_bytes)
    rows = [_row(event, writes), _row(earlier, found.earlier_writes)]
    if rule == "proxy" and memory.space == "global" and not found.earlier_writes:
        rule = "proxy-global-overwrite"
    if rule == "race" and event.instruction.record in ORDERED_LOAD and not earlier.engine:
        rule = "weak-flag"
    if rule in _NOTES:
        kind, headline, advice = _NOTES[rule]
        verdicts.note(explained(kind, headline.format(place=place), rows, advice), rule)
    elif rule == "proxy":
        _report_missing_fence(memory, place, rows, found.earlier_writes, writes, event)
    elif rule in _HAZARDS:
        kind, headline, advice = _HAZARDS[rule]
        error = explained(kind, headline.format(place=place), rows, advice)
        verdicts.hazard(error, rule)
        for barrier in earlier.warp.cta.mbarriers.values() if earlier.engine == "mbarrier" else ():
            if barrier.made is earlier and barrier.offset == found.cell * memory.cell_bytes & ~7:
                barrier.damage = error
    else:
        more, advice = cures.for_race(memory, found, event, writes)
        headline = f"Race on {place}: nothing orders these two accesses."
        # A missing CTA barrier often shows between the lanes of the first warp to run.
        within = alone and (not earlier.engine or event.warp.is_after(earlier))
        error = explained("race", headline, rows + more, advice)
        verdicts.disorder(error, (event.warp, earlier.warp), provisional=within)


def _report_missing_fence(
    memory: "Memory", place: str, rows: list[Row], written: bool, overwrites: bool, event: Event
) -> None:
    fence = "fence.proxy.async" + ".global" * (memory.space == "global")
    first, second = "written" if written else "read", "overwritten" if overwrites else "read"
    headline = (
        f"Missing fence: {place} is {first} by a thread and {second} by an asynchronous engine."
    )
    risk = "The copy may land before that access" if overwrites else "It may see the old bytes"
    advice = (
        f"{risk}. A barrier alone does not cover it: put {fence} between the thread's "
        f"{'stores' if written else 'loads'} and the barrier that follows them."
    )
    error = explained("missing-fence", headline, rows, advice)
    event.warp.machine.verdicts.hazard(error, "proxy-refill" if overwrites else "proxy-fence")


def _is_in_sums(event: Event, column: int) -> bool:
    """Whether a column of tensor memory lies in the accumulator of the MMA that reads it."""
    address, _, columns = event.pipeline
    return 0 <= column - (address & 0xFFFF) < columns


def report_unwritten(memory: "Memory", offset: int, event: Event) -> None:
    verdicts = event.warp.machine.verdicts
    if not verdicts.is_new("uninitialised", event.instruction):
        return
    rows = [_row(event, False)]
    advice = (
        "It holds whatever the last kernel left. Check the indices of the writes, and the wait."
    )
    if memory.space == "tensor" and event.engine == "MMA":
        advice = "Tensor memory starts as garbage, so the first MMA of a sum must not accumulate."
        if not _is_in_sums(event, cast("TensorMemory", memory).column_at(offset)):
            advice = "The MMA takes an operand or its scales from there. Check which columns your "
            advice += "copies fill, and which the MMA is given."
    place, owner = memory.place(offset), getattr(memory, "cta", event.warp.cta)
    if owner is not event.warp.cta:
        place += f" in CTA {owner.number}"
        advice += " A load reaches another CTA only if its `cta_mask` or its address says so."
    if memory.space == "global":
        advice = "A workspace starts as garbage. Write it first, or list it in `chain`'s `zeroed`."
    more, advice = phases.passed_too_soon([event.warp]) or ([], advice)
    headline = f"Uninitialised read: nothing has written {place}."
    error = explained("uninitialised", headline, rows + more, advice)
    verdicts.suspect(error, event.warp.index, (memory.space, memory.name_at(offset)))


def report_unset_register(warp: "Warp", op: Instruction) -> None:
    if not warp.machine.verdicts.is_new("uninitialised", op):
        return
    rows: list[Row] = [(warp.label, op.location, "")]
    source, advice = (
        "a register never set",
        "Local buffers start as garbage: give each accumulator a first value.",
    )
    if shuffle := warp.cta.undefined_shuffle:
        rows.append((shuffle.warp.label, shuffle.instruction.location, "reads an absent lane"))
        source = "a lane that took no part in a shuffle, or from a register never set"
        advice = "Keep every lane running, with a neutral value for those that have no data."
    headline = f"Uninitialised read: this stores a value computed from {source}."
    warp.machine.verdicts.suspect(
        explained("uninitialised", headline, rows, advice), warp.index, "register"
    )
