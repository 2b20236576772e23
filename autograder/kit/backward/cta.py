"""The frame of every backward kernel: what the threads of one CTA share."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TCGen05Bar, TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.compiler.chaining import chain
from autograder.kit.attention.tiles import QUARTER, TILE, allocate_tmem, free_tmem, tmem_tile
from autograder.kit.backward.plan import Plan

GRADIENT_SCALE = 1 / math.sqrt(TILE)  # what dQ and dK owe to the scaling of the scores
Columns = Mapping[str, int]  # each TMEM tile's first column
# Enough where one warpgroup does one thing at a time
ONE_AT_A_TIME = {"scores": 0, "weights": 0, "dp": 0, "ds": 0, "dq": 0, "dv": 128, "dk": 256}


@T.meta_class
class Cta:
    """Buffers and barriers. Tiles of scores and of their gradients are (key, query)."""

    def __init__(self, plan: Plan, columns: Columns, tensors: Sequence[Any], ids: Sequence[Any]):
        self.plan, self.dtype = plan, plan.dtype
        self.Q, self.K, self.V, self.dO, self.Reference, self.Delta = tensors[:6]
        self.Sums, self.dK, self.dV = tensors[6:]
        index, self.warpgroup, self.warp, lane = ids
        self.thread = self.warp * 32 + lane  # in its warpgroup, and so its row of a tile
        self.kv_head, self.block = plan.locate(index)
        self.turns = plan.turns(self.block)

        self.pool = pool = T.SMEMPool()
        self.k = pool.alloc_tcgen05_mma_AB((TILE, TILE), plan.dtype)
        self.v = pool.alloc_tcgen05_mma_AB((TILE, TILE), plan.dtype)
        self.q = pool.alloc_tcgen05_mma_AB((2, TILE, TILE), plan.dtype)
        self.do = pool.alloc_tcgen05_mma_AB((TILE, TILE), plan.dtype)
        self.ds_shared = pool.alloc_tcgen05_mma_AB((TILE, TILE), plan.dtype)
        self.staging = pool.alloc_tcgen05_mma_AB((2, TILE, QUARTER), "float32")
        self.reference = pool.alloc((2, TILE), "float32", align=128)
        self.delta = pool.alloc((2, TILE), "float32", align=128)
        self.tmem_address = pool.alloc((1,), "uint32")

        def barrier(kind: Any, arrivals: int = 1, slots: int = 1, free: bool = False) -> Any:
            # A `free` barrier guards a slot that starts empty, so its first wait passes.
            made = kind(pool, slots, phase_offset=int(free))
            made.init(arrivals)
            return made

        self.kv_loaded = barrier(TMABar)
        self.q_loaded = barrier(TMABar, slots=2)
        self.q_consumed = barrier(TCGen05Bar, slots=2, free=True)
        self.do_loaded = barrier(TMABar)
        self.do_consumed = barrier(TCGen05Bar, free=True)
        self.scored = barrier(TCGen05Bar)
        self.weighted = barrier(MBarrier, 2 * TILE)
        self.dp_made = barrier(TCGen05Bar)
        self.ds_made = barrier(MBarrier, 2 * TILE)
        self.dq_made = barrier(TCGen05Bar)
        self.dq_drained = barrier(MBarrier, TILE, free=True)
        self.accumulated = barrier(TCGen05Bar)
        pool.commit()

        self.scores = tmem_tile(columns["scores"])
        self.weights = tmem_tile(columns["weights"], plan.dtype)
        self.dp = tmem_tile(columns["dp"])
        self.ds = tmem_tile(columns["ds"], plan.dtype)
        self.dq = tmem_tile(columns["dq"])
        self.dk = tmem_tile(columns["dk"])
        self.dv = tmem_tile(columns["dv"])
        self.per_product = PipelineState(1, phase=0)

    def visit(self, turn: Any) -> tuple[Any, Any]:
        """The head and the tile of queries of one of this CTA's turns."""
        return self.plan.visit(self.kv_head, self.block, turn)


def over_key_blocks(
    body: Callable[[Cta], None], plan: Plan, columns: Columns = ONE_AT_A_TIME, warpgroups: int = 1
) -> Any:
    """A kernel with a CTA for each block of keys, which sets up and runs `body`."""
    queries, keys = (plan.heads, plan.q_len, TILE), (plan.kv_heads, plan.kv_len, TILE)
    padded, dtype = (plan.heads, plan.tiles() * TILE), plan.dtype

    @T.prim_func
    def gradients(  # type: ignore[no-untyped-def]
        Q: T.Buffer(queries, dtype),  # type: ignore[valid-type]
        K: T.Buffer(keys, dtype),  # type: ignore[valid-type]
        V: T.Buffer(keys, dtype),  # type: ignore[valid-type]
        dO: T.Buffer(queries, dtype),  # type: ignore[valid-type]
        Reference: T.Buffer(padded, "float32"),  # type: ignore[valid-type]
        Delta: T.Buffer(padded, "float32"),  # type: ignore[valid-type]
        Sums: T.Buffer((*padded, TILE), "float32"),  # type: ignore[valid-type]
        dK: T.Buffer(keys, dtype),  # type: ignore[valid-type]
        dV: T.Buffer(keys, dtype),  # type: ignore[valid-type]
    ):
        T.device_entry()
        T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})  # ptxas needs it for setmaxnreg
        index = T.cta_id([plan.kv_heads * plan.blocks()])
        warpgroup = T.warpgroup_id([warpgroups])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        tensors = T.meta_var((Q, K, V, dO, Reference, Delta, Sums, dK, dV))
        cta = Cta(plan, columns, tensors, (index, warpgroup, warp, lane))
        is_last_warp = T.meta_var(warpgroup == warpgroups - 1 and warp == 3)
        allocate_tmem(is_last_warp, cta.tmem_address)
        body(cta)
        free_tmem(is_last_warp, cta.tmem_address)

    return gradients


def round_sums(plan: Plan) -> Any:
    """The last launch: dQ is `Sums`, scaled and rounded. A thread takes four values of 8 rows."""
    heads, q_len, dtype, rows = plan.heads, plan.q_len, plan.dtype, 8

    @T.prim_func
    def round_dq(  # type: ignore[no-untyped-def]
        Sums: T.Buffer((heads, plan.tiles() * TILE, TILE), "float32"),  # type: ignore[valid-type]
        dQ: T.Buffer((heads, q_len, TILE), dtype),  # type: ignore[valid-type]
    ):
        T.device_entry()
        part, head = T.cta_id([plan.tiles() * 2, heads])
        warp = T.warp_id([TILE // 2 // rows])
        lane = T.lane_id([32])
        first = T.meta_var(part * (TILE // 2) + warp * rows)
        own = T.meta_var(slice(4 * lane, 4 * lane + 4))
        exact, rounded = T.alloc_local((rows, 4), "float32"), T.alloc_local((rows, 4), dtype)
        for row in T.unroll(rows):
            Tx.copy(exact[row, :], Sums[head, first + row, own])
        Tx.mul(exact, exact, T.float32(GRADIENT_SCALE))
        Tx.cast(rounded, exact)
        for row in T.unroll(rows):
            if first + row < q_len:
                Tx.copy(dQ[head, first + row, own], rounded[row, :])

    return round_dq


def with_dq(kernel: Any, plan: Plan) -> Any:
    """Clear `Sums`, run `kernel`, and round the sums into dQ."""
    order = ["Q", "K", "V", "dO", "Reference", "Delta", "dQ", "dK", "dV"]
    return chain(kernel, round_sums(plan), zeroed=["Sums"], arguments=order)
