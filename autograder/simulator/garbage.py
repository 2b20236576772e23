"""Tells a read of unwritten shared or tensor memory that matters from one that does not.

Kernels in use load padding, or rows past an edge, and throw away what comes of it. So such a run is
repeated with other garbage, and the read is only noted if every result stays the same.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from autograder.core.findings import Finding
from autograder.simulator.arguments import Buffer
from autograder.simulator.results import Run
from autograder.simulator.scheduler import Execution

RULE = "unused-garbage"
# A maximum or a minimum passes over the usual NaN. These are large numbers of either sign.
_OTHER_BYTES = (0x7B, 0xFB)
_MOST_SAVED_BYTES = 1 << 24  # a larger output is repeated from what the first run left in it


def finish(start: Callable[[], Execution]) -> Run:
    execution = start()
    written = [buffer for buffer, memory in execution.machine.memories.items() if memory.shadow]
    before = {b: b.data.copy() for b in written if b.data.size <= _MOST_SAVED_BYTES}
    run = execution.finish()
    doubtful = execution.machine.verdicts.suspicions_of("shared", "tensor")
    faults = [finding for finding in run.findings if finding.severity == "fault"]
    if not faults or any(finding not in doubtful for finding in faults):
        return run
    after = {buffer: buffer.data.copy() for buffer in written}

    def is_the_same(byte: int) -> bool:
        _restore(before)
        again = start()
        for machine in again.machine.stream.machines or [again.machine]:
            machine.garbage = byte
        same = again.finish().findings == run.findings
        return same and all(np.array_equal(buffer.data, data) for buffer, data in after.items())

    if all(map(is_the_same, _OTHER_BYTES)):
        run.findings = [finding for finding in run.findings if finding not in faults]
        run.notes = [*run.notes, *map(_as_note, faults)]
    _restore(after)
    return run


def _restore(contents: dict[Buffer, np.ndarray]) -> None:
    for buffer, data in contents.items():
        buffer.data[:] = data


def _as_note(finding: Finding) -> Finding:
    rows = finding.message.splitlines()[: 1 + len(finding.evidence)]
    message = "\n".join([*rows, "With these arguments, no result depends on what it finds there."])
    return replace(finding, message=message, severity="note", rule=RULE)
