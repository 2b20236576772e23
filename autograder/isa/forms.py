"""The forms of the matrix instructions. One that the ISA does not have cannot be made."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from autograder.isa.types import BF16, F16, FORMATS, TF32, Format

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
        if self.m not in (16, 64) or self.a not in (F16, BF16, TF32):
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
    (m, n, k), (a, b, c, d) = sizes_in(shape), (FORMATS[token] for token in tokens)
    return WarpMma(m, n, k, a, b, c, d)


@dataclass(frozen=True)
class TensorMma:
    """A tcgen05.mma, from its instruction descriptor (PTX ISA 9.7.16.4.2 and 9.7.16.2.1)."""

    m: int
    n: int
    ctas: int
    a: Format
    b: Format
    a_mn_major: bool
    b_mn_major: bool
    negated: bool

    def __post_init__(self) -> None:
        step = 16 if self.ctas == 2 or self.m == 128 else 8
        if self.m // self.ctas not in (64, 128) or self.n % step or not 0 < self.n <= 256:
            raise IllegalForm(f"There is no {self.m}x{self.n} MMA for cta_group::{self.ctas}.")

    @property
    def k(self) -> int:
        return K_BITS // self.a.bits

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @staticmethod
    def decode(modifiers: Modifiers, bits: int) -> "TensorMma":
        return _tensor_mma(bits, modifiers["kind"], cta_group(modifiers))


_OPERAND_FORMATS = {"kind::f16": {0: F16, 1: BF16}, "kind::tf32": {2: TF32}}


@cache
def _tensor_mma(bits: int, kind: str, ctas: int) -> TensorMma:
    formats = _OPERAND_FORMATS.get(kind, {})
    a, b = formats.get(bits >> 7 & 7), formats.get(bits >> 10 & 7)
    if not a or not b or bits >> 4 & 3 != 1 or bits & 4:
        raise UnmodelledForm("unless it is dense, in fp16, bf16 or tf32, and sums in fp32")
    m, n = (bits >> 24 & 31) << 4, (bits >> 17 & 63) << 3
    majors = bool(bits >> 15 & 1), bool(bits >> 16 & 1)
    return TensorMma(m, n, ctas, a, b, *majors, bool((bits >> 13 ^ bits >> 14) & 1))


@dataclass(frozen=True)
class TmemCopy:
    """A tcgen05.cp (PTX ISA 9.7.16.9.2)."""

    rows: int
    bits: int  # of each row
    multicast: str
    ctas: int

    @property
    def bytes(self) -> int:
        return self.rows * self.bits // 8

    @staticmethod
    def decode(modifiers: Modifiers) -> "TmemCopy":
        rows, bits = sizes_in(modifiers["shape"])
        if rows == 4 or modifiers["dst_fmt"]:
            raise UnmodelledForm("")
        return TmemCopy(rows, bits, modifiers["multicast"], cta_group(modifiers))
