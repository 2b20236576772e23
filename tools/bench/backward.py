"""The attention backward reference beside the makers' own, under the same time model."""

from functools import partial
from typing import Any

from autograder.core.isolation import isolated
from tools.bench import markdown_table

TITLE = "Attention backward beside `tirx-kernels`, modelled"
FAMILY, HEADS = "flash_attention_backward_sm100", 16
WORKLOADS = ((8192, False), (8192, True), (2048, True))  # tokens, causal


def _library(tokens: int, causal: bool) -> list[float]:
    import torch

    from autograder import estimate
    from tools.library.cardless import without_a_card
    from tools.library.families import module_of

    launches: list[Any] = []
    with without_a_card(lambda *launch: launches.append(launch)):
        names = ("Q", "K", "V", "O", "dO", "dQ", "dK", "dV")
        data: dict[str, Any] = {n: torch.zeros(1, tokens, HEADS, 128).half() for n in names}
        data |= {"LSE": torch.zeros(1, HEADS, tokens), "causal": causal}
        module_of(FAMILY).setup(data, 1, HEADS, tokens, 128)
    return [estimate(kernel, *arguments, gpu="B200").seconds for kernel, arguments in launches]


def _reference(tokens: int, causal: bool) -> list[float]:
    from autograder import estimate
    from autograder.compiler.chaining import ARGUMENTS, WORKSPACE, functions_of
    from tools.timing.published import reference_kernel

    shape = {"heads": HEADS, "kv_heads": HEADS, "q_len": tokens, "kv_len": tokens}
    whole = reference_kernel(
        "backward.causal_grouped", shape | {"dtype": "float16", "causal": causal}
    )
    # Out of their chain, so that each starts with a cold L2, as the library's do
    alone = (each.without_attr(ARGUMENTS).without_attr(WORKSPACE) for each in functions_of(whole))
    return [estimate(launch, gpu="B200").seconds for launch in alone]


def side_by_side(tokens: int, causal: bool) -> dict[str, Any]:
    from tools.library.families import published

    label = f"b1_s{tokens}_h{HEADS}_{'causal' if causal else 'noncausal'}"
    times = {workload.label: workload.microseconds / 1e6 for workload in published()[FAMILY]}
    return {
        "tokens": tokens,
        "causal": causal,
        "reference": _reference(tokens, causal),
        "library": _library(tokens, causal),
        "published": times.get(label),
    }


def run() -> dict[str, Any]:
    return {
        "rows": [
            isolated(partial(side_by_side, *each), "The backward pass", 900) for each in WORKLOADS
        ]
    }


def _launches(seconds: list[float]) -> str:
    return f"{sum(seconds) * 1e6:,.0f} ({' + '.join(f'{each * 1e6:,.0f}' for each in seconds)})"


def table(result: dict[str, Any]) -> str:
    rows = [
        [
            f"{row['tokens']:,}{', causal' * row['causal']}",
            _launches(row["reference"]),
            _launches(row["library"]),
            f"{sum(row['reference']) / sum(row['library']):.2f}",
            f"{row['published'] * 1e6:,.0f}" if row["published"] else "",
        ]
        for row in result["rows"]
    ]
    headings = ("Tokens", "Reference, µs", "Library, µs", "Times as long", "Library, published µs")
    return "\n\n".join(
        [
            f"`backward.causal_grouped` and that package's `{FAMILY}`, with {HEADS} heads in fp16. "
            "Each has three launches: preprocessing, the gradients, and rounding dQ. Each launch "
            "is modelled alone on a B200. The last column is the makers' measurement on a B200.",
            markdown_table(headings, rows),
        ]
    )
