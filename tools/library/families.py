"""The kernel families of `tirx-kernels` that have published B200 times, built unmodified."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

from autograder.compiler.chaining import functions_of
from autograder.compiler.serialise import Kernel, dump, load
from tools.library.cardless import without_a_card

CACHE_VARIABLE = "TIRX_LIBRARY_CACHE"  # a folder that keeps built kernels between runs


@dataclass(frozen=True)
class Workload:
    family: str
    label: str
    microseconds: float


@cache
def published() -> dict[str, list[Workload]]:
    """Each family's workloads, the quickest first."""
    baseline = json.loads((files("tirx_kernels") / "bench_suite" / "baseline.json").read_bytes())
    found = defaultdict(list)
    for row in baseline["results"]:
        time = next(time for name, time in row["impls"].items() if name.startswith("tir"))
        found[row["kernel"]].append(Workload(row["kernel"], row["config"], time))
    return {name: sorted(found[name], key=lambda w: w.microseconds) for name in sorted(found)}


def module_of(family: str) -> ModuleType:
    with without_a_card():
        from tirx_kernels.registry import load_kernel

        return load_kernel(family, strict=True)  # type: ignore[no-any-return]


def configuration(family: str, label: str) -> dict[str, Any]:
    module = module_of(family)
    listed = [*getattr(module, "BENCH_CONFIGS", ()), *module.CONFIGS]
    chosen = next(each for each in listed if each.get("label") == label)
    return {key: value for key, value in chosen.items() if key != "label"}


def build(workload: Workload) -> list[Any]:
    """The workload's PrimFuncs. Each takes its own arguments, so they are no chain."""
    options = configuration(workload.family, workload.label)
    with without_a_card():
        return _flattened(module_of(workload.family).get_kernel(**options))


def _flattened(built: Any) -> list[Any]:
    if isinstance(built, list | tuple):
        return [function for part in built for function in _flattened(part)]
    if isinstance(parts := getattr(built, "functions", built), Mapping):
        return _flattened([*parts.values()])
    return functions_of(built)


def kernels(workload: Workload) -> list[Kernel]:
    """`build`, through the cache if there is one."""
    if CACHE_VARIABLE not in os.environ:
        return [Kernel(function) for function in build(workload)]
    path = Path(os.environ[CACHE_VARIABLE], workload.family, f"{workload.label}.json")
    if path.exists():
        return [load(text) for text in json.loads(path.read_bytes())]
    functions = build(workload)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([dump(function) for function in functions]), encoding="utf-8")
    return [Kernel(function) for function in functions]
