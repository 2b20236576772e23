"""A row is one kernel's name, with its real and its modelled time in microseconds."""

from itertools import combinations
from typing import Any

Row = dict[str, Any]
_DISTINCT = 1.15


def modelled_row(name: str, built: Any, gpu: str, microseconds: float) -> Row:
    """`built` is a kernel, or a kernel and its arguments."""
    from autograder import estimate

    kernel, arguments = built if isinstance(built, tuple) else (built, [])
    result = estimate(kernel, *arguments, gpu=gpu)
    if result.findings:
        raise RuntimeError(f"{name} cannot be modelled: {result}")
    modelled = round(result.seconds * 1e6, 2)
    return {"name": name, "real": round(microseconds, 2), "modelled": modelled}


def errors(rows: list[Row]) -> list[float]:
    return [abs(row["modelled"] / row["real"] - 1) for row in rows]


def misordered(rows: list[Row]) -> list[tuple[str, str]]:
    """The pairs that really differ by 15% and that the model puts the other way round."""
    pairs = combinations(sorted(rows, key=lambda row: row["real"]), 2)
    return [
        (quick["name"], slow["name"])
        for quick, slow in pairs
        if slow["real"] >= _DISTINCT * quick["real"] and slow["modelled"] <= quick["modelled"]
    ]
