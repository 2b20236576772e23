"""Whose shared memory each operand of a copy must be in (PTX ISA 9.7.9.12 and 9.7.9.25)."""

from autograder.compiler.program import Instruction
from autograder.isa import copies
from autograder.simulator import wording
from autograder.simulator.machine import Cta, Warp


def _report(warp: Warp, op: Instruction, headline: str, advice: str = "") -> None:
    error = wording.at("invalid-instruction", warp, op, headline, advice)
    warp.machine.verdicts.fault(error, "copy-operands")


def check_destination(warp: Warp, op: Instruction, receiver: Cta, signalled: Cta) -> None:
    """`receiver` gets the bytes, and `signalled` has the mbarrier."""
    paired = op.modifiers.get("cta_group") == "cta_group::2"
    if signalled is not receiver and not (paired and signalled.rank == receiver.rank ^ 1):
        headline = "A copy's mbarrier must be in the CTA that receives its bytes."
        advice = "Map both addresses to the same CTA." + " Its peer's will do too." * paired
        raise wording.at("invalid-instruction", warp, op, headline, advice)
    if receiver is not warp.cta and op.modifiers.get("dst") == "shared::cta":
        headline = f"A copy to .shared::cta is given an address in CTA {receiver.number}."
        _report(warp, op, headline, "Spell its destination .shared::cluster.")
    if receiver is warp.cta and op.record in copies.BULK_BETWEEN_CTAS:
        headline = "A bulk copy from shared memory must go to another CTA's, not to its own."
        error = wording.at("invalid-instruction", warp, op, headline, "Skip the thread's own rank.")
        warp.machine.verdicts.hazard(error, "copy-to-self")
    if op.record in copies.STORE_ASYNC and len(warp.cta.cluster.ctas) == 1:
        _report(warp, op, "st.async needs a cluster of more than one CTA.")


def check_source(warp: Warp, op: Instruction, owner: Cta) -> None:
    if owner is not warp.cta:
        _report(
            warp, op, f"A copy reads only its own CTA's shared memory, not CTA {owner.number}'s."
        )
