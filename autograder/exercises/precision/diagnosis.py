"""Work out from a wrong block-scaled product which scales it was made with."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from autograder.exercises.gemm.diagnosis import alike
from autograder.exercises.precision import formats
from autograder.exercises.precision.operands import block_of, parts
from autograder.exercises.spec import Shape, Tensors

_LAYOUT = "The scale layout is wrong"
Slip = Callable[[Tensor], Tensor]


def _columns(source: Callable[[Tensor], Tensor]) -> Slip:
    return lambda scales: scales[:, source(torch.arange(scales.shape[1]))]


def _rows(source: Callable[[Tensor], Tensor]) -> Slip:
    return lambda scales: scales[source(torch.arange(len(scales))) % len(scales)]


def _slips(per_stage: int) -> dict[str, Slip]:
    """What happened to an operand's scales, by the words for it."""
    return {
        "every MMA read byte 0 of each cell. The byte is chosen in the instruction descriptor": (
            _columns(lambda j: j - j % 4)
        ),
        "every MMA of a stage read its first scale tile. Each step has columns of its own": (
            _columns(lambda j: j - j % per_stage + j % 4)
        ),
        "every MMA of a stage read its last scale tile. Each step has columns of its own": (
            _columns(lambda j: j - j % per_stage + j % 4 + per_stage - 4)
        ),
        "every block of K was given the scales of the first": _columns(lambda j: j % per_stage),
        "rows 128 to 255 of a tile were given the scales of rows 0 to 127": (
            _rows(lambda r: r & ~128)
        ),
        "rows 0 to 127 of a tile were given the scales of rows 128 to 255": (
            _rows(lambda r: r | 128)
        ),
        "the two groups of 128 rows have each other's scales": _rows(lambda r: r ^ 128),
    }


def _explanations(a: Tensor, b: Tensor, per_stage: int) -> Iterator[tuple[str, Tensor, Tensor]]:
    for words, slip in _slips(per_stage).items():
        yield f"for `A`, {words}", slip(a), b
        yield f"for `B`, {words}", a, slip(b)
        yield f"for both operands, {words}", slip(a), slip(b)
    if a.shape == b.shape:
        yield "`A` was given the scales of `B`, and `B` those of `A`", b, a


def _only_these_scales_differ(got: Tensor, codes: Tensor, other: Tensor, block: int) -> bool:
    """Whether some scales for this one row of `codes` would give its results."""
    terms = (other * codes).unflatten(1, (-1, block)).sum(2)
    if 2 * terms.shape[1] > len(got) or not got.any():
        return False  # too few results to tell
    terms = terms / terms.norm(dim=0).clamp(min=1e-300)
    return alike(got, terms @ torch.linalg.lstsq(terms, got, driver="gelsd").solution)


def diagnose(given: Tensors, shape: Shape) -> str | None:
    (A, a), (B, b), block = parts(given, "A"), parts(given, "B"), block_of(given)
    A, B, got = formats.values_of(A), formats.values_of(B), given["D"].double()
    if "G" in given:
        got = got / given["G"].double().prod()
    if not got.isfinite().all():
        return None
    left, right = formats.scaled(A, a), formats.scaled(B, b)
    expected, stage = left @ right.T, 256 if block == 16 else 128
    if alike(got, expected):
        return None
    if alike(got, expected * ((got * expected).sum() / expected.square().sum())):
        return "The block scales are right. Multiply the sums by both tensor scales in `G`, once."
    for words, slipped_a, slipped_b in _explanations(a, b, stage // block):
        if alike(got, formats.scaled(A, slipped_a) @ formats.scaled(B, slipped_b).T):
            return f"{_LAYOUT}: {words}."
    for width, what in ((stage // 4, "MMA"), (stage, "block of K")):
        if alike(got, left[:, -width:] @ right[:, -width:].T):
            return f"Only the last {what} is in the sums. Only a tile's first MMA may overwrite."
    row, column = divmod(int((got - expected).abs().argmax()), len(B))
    for name, at, results, codes, other in (
        ("A", row, got[row], A[row], right),
        ("B", column, got[:, column], B[column], left),
    ):
        if _only_these_scales_differ(results, codes, other, block):
            return (
                f"{_LAYOUT}: the codes are right, but row {at} of `{name}` was multiplied by other "
                f"scales than its own. Follow one byte of `SF{name}` through each memory."
            )
    return None
