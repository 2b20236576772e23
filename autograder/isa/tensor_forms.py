"""The forms of tcgen05.mma and tcgen05.cp. One that the ISA does not have cannot be made."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from autograder.isa.forms import K_BITS, IllegalForm, Modifiers, UnmodelledForm, cta_group, sizes_in
from autograder.isa.types import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    F16,
    F32,
    S8,
    S32,
    TF32,
    U8,
    UE8M0,
    Format,
)

SUM_FORMATS = {0: F16, 1: F32, 2: S32}
_SMALL_FLOATS = {0: E4M3, 1: E5M2, 3: E2M3, 4: E3M2, 5: E2M1}


@dataclass(frozen=True)
class Kind:
    """A row of the ISA's tables 39 and 57."""

    operands: Mapping[int, Format]  # by their codes in the instruction descriptor
    bits: int  # that an operand takes in memory, with its padding
    sums: tuple[Format, ...] = (F32,)
    scales: tuple[tuple[Format, int], ...] = ()  # each with the elements that one scale covers


KINDS = {
    "kind::f16": Kind({0: F16, 1: BF16}, 16, (F16, F32)),
    "kind::tf32": Kind({2: TF32}, 32),
    "kind::f8f6f4": Kind(_SMALL_FLOATS, 8, (F16, F32)),
    "kind::i8": Kind({0: U8, 1: S8}, 8, (S32,)),
    "kind::mxf8f6f4": Kind(_SMALL_FLOATS, 8, scales=((UE8M0, 32),)),
    "kind::mxf4": Kind({1: E2M1}, 4, scales=((UE8M0, 32),)),
    "kind::mxf4nvf4": Kind({1: E2M1}, 4, scales=((UE8M0, 32), (UE8M0, 16), (E4M3, 16))),
}


@dataclass(frozen=True)
class Scales:
    """Block scaling (PTX ISA 9.7.16.10.7). An E4M3 scale has no sign."""

    form: Format
    block: int
    a_byte: int  # of its word in tensor memory, where a row's scales start
    b_byte: int


@dataclass(frozen=True)
class TensorMma:
    """A tcgen05.mma, from its instruction descriptor (PTX ISA 9.7.16.4.2 and 9.7.16.2.1)."""

    kind: Kind
    m: int
    n: int
    k: int
    ctas: int
    weight_stationary: bool
    a: Format
    b: Format
    d: Format
    a_mn_major: bool
    b_mn_major: bool
    negated: bool
    saturates: bool
    scales: Scales | None

    def __post_init__(self) -> None:
        if self.rows not in self._legal_rows() or self.n not in self._legal_columns():
            how = ".ws" if self.weight_stationary else f"cta_group::{self.ctas}"
            raise IllegalForm(f"There is no {self.m}x{self.n} MMA of {self.b.token} for {how}.")
        if self.kind.bits == 16 and (self.a is not self.b or (self.a, self.d) == (BF16, F16)):
            names = f"{self.a.token} by {self.b.token} into {self.d.token}"
            raise IllegalForm(f"There is no MMA of {names}.")
        for form, transposed in ((self.a, self.a_mn_major), (self.b, self.b_mn_major)):
            if transposed and form.bits < 8:
                raise IllegalForm(f"An operand in {form.token} must be K-major.")
        if self.negated and self.d is S32:
            raise IllegalForm("An integer MMA cannot negate an operand.")
        if self.scales:
            self._check_scales(self.scales)

    def _legal_rows(self) -> tuple[int, ...]:
        if self.weight_stationary:
            return 32, 64, 128
        return (128,) if self.scales and self.ctas == 1 else (64, 128)

    def _legal_columns(self) -> list[int]:
        if self.weight_stationary:
            return [64, 128, 256]
        coarse = self.d is S32 or self.b_mn_major and self.kind.bits == 8
        step = 8 * self.ctas * (1 + coarse)
        small = [8, 24] if self.d is S32 and self.ctas == 1 and not self.b_mn_major else []
        return [*small, *range(step, 257, step)]

    def _check_scales(self, scales: Scales) -> None:
        if (scales.form, scales.block) not in self.kind.scales:
            what = f"one {scales.form.token} scale for every {scales.block} elements"
            raise IllegalForm(f"This kind of MMA cannot take {what}.")
        count = self.k // scales.block
        step = {3: 1, 6: 2}.get(count, count)
        if scales.a_byte % step or scales.b_byte % step:
            raise IllegalForm(
                f"With {count} scales a row, the scale-factor IDs must be multiples of {step}, "
                f"not {scales.a_byte} and {scales.b_byte}."
            )

    @property
    def rows(self) -> int:
        """Of A and D, in each CTA."""
        return self.m // self.ctas

    @property
    def folds(self) -> int:
        """D's columns are cut in so many parts, which lie above each other in the 128 lanes."""
        return 128 // self.rows if self.weight_stationary or self.ctas == 2 else 1

    @property
    def row_bytes(self) -> int:
        return self.k * self.kind.bits // 8

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @staticmethod
    def decode(modifiers: Modifiers, bits: int) -> "TensorMma":
        scaling = modifiers.get("scale_vec") or modifiers.get("block_size") or ""
        ws = bool(modifiers.get("ws"))
        return _tensor_mma(bits, modifiers["kind"], cta_group(modifiers), ws, scaling)


@cache
def _tensor_mma(bits: int, name: str, ctas: int, ws: bool, scaling: str) -> TensorMma:
    def field(first: int, count: int = 1) -> int:
        return bits >> first & (1 << count) - 1

    kind = KINDS[name]
    if (
        field(2)
        or field(26 if kind.scales else 29)
        or kind.scales
        and field(31 if kind.bits == 8 else 3)
    ):
        raise UnmodelledForm("when it is sparse, or sets a bit that PTX ISA 9.1 reserves")
    a, b = kind.operands.get(field(7, 3)), kind.operands.get(field(10, 3))
    d = F32 if kind.scales else SUM_FORMATS.get(field(4, 2))
    if not a or not b or d not in kind.sums:
        raise IllegalForm(f"The instruction descriptor {bits:#x} names a type that {name} lacks.")
    k, scales = K_BITS // kind.bits, None
    if kind.scales:
        (size,) = sizes_in(scaling) or (32,)
        block = k // size if scaling.startswith("scale_vec") else size
        scales = Scales(UE8M0 if field(23) else E4M3, block, field(29, 2), field(4, 2))
        k = 96 if field(31) else k
    m, n = field(24, 5) << 4, field(17, 6) << 3
    flags = (bool(flag) for flag in (field(15), field(16), field(13) ^ field(14), field(3)))
    return TensorMma(kind, m, n, k, ctas, ws, a, b, d, *flags, scales)  # type: ignore[arg-type, call-arg]


def zeroed_columns(descriptor: int, form: TensorMma) -> list[bool]:
    """The columns of B that a `.ws` MMA takes as zero (PTX ISA 9.7.16.4.3)."""
    ones, zeros = ((descriptor >> first & 255) + 1 for first in (40, 48))
    mask = []
    for part in range(form.folds):
        start = (descriptor >> 8 * part & 255) + zeros * (descriptor >> 32 + part & 1)
        mask += [
            (start + column) % (zeros + ones) >= zeros for column in range(form.n // form.folds)
        ]
    return mask


@dataclass(frozen=True)
class TmemCopy:
    """A tcgen05.cp (PTX ISA 9.7.16.9.2)."""

    rows: int
    bits: int  # of each row
    multicast: str
    ctas: int
    packed_bits: int  # 4 or 6 if it widens elements to a byte each, and otherwise 0

    @property
    def bytes(self) -> int:
        return self.rows * self.bits // 8

    @staticmethod
    def decode(modifiers: Modifiers) -> "TmemCopy":
        rows, bits = sizes_in(modifiers["shape"])
        if rows == 4:
            raise UnmodelledForm("")
        packed = sizes_in(modifiers["src_fmt"] or "0")[0]
        return TmemCopy(rows, bits, modifiers["multicast"], cta_group(modifiers), packed)
