"""Models the B200 workloads of `tirx-kernels`: python -m tools.timing.library RESULT [FAMILY ...]

A workload that RESULT has already is left alone, so an interrupted run can be resumed.
"""

import json
import resource
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from autograder.compiler.assembly import assemble
from autograder.compiler.lowering import lower
from autograder.compiler.quick_parser import speed_up_parser
from autograder.core.findings import KernelError
from autograder.core.isolation import Child
from autograder.timing import warm_up
from autograder.timing.card import Card, load_card
from autograder.timing.sequence import model_kernel
from tools.library import cardless, deep_gemm
from tools.library.families import Workload, configuration, module_of
from tools.timing.halves import is_predicted, workloads
from tools.timing.rows import Row

SECONDS = 240  # for one workload
MEMORY = 10 << 30
# Fitted to the half that may be learned from
PROFILED_LAUNCH_CYCLES = 1200.0  # the part of a launch that a profiler counts as the kernel's
STALE_SHARE = 0.6


def under_their_timer(card: Card) -> Card:
    """It adds up the kernels' times in a profiler, after a fill that leaves L2 dirty."""
    starts = ("launch_cycles", "next_launch_cycles", "dependent_launch_cycles")
    changed = dict.fromkeys(starts, PROFILED_LAUNCH_CYCLES)
    changed |= {"l2_dirty_bytes": 0.0, "l2_stale_share": STALE_SHARE}
    return card._replace(figures=card.figures._replace(**changed))


def timed_launches(workload: Workload) -> list[tuple[Any, list[Any]]]:
    """What the makers' timer runs. Their host code may launch the same before it, as a check."""
    launches: list[tuple[Any, list[Any]]] = []
    checked: dict[int, tuple[Any, list[Any]]] = {}

    def note(kernel: Any, arguments: list[Any]) -> None:
        if cardless.timing.is_set():
            launches.append((kernel, arguments))
        else:
            checked[id(kernel)] = kernel, arguments

    options = configuration(workload.family, workload.label)
    try:
        with cardless.without_a_card(note):
            torch.manual_seed(0)
            module_of(workload.family).run_bench(**options)
    except (ImportError, AssertionError):  # the check has no rival here, and no results
        if not launches and not checked:
            raise
        return launches or list(checked.values())
    except Exception:
        if not launches:  # what follows the timer may need a card
            raise
    return launches


def modelled_seconds(workload: Workload) -> float:
    card, total = under_their_timer(load_card("B200")), 0.0
    for kernel, arguments in timed_launches(workload):
        program, resources = lower(kernel, cardless.ARCH), None
        # Assembling takes longest, and is only needed to tell how many CTAs share an SM.
        if program.later or 2 * program.shared_bytes < card.facts.sm_shared_bytes:
            with suppress(KernelError):
                resources = assemble(kernel, cardless.ARCH)
        total += model_kernel(program, arguments, card, resources).seconds
    return total


def row_of(workload: Workload) -> Row:
    def outcome() -> Row:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        try:
            return {"modelled": round(modelled_seconds(workload) * 1e6, 2)}
        except Exception as error:  # such as a package that only their machine has
            return {"error": f"{type(error).__name__}: {error}".partition("\n")[0][:160]}

    row = {"family": workload.family, "real": round(workload.microseconds, 2)}
    row["predicted"] = is_predicted(workload.family)
    try:
        with Child(outcome, "Modelling") as child:
            return row | child.result(SECONDS)  # type: ignore[no-any-return]
    except KernelError as error:
        return row | {"error": str(error).partition("\n")[0]}


def run(result: Path, families: list[str]) -> None:
    speed_up_parser()
    warm_up()
    deep_gemm.install()
    rows = json.loads(result.read_bytes()) if result.exists() else {}
    every = workloads(predicted=True) + workloads(predicted=False)
    for workload in [w for name in families for w in every if w.family == name] or every:
        if (name := f"{workload.family}/{workload.label}") not in rows:
            module_of(workload.family)
            rows[name] = row_of(workload)
            result.write_text(json.dumps(rows, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    run(Path(sys.argv[1]), sys.argv[2:])
