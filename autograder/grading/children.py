"""Forked children that are safe for torch, and capped in memory."""

import contextlib
import resource
import sys
from collections.abc import Callable

import psutil
import torch
from threadpoolctl import ThreadpoolController

from autograder.core.findings import fault
from autograder.core.isolation import Child, Result

# Far above what any honest answer needs, so that a busy machine gives the same grade.
BUILD_SECONDS = 120
RUN_SECONDS = 600
EXTRA_BYTES = 4 << 30

_pools = ThreadpoolController()


def start(work: Callable[[], Result], doing: str, capped: bool = True) -> Child[Result]:
    def confined() -> Result:
        # A thread pool does not survive a fork: OpenMP would wait for its lost threads for ever.
        torch.set_num_threads(1)
        _pools.limit(limits=1)
        if capped and sys.platform == "linux":
            cap = psutil.Process().memory_info().data + EXTRA_BYTES
            with contextlib.suppress(ValueError):  # already capped lower
                resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        try:
            return work()
        except MemoryError:
            raise fault("limit", f"{doing} needed over {EXTRA_BYTES >> 30} GB.") from None

    return Child(confined, doing)
