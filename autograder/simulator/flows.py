"""Which instruction read what another had written, noted while a kernel runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa.record import Space

_CELLS = 1 << 18  # enough for shared memory in bytes

current: "ContextVar[Flows | None]" = ContextVar("flows", default=None)


class Flows:
    """An access is given as `rows` of `span` adjacent cells of a memory."""

    def __init__(self) -> None:
        self.arguments_read: dict[Instruction, set[str]] = defaultdict(set)
        self.arguments_written: dict[Instruction, set[str]] = defaultdict(set)
        self.executions: Counter[tuple[Instruction, str]] = Counter()  # with its family
        self._numbers: dict[Instruction, int] = {}  # of those that write, from 1
        self._last_writers: WeakKeyDictionary[Any, np.ndarray] = WeakKeyDictionary()
        self._read_from: dict[Instruction, set[int]] = defaultdict(set)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take note of every run that starts within."""
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def ran(self, op: Instruction, family: str, buffer: str) -> None:
        self.executions[op, family] += 1
        if op.record.reads is Space.GLOBAL and buffer:  # TMA notes no read of a read-only input
            self.arguments_read[op].add(buffer)

    def read(self, memory: Any, op: Instruction, rows: Any, span: int) -> None:
        if memory.space == "global":
            self.arguments_read[op].add(memory.name_at(0))
            return
        writers = self._writers(memory, span)[rows].ravel()
        if writers.size:
            changes = writers[1:][writers[1:] != writers[:-1]]
            self._read_from[op].update(changes.tolist(), (int(writers[0]),))

    def wrote(self, memory: Any, op: Instruction, rows: Any, span: int) -> None:
        if memory.space == "global":
            self.arguments_written[op].add(memory.name_at(0))
        else:
            self._writers(memory, span)[rows] = self._numbers.setdefault(op, len(self._numbers) + 1)

    def through_memory(self) -> Iterator[tuple[Instruction, Instruction]]:
        """Each writer of shared or tensor memory, with each instruction that read what it left."""
        writers = list(self._numbers)
        for reader, numbers in self._read_from.items():
            yield from ((writers[number - 1], reader) for number in numbers if number)

    def _writers(self, memory: Any, span: int) -> np.ndarray:
        if memory not in self._last_writers:
            self._last_writers[memory] = np.zeros(_CELLS, np.int32)
        return self._last_writers[memory].reshape(-1, span)
