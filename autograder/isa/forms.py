"""The forms of mma.sync and wgmma. One that the ISA does not have cannot be made."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from autograder.isa.types import F64, FORMATS, Format

K_BITS = 256  # every dense wgmma and tcgen05.mma takes this much of K from each row
Modifiers = Mapping[str, Any]


class IllegalForm(ValueError):
    """The ISA has no such form. The message is a sentence."""


class UnmodelledForm(ValueError):
    """The ISA has it, and we do not. The message follows the instruction's name."""


def sizes_in(shape: str) -> tuple[int, ...]:
    """(16, 8, 32) for m16n8k32."""
    return tuple(map(int, re.findall(r"\d+", shape)))


def cta_group(modifiers: Modifiers) -> int:
    return 2 if modifiers.get("cta_group") == "cta_group::2" else 1


@dataclass(frozen=True)
class WarpMma:
    """An mma.sync (PTX ISA 9.7.14.1) or a wgmma (9.7.15.2). A warp works out 16 rows."""

    m: int
    n: int
    k: int
    a: Format
    b: Format
    c: Format
    d: Format

    def __post_init__(self) -> None:
        if self.m not in (16, 64) or self.a is F64:
            raise UnmodelledForm("")
        if self.n % 8 or not 8 <= self.n <= (256 if self.m == 64 else 8):
            raise IllegalForm(f"There is no {self.m}x{self.n} MMA.")

    @property
    def warp_flops(self) -> int:
        return 2 * 16 * self.n * self.k

    @staticmethod
    def decode(modifiers: Modifiers) -> "WarpMma":
        d = modifiers["dtype"]
        c = modifiers.get("ctype", d)
        return _warp_mma(modifiers["shape"], modifiers["atype"], modifiers["btype"], c, d)


@cache
def _warp_mma(shape: str, *tokens: str) -> WarpMma:
    if not FORMATS.keys() >= set(tokens):
        raise UnmodelledForm("")
    (m, n, k), (a, b, c, d) = sizes_in(shape), (FORMATS[token] for token in tokens)
    return WarpMma(m, n, k, a, b, c, d)
