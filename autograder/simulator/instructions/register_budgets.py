"""setmaxnreg: warpgroups trade registers through their CTA's pool (PTX ISA 9.7.19.5)."""

from collections.abc import Generator

from autograder.compiler.program import Instruction
from autograder.core.cards import nearest_card
from autograder.core.findings import KernelError
from autograder.isa import control
from autograder.simulator import usage, wording
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import Cta, Wait, Warp

HALF_OF_SHARED = 114 * 1024


def at_launch(cta: Cta) -> int:
    """The most registers that a thread can start with, under the kernel's launch bounds."""
    program = cta.machine.program
    threads = 32 * len(cta.warps) * max(program.min_blocks_per_sm, 1)
    return min(nearest_card(program.arch).sm_registers // threads // 8 * 8, 256)


def _held(warp: Warp) -> int:
    return warp.budgets[-1][0] if warp.budgets else at_launch(warp.cta)


def _spare(cta: Cta) -> int:
    """In the pool, counted for one thread of each warp."""
    return sum(at_launch(cta) - _held(warp) for warp in cta.warps)


def _warpgroup(warp: Warp) -> list[Warp]:
    return warp.cta.warps[warp.index // 4 * 4 :][:4]


@instruction(control.SET_REGISTERS)
def set_budget(warp: Warp, op: Instruction, nreg: int) -> Generator[Wait, None, None]:
    warp.require(op, "setmaxnreg")
    if nreg % 8 or not 24 <= nreg <= 256:
        headline = f"setmaxnreg takes a multiple of 8 from 24 to 256, not {nreg}."
        raise wording.at("invalid-instruction", warp, op, headline)
    _check_direction(warp, op, nreg)
    _check_synchronised(warp, op)
    more, event = nreg - _held(warp), warp.event(op)
    if more > _spare(warp.cta):
        yield Wait(
            op,
            lambda: more <= _spare(warp.cta),
            lambda: f"setmaxnreg: needs {more} more registers a thread, which nobody has given up",
            fault=lambda: _starved(warp, op, nreg),
        )
    warp.budgets.append((nreg, event))
    warp.advance()
    usage.with_setting(warp, op, registers=nreg)


def _check_direction(warp: Warp, op: Instruction, nreg: int) -> None:
    held, program = _held(warp), warp.machine.program
    # ptxas starts a kernel with all that it can, unless another CTA might share the SM.
    fills = program.shared_bytes > HALF_OF_SHARED or program.min_blocks_per_sm
    known = warp.budgets or held < 256 and fills
    raising = op.modifiers["action"] == "inc"
    if known and nreg < held if raising else nreg > held:
        verb, other = ("raise", "lower") if raising else ("lower", "raise")
        headline = f"setmaxnreg cannot {verb} this warp's {held} registers to {nreg}: {other} them."
        error = wording.at("invalid-instruction", warp, op, headline)
        warp.machine.verdicts.fault(error, "register-direction")
    if not program.min_blocks_per_sm and warp.machine.verdicts.is_new("register-bound", op):
        headline = "setmaxnreg may have no effect: the kernel does not fix its registers at launch."
        advice = 'Add T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1}).'
        error = wording.at("resources", warp, op, headline, advice)
        warp.machine.verdicts.note(error, "register-bound", "launch")


def _check_synchronised(warp: Warp, op: Instruction) -> None:
    turn = len(warp.budgets)
    for other in _warpgroup(warp) if turn else ():
        if len(other.budgets) < turn or not warp.is_after(other.budgets[turn - 1][1]):
            headline = "A warpgroup must meet at a barrier between one setmaxnreg and the next."
            advice = "Put T.cuda.warpgroup_sync(id) before this one."
            error = wording.at("divergent-collective", warp, op, headline, advice)
            warp.machine.verdicts.hazard(error, "register-sync")


def _starved(warp: Warp, op: Instruction, nreg: int) -> KernelError:
    cta = warp.cta
    settings = warp.machine.outline.of(*control.SET_REGISTERS)
    lowerings = [later for later in settings if later.modifiers["action"] == "dec"]
    running = (other for other in cta.warps if not other.finished)
    late = [w for w in running if not any((each, w.actor) in w.events for each in settings)]
    rows = [(warp.label, op.location, f"waits for {nreg} registers a thread")]
    if lowerings and late:
        rows += [(late[0].label, later.location, "has not got here") for later in lowerings]
        return wording.explained(
            "deadlock",
            "Deadlock: setmaxnreg.inc waits for registers that another role has yet to give up.",
            rows,
            "It blocks until they are in the CTA's pool. Lower the other role's budget at its "
            "start, before it waits for anything.",
        )
    headline = (
        f"The warpgroups' register budgets add up to more than the CTA was launched with, which is "
        f"at most {at_launch(cta)} a thread or {32 * at_launch(cta) * len(cta.warps):,} in all."
    )
    advice = "On a card this waits for ever. One role can gain only what the others give up."
    return wording.explained("resources", headline, rows, advice)


def check_agreement(cta: Cta) -> None:
    for warp in cta.warps:
        group, counts = _warpgroup(warp), [count for count, _ in warp.budgets]
        if counts and (len(group) < 4 or any([n for n, _ in w.budgets] != counts for w in group)):
            headline = "setmaxnreg needs all four warps of a warpgroup to ask for the same count."
            op = warp.budgets[-1][1].instruction
            error = wording.at("divergent-collective", warp, op, headline)
            cta.machine.verdicts.fault(error, "register-warpgroup", ("group", warp.index // 4))
