"""Module 8's decode kernels on a card, from a result file of `tirx-course confirm`."""

from typing import Any

from tools.bench import MEASURED, markdown_table

TITLE = "Decode attention, measured"
PAGE = MEASURED
_EXERCISES = "serving.decode serving.paged serving.dependent serving.prologue"
_BYTES_A_KEY = 8 * 128 * 2 * 2


def _time(job: dict[str, Any]) -> str:
    return f"{job['seconds'] * 1e6:,.1f}" + " (wrong results)" * ("error" in job)


def _time_and_spread(job: dict[str, Any]) -> str:
    return f"{_time(job)} ± {job['spread']:.1%}"


def _rate(keys: int, job: dict[str, Any]) -> str:
    return f"{keys * _BYTES_A_KEY / job['seconds'] / 1e12:.2f} TB/s"


def _row(jobs: dict[str, Any], size: str) -> list[str]:
    own, paged, early = (jobs[f"serving.{n}-{size}"] for n in ("decode", "paged", "dependent"))
    requests, keys = own["shape"]["_requests"], own["shape"]["_keys"]
    name, best = min(own["rivals"].items(), key=lambda pair: pair[1]["seconds"])
    return [
        f"{requests} × {keys:,}",
        _time_and_spread(own),
        _rate(requests * keys, own),
        f"{name.split()[1]}: {_time(best)}",
        f"{best['seconds'] / own['seconds']:.3f}",
        f"{_time(paged)} ({paged['seconds'] / own['seconds'] - 1:+.1%})",
        _time(early),
    ]


def table(result: dict[str, Any]) -> str:
    jobs = result["jobs"]
    sizes = [name.partition("-")[2] for name in jobs if name.startswith("serving.decode-")]
    headings = ("Requests × keys", "Median, µs", "Rate", "Better SDPA", "Ratio", "Paged")
    ragged = jobs["serving.paged-ragged"]
    lengths = ragged["shape"]["_lengths"]
    ways = ("-ordinary", "-waits-first", "")
    steps = [_time_and_spread(jobs[f"serving.prologue{way}"]) for way in ways]
    return "\n\n".join(
        [
            f"Measured on an {result['card']['name']} on {result['date']} by `./run confirm "
            f"{_EXERCISES} --result docs/results/decode_card.json`: 32 heads, 8 KV heads, float16, "
            "a cold L2, and SDPA's cuDNN and flash back ends in the same rounds "
            "([method](cards.md)). Times include the merge.",
            markdown_table((*headings, "Dependent merge"), [_row(jobs, size) for size in sizes]),
            f"{len(lengths)} paged requests of {min(lengths)} to {max(lengths):,} keys take "
            f"{_time(ragged)} µs, which is {_rate(sum(lengths), ragged)}. Rotation, attention and "
            f"merge at 4 × 4,096 take, in µs, {steps[0]} as ordinary launches, {steps[1]} as "
            f"dependent ones that wait first, and {steps[2]} with the rings filled first.",
        ]
    )
