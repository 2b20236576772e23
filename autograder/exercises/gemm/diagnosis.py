"""Work out from a wrong product which K blocks or which tile it was made of."""

from itertools import product

import torch

from autograder.exercises.spec import Shape, Tensors

BLOCK = 64
TILE = 128


def diagnose(tensors: Tensors, shape: Shape) -> str | None:
    A, B, D = (tensors[name].float() for name in "ABD")
    expected = A @ B.T
    places = list(product(range(-(-len(A) // TILE)), range(-(-len(B) // TILE))))
    wrong = [place for place in places if not alike(_tile(D, place), _tile(expected, place))]
    if not wrong:
        return None
    if wrong == places[1:] and all(_tile(D, place).isnan().all() for place in wrong):
        return (
            "Only the first tile was written. Every tile needs a CTA, or a turn in a loop, and the "
            "right `(m, n)`: TMA silently drops a store that lies outside `D`."
        )
    written = [place for place in wrong if _tile(D, place).isfinite().all()]
    if not written:
        return None
    m, n = place = written[0]
    got = _tile(D, place)
    for other in places:
        if alike(got, _tile(expected, other)):
            return (
                f"In tiles of 128 x 128, tile {place} holds the values that belong in tile "
                f"{other}. Check that the loads and the store use the same tile, and that the "
                "epilogue reads the columns that the MMAs wrote."
            )
    counts = _block_counts(got, A.split(TILE)[m], B.split(TILE)[n])
    cause = counts and _describe(counts)
    return f"In tile {place}, {cause}" if cause else None


def alike(got: torch.Tensor, expected: torch.Tensor) -> bool:
    """Equal but for rounding. This only picks an explanation, and decides no score."""
    return got.shape == expected.shape and bool((got - expected).norm() <= 0.01 * expected.norm())


def _tile(matrix: torch.Tensor, place: tuple[int, int]) -> torch.Tensor:
    return matrix.split(TILE)[place[0]].split(TILE, dim=1)[place[1]]


def _block_counts(got: torch.Tensor, A: torch.Tensor, B: torch.Tensor) -> list[int] | None:
    """How many times each K block's product went into `got`, if whole numbers explain it."""
    pairs = zip(A.split(BLOCK, dim=1), B.split(BLOCK, dim=1), strict=True)
    terms = torch.stack([(a @ b.T).ravel() for a, b in pairs])
    counts = torch.linalg.solve(terms @ terms.T, terms @ got.ravel()).round()
    return counts.int().tolist() if alike(got.ravel(), counts @ terms) else None


def _describe(counts: list[int]) -> str | None:
    blocks = len(counts)
    used = [k for k, count in enumerate(counts) if count]
    if blocks == 1 or not used:
        return None
    if used == [blocks - 1] and counts[-1] == 1:
        return (
            f"only the last K block of {blocks} was summed. Each MMA overwrote the one before: "
            "`accum` must be true for every block but the first."
        )
    if used == [0]:
        if counts[0] == 1:
            return f"only the first K block of {blocks} was summed. A loop over K is missing."
        return f"the first K block was summed {counts[0]} times. The loads do not move along K."
    dropped = [k for k, count in enumerate(counts) if not count]
    repeated = [k for k, count in enumerate(counts) if count > 1]
    events = [f"{_blocks(dropped)} dropped"] if dropped else []
    events += [f"{_blocks(repeated)} summed more than once"] if repeated else []
    if not events:
        return None
    return (
        f"{' and '.join(events)} (the blocks are 0 to {blocks - 1}). Check the loop's bounds, "
        "which block each load fetches, and for which blocks `accum` is false."
    )


def _blocks(numbers: list[int]) -> str:
    listed = ", ".join(map(str, numbers))
    return f"K block {listed} was" if len(numbers) == 1 else f"K blocks {listed} were"
