"""Global, shared and tensor memory: bytes, and the checks on every access to them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from autograder.core.findings import fault
from autograder.simulator import conflicts
from autograder.simulator.arguments import Buffer
from autograder.simulator.order import Event
from autograder.simulator.shadow import Shadow, TensorShadow, Touch

if TYPE_CHECKING:
    from autograder.simulator.machine import Cta, Machine

TMEM_LANES, TMEM_COLUMNS = 128, 512
TMEM_GROUP = 16  # no instruction touches fewer adjacent lanes
POISON_BYTE = 0xFF  # a NaN in every float format


class Memory:
    """`rows(width)` views the bytes as aligned pieces; accesses are given as indices into that."""

    space: str
    data: np.ndarray
    shadow: Shadow | None = None
    cell_bytes: int
    watched = False  # by a debugger, which wants every read noted even where there is no shadow

    def __init__(self) -> None:
        self._rows: dict[int, np.ndarray] = {}

    def rows(self, width: int) -> np.ndarray:
        if width not in self._rows:
            self._rows[width] = self.data[: self.data.size // width * width].reshape(-1, width)
        return self._rows[width]

    def name_at(self, offset: int) -> str:
        raise NotImplementedError

    def place(self, offset: int) -> str:
        raise NotImplementedError

    def _cells(self, rows: Any, width: int) -> tuple[Any, int]:
        if width >= self.cell_bytes:
            return rows, width // self.cell_bytes
        return rows * width // self.cell_bytes, 1

    def note_read(
        self, event: Event, rows: Any, width: int, lanes: Any = None, remember: bool = True
    ) -> None:
        if flows := event.warp.machine.flows:
            flows.read(self, event.instruction, *self._cells(rows, width))
        if not self.shadow:
            return
        touch = Touch(event, *self._cells(rows, width), lanes)
        cell = self.shadow.read(touch) if remember else self.shadow.after_writers(touch)
        while self.shadow.conflicts:
            conflicts.report(self, self.shadow.conflicts.pop(0), event, writes=False)
        if cell is not None:
            conflicts.report_unwritten(self, cell * self.cell_bytes, event)

    def note_write(
        self, event: Event, rows: Any, width: int, lanes: Any = None, same: Any = None
    ) -> None:
        if flows := event.warp.machine.flows:
            flows.wrote(self, event.instruction, *self._cells(rows, width))
        self._check_write(Touch(event, *self._cells(rows, width), lanes), same)

    def writers(self, rows: Any, width: int) -> list[Event]:
        return self.shadow.writers(*self._cells(rows, width)) if self.shadow else []

    def _check_write(self, touch: Touch, same: Any = None) -> None:
        if self.shadow:
            self.shadow.write(touch, same)
            while self.shadow.conflicts:
                conflicts.report(self, self.shadow.conflicts.pop(0), touch.event, writes=True)


class GlobalMemory(Memory):
    """One argument. Only those that the kernel can write need a shadow."""

    space = "global"

    def __init__(self, machine: "Machine", buffer: Buffer, written: bool) -> None:
        super().__init__()
        self.buffer, self.data = buffer, buffer.data
        self.cell_bytes = min(buffer.itemsize, max(machine.narrowest["global"], 1))
        if written and not self.data.flags.writeable:
            raise fault("bad-arguments", f"The kernel writes `{buffer.name}`, which is read-only.")
        if (written or not buffer.filled) and machine.checks:
            cells = self.data.size // self.cell_bytes
            self.shadow = Shadow(machine.history, cells, "global", buffer.filled)

    def name_at(self, offset: int) -> str:
        return self.buffer.name

    def place(self, offset: int) -> str:
        return f"`{self.buffer.name}` (global memory, element {offset // self.buffer.itemsize:,})"


class SharedMemory(Memory):
    space = "shared"

    def __init__(self, cta: "Cta", size: int) -> None:
        super().__init__()
        self.cta, machine = cta, cta.machine
        self.program, self.cell_bytes = machine.program, machine.narrowest["shared"]
        self.data = np.full(size, machine.garbage, np.uint8)
        if machine.checks:
            self.shadow = Shadow(machine.history, size // self.cell_bytes + 1, "shared")

    def reserve(self, event: Event | None, row: int, width: int) -> None:
        """Mark a piece as holding the mbarrier that `event` made, or with None as free again."""
        rows, span = self._cells(np.array([row]), width)
        if event:
            self._check_write(Touch(event, rows, span, None))
        elif self.shadow:
            self.shadow.forget(rows, span)

    def name_at(self, offset: int) -> str:
        region = self.program.region_at(offset)
        return region.name if region else ""

    def place(self, offset: int) -> str:
        region = self.program.region_at(offset)
        if region and region.name:
            return f"`{region.name}` (shared memory, byte {offset - region.start:,})"
        return f"shared memory at address {offset:,}"


class TensorMemory(Memory):
    """`words[column, lane]`. An access is a list of cells: 16 lanes of one column each."""

    space, cell_bytes = "tensor", 1

    def __init__(self, machine: "Machine") -> None:
        super().__init__()
        self.words = np.full((TMEM_COLUMNS, TMEM_LANES), machine.garbage * 0x01010101, np.uint32)
        if machine.checks:
            self.shadow = TensorShadow(
                machine.history, TMEM_COLUMNS * TMEM_LANES // TMEM_GROUP, "tensor"
            )

    def name_at(self, offset: int) -> str:
        return ""

    def column_at(self, offset: int) -> int:
        return offset // (TMEM_LANES // TMEM_GROUP)

    def place(self, offset: int) -> str:
        column, group = divmod(offset, TMEM_LANES // TMEM_GROUP)
        return f"tensor memory (lane {group * TMEM_GROUP}, column {column})"
