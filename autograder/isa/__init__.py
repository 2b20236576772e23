"""What the PTX ISA says, as data: number formats, MMA forms, and a record for each instruction.

The compiler, the simulator and the time model all read these records. Only this package looks
inside an instruction's name. docs/instructions.md shows how to add one.
"""

from typing import Any

from autograder.isa import control, copies, matrix, memory, synchronisation  # noqa: F401 (defines)
from autograder.isa.record import Record, record_named

_ORDERED = ("volatile", "relaxed", "acquire", "release")
_SAME_AS = {"ld_vec": "ld", "ld_vec256": "ld", "ldu": "ld", "ldu_vec": "ld"}
_SAME_AS |= {"st_vec": "st", "st_vec256": "st"}


def record_for(name: str, modifiers: dict[str, Any]) -> Record:
    """The record of an entry of TVM's PTX table. Vector accesses share the scalar ones'."""
    name = _SAME_AS.get(name, name)
    ordered = name in ("ld", "st") and modifiers.get("sem") in _ORDERED
    return record_named(f"{name}_ordered" if ordered else name)
