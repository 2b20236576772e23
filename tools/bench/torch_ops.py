"""`to_torch` on a card, from the result of `tools/record/torch_ops.py`."""

from typing import Any

from tools.bench import MEASURED, markdown_table

TITLE = "Calls through `to_torch`"
PAGE = MEASURED


def table(result: dict[str, Any]) -> str:
    times, errors = result["host_microseconds"], result["errors"]
    rows = [[name, f"{times[name]:.1f}", f"{max(errors[name].values()):.0e}"] for name in errors]
    return "\n\n".join(
        [
            f"Measured on an {result['card']} on {result['date']} with torch {result['torch']}, by "
            "`tools/record/torch_ops.py`. Host time is the median of 31 rounds of 200 calls, with "
            "other addresses in each call. In the same rounds, launching a Triton kernel with "
            f"three pointers took {times['Triton']:.1f} µs. The error is against torch in float64, "
            "as a share of the largest value, and is the worst of these ways to call: "
            f"{', '.join(errors['gemm'])}. `ticketed_sum` also allocates two workspace buffers.",
            markdown_table(("Kernel", "Host time, µs", "Error"), rows),
        ]
    )
