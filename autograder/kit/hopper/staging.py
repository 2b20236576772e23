"""The way out: from a warp's packed registers, through shared memory, to a TMA store."""

from typing import Any

from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.kit.hopper.instructions import fence_for_engines, four, swizzled

WARPS = 8
_stmatrix = T.ptx["stmatrix.sync.aligned.m8n8.x4.shared.b16"]
_commit_stores = T.ptx["cp.async.bulk.commit_group"]
_wait_until_read = T.ptx["cp.async.bulk.wait_group.read"]


@T.meta_class
class Staging:
    """Each consumer warp has `depth` buffers of 16 x 64 to itself, so no warp waits for another."""

    def __init__(self, pool: Any, dtype: str, warp: Any, lane: Any, depth: int = 2) -> None:
        self.staging = swizzled(pool, (WARPS * depth, 16, 64), dtype)
        self.warp, self.lane, self.depth = warp, lane, depth

    @T.inline
    def send(self, box: Any, packed: Any, part: Any) -> None:
        """Start storing the `part`-th 64 columns of `packed` to `box`. Send parts in order."""
        slot: T.let = self.warp * self.depth + part % self.depth
        if self.lane == 0:
            _wait_until_read(self.depth - 1)
        T.cuda.warp_sync()
        for step in T.unroll(4):
            row = T.meta_var([slot, self.lane % 16, 16 * step + self.lane // 16 * 8])
            _stmatrix(self.staging.ptr_to(row), *four(packed, 4 * part + step))
        fence_for_engines()
        T.cuda.warp_sync()
        if self.lane == 0:
            Tx.copy_async(box, self.staging[slot, :, :], dispatch="tma_auto")
            _commit_stores()

    @T.inline
    def drain(self) -> None:
        """Shared memory must outlive the stores that read it."""
        if self.lane == 0:
            _wait_until_read(0)
