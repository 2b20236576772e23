"""Module 7's kernels that Hopper can run, from a result file of `tirx-course confirm`."""

from typing import Any

from tools.bench import MEASURED, markdown_table

TITLE = "Low precision, measured"
PAGE = MEASURED


def _row(name: str, job: dict[str, Any]) -> list[str]:
    ((rival, theirs),), shape = job["rivals"].items(), job["shape"]
    if "blocks" in shape:
        # A block is 64 bytes read and 33 written. Its copy is 64 of each.
        size, unit = f"{32 * shape['blocks']:,} values", "GB/s"
        work = [each * shape["blocks"] / 1e9 for each in (97, 128)]
    else:
        size, unit = " × ".join(str(shape[key]) for key in "MNK"), "TFLOP/s"
        work = [2 * shape["M"] * shape["N"] * shape["K"] / 1e12] * 2
    own, other = work[0] / job["seconds"], work[1] / theirs["seconds"]
    return [
        name + " (wrong results)" * ("error" in job),
        size,
        f"{job['seconds'] * 1e6:,.1f} ± {job['spread']:.1%}",
        f"{own:,.0f} {unit}",
        f"{rival}: {other:,.0f}",
        f"{own / other:.3f}",
    ]


def table(result: dict[str, Any]) -> str:
    rows = [_row(name, job) for name, job in result["jobs"].items()]
    return "\n\n".join(
        [
            f"Measured on an {result['card']['name']} on {result['date']} by `./run confirm "
            "precision --result docs/results/precision_card.json`: the exercises' own data, a "
            "cold L2, and the library in the same rounds ([method](cards.md)). Bandwidth counts "
            "bytes read and written. `rolled` is the reference with one block in its loop.",
            markdown_table(("Kernel", "Size", "Median, µs", "Rate", "Library", "Ratio"), rows),
        ]
    )
