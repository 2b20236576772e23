"""What a kernel compiles to, and what each of its lines did."""

from typing import Any

from autograder.isolation import isolated
from autograder.simulator.results import Run, Usage
from autograder.timing.results import Estimate
from autograder.views.theme import Picture, notice, table, tag, themed

_STYLE = """
.tirx.tirx pre.listing {
  max-height: 420px; overflow: auto; white-space: pre; padding: 8px; background: var(--panel);
}
.tirx.tirx .lines :is(td, th):nth-child(n + 4) { text-align: right; }
"""


def generated_code(kernel: Any, arch: str = "sm_100a") -> Picture:
    """A kernel's CUDA and PTX, with its registers and shared memory. Without NVRTC, the CUDA."""
    from autograder.compiler.assembly import assemble, can_assemble, generate

    if can_assemble():
        built = isolated(lambda: assemble(kernel, arch), "Assembling the kernel")
        listings = {"CUDA": built.cuda, "PTX": built.ptx}
        summary = (
            f"Assembled for {arch}: {built.registers} registers a thread, {built.spill_bytes:,} "
            f"bytes spilled, {built.shared_bytes:,} bytes of shared memory."
        )
    else:
        listings = {"CUDA": isolated(lambda: generate(kernel, arch)[0], "Compiling the kernel")}
        summary = "Assembly was skipped, as this machine has no NVRTC, so there is no PTX."
    sections = [
        tag("details", tag("summary", name), tag("pre", text, class_="listing"))
        for name, text in listings.items()
    ]
    html = themed(tag("p", summary), sections, style=_STYLE)
    return Picture(html, "\n\n".join([summary, *listings.values()]))


def line_profile(result: Run | Estimate) -> Picture:
    """Totals over the grid for each memory, barrier and tensor instruction, by source line."""
    if result.findings or not result.usage:
        return notice(repr(result) if result.findings else "The kernel ran nothing to count.")
    headings = ("Line", "Source", "Instruction", "Warp runs", "Bytes", "Sectors", "Wavefronts")
    ordered = sorted(result.usage, key=lambda usage: usage.location.line if usage.location else 0)
    rows = [_row(usage) for usage in ordered]
    shown = [(line, tag("code", source), *rest) for line, source, *rest in rows]
    html = themed(tag("div", table(headings, shown), class_="lines"), style=_STYLE)
    return Picture(html, "\n".join(" | ".join(row) for row in [headings, *rows]))


def _row(usage: Usage) -> tuple[str, ...]:
    where = usage.location
    counts = [f"{n:,}" if n else "" for n in (usage.count, usage.bytes, usage.sectors)]
    wavefronts = f"{usage.wavefronts:,} (ideal {usage.ideal_wavefronts:,})"
    return (
        str(where.line) if where else "",
        where.text.strip() if where else "",
        f"{usage.instruction} {usage.buffer}".strip(),
        *counts,
        wavefronts if usage.wavefronts else "",
    )
