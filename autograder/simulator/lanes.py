"""Divergence: which of a warp's lanes are running, and how their registers come back together.

Inside a divergent branch or loop every lane is assigned. Lanes that sat out get their values back
when it ends, so a value that the running lanes agree on stays a scalar.
"""

from typing import Any

import numpy as np

Registers = tuple[Any, ...]


def _blend(mask: np.ndarray, chosen: Registers, others: Registers) -> Registers:
    return tuple(
        a if a is b or (type(a) is type(b) is int and a == b) else np.where(mask, a, b)
        for a, b in zip(chosen, others, strict=True)
    )


class Lanes:
    """`mask` is None while every lane runs."""

    mask: Any = None
    steps: int = 0
    noted: Registers = ()  # the values of the last `Note`

    def remark(self, choice: str, where: Any, lanes: Any) -> None:
        """In `lanes`, a result is one that the compiler chooses: see `compiler/choices.py`."""

    def _divide(self, condition: Any) -> bool | tuple[np.ndarray, np.ndarray]:
        if type(condition) is not np.ndarray:
            return bool(condition)
        taken = condition if self.mask is None else condition & self.mask
        if not np.count_nonzero(taken):
            return False
        rest = ~condition if self.mask is None else self.mask ^ taken
        return (taken, rest) if np.count_nonzero(rest) else True

    def fork(self, condition: Any, registers: Registers) -> "bool | Fork":
        sides = self._divide(condition)
        return sides if isinstance(sides, bool) else Fork(self, *sides, registers)

    def go_round(self, stragglers: "Stragglers", condition: Any, registers: Registers) -> bool:
        """Whether any lane runs the loop again. Those that leave have their registers kept."""
        sides = self._divide(condition)
        if isinstance(sides, bool):
            return sides
        if not stragglers:
            stragglers += [self.mask, registers]
        self.mask, leaving = sides
        stragglers[1] = _blend(leaving, registers, stragglers[1])
        return True

    def regroup(self, stragglers: "Stragglers", registers: Registers) -> Registers:
        last, self.mask = self.mask, stragglers[0]
        return _blend(last, registers, stragglers[1])


Stragglers = list[Any]  # empty, or the mask before the loop and the registers of lanes that left


class Fork:
    __slots__ = ("lanes", "outer", "rest", "saved", "taken")

    def __init__(self, lanes: Lanes, taken: np.ndarray, rest: np.ndarray, saved: Registers) -> None:
        self.lanes, self.outer, self.taken, self.rest = lanes, lanes.mask, taken, rest
        self.saved = saved
        lanes.mask = taken

    def switch(self, registers: Registers) -> Registers:
        self.lanes.mask = self.rest
        before, self.saved = self.saved, registers
        return before

    def join(self, registers: Registers) -> Registers:
        self.lanes.mask = self.outer
        return _blend(self.taken, self.saved, registers)
