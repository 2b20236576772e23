"""The simulator beside NumSim, Synccheck and Racecheck, the TIRx makers' own tools."""

from typing import Any

from tools.bench import markdown_table

TITLE = "The simulator beside the makers' tools"
ROUNDING = 2**-7  # of the largest output: one step of a bfloat16
_GROUPS = {"reference": "Reference solutions", "style": "Other right kernels", "fault": "Faults"}
EXPLAINED = {
    "style threads: atomics": "Two warps store the same zero. Here that is no race.",
    "fault threads: all lanes store one word": "Lanes of one instruction store different values "
    "to one word. A card keeps an unspecified one, and Racecheck accepts that.",
    "fault threads: a misaligned vector": "They did not report the alignment, which PTX requires.",
    "fault blackwell: a load that nobody waits for": "They let a TMA load finish after its CTA has "
    "exited, when the shared memory may be another CTA's.",
    "fault cluster: a CTA can exit while its peer reads it": "They keep a CTA's shared memory "
    "after it exits. CUDA requires the owner to be still running.",
}


def agrees(row: dict[str, Any]) -> bool:
    if row["ours"] == "clean":
        return bool(row["theirs"] == "clean" and row["difference"] <= ROUNDING)
    return row["theirs"] not in ("clean", "refused")


def table(result: dict[str, Any]) -> str:
    rows = result["rows"]
    summary = []
    for word, title in _GROUPS.items():
        group = [row for name, row in rows.items() if name.startswith(word)]
        differences = [row["difference"] for row in group if "difference" in row]
        largest = f"{max(differences):.1e}" if differences else ""
        summary.append([title, len(group), sum(map(agrees, group)), largest])
    disputed = [
        [name, row["ours"], row["theirs"], EXPLAINED.get(name, "Not explained.")]
        for name, row in rows.items()
        if not agrees(row)
    ]
    return "\n\n".join(
        [
            "Made by `./run python -m tests.evidence.second_opinion` ([method](simulator.md)). A "
            "right kernel agrees if neither side has a finding and the outputs differ only by "
            "rounding, given here as a share of the largest. A fault agrees if both report one.",
            markdown_table(("Kernels", "Count", "Agree", "Largest difference"), summary),
            markdown_table(("Disagreement", "Here", "There", "Why"), disputed),
        ]
    )
