"""The frame of the warp-specialised attention kernels: what the roles of one CTA share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TCGen05Bar, TMABar
from tvm.script import tirx as T

from autograder.kit.attention.plan import Plan
from autograder.kit.attention.tiles import TILE, allocate_tmem, free_tmem, tmem_tiles

# K and V blocks take turns in one ring. Sharing one staging tile leaves room for a fourth stage.
STAGES = 4
Columns = Mapping[str, Sequence[int]]  # scores, weights, output -> each tile's first TMEM column


@T.meta_class
class Cta:
    """Buffers and barriers. Unless it says otherwise, a barrier has a slot for each query tile."""

    def __init__(self, plan: Plan, columns: Columns, tensors: tuple[Any, ...], ids: Sequence[Any]):
        self.plan = plan
        self.Q, self.K, self.V, self.Out = tensors
        self.index, self.warpgroup, self.warp, lane = ids
        self.thread = self.warp * 32 + lane  # in its warpgroup, and so its row of a tile

        # Room for two tiles even if one is used: TVM cannot index an axis of 1 by a variable.
        self.pool = pool = T.SMEMPool()
        self.q = pool.alloc_tcgen05_mma_AB((2, TILE, TILE), plan.dtype)
        self.kv = pool.alloc_tcgen05_mma_AB((STAGES, TILE, TILE), plan.dtype)
        self.staging = pool.alloc_tcgen05_mma_AB((TILE, TILE), plan.dtype)
        self.mailbox = pool.alloc((plan.tiles, TILE), "float32")
        self.tmem_address = pool.alloc((1,), "uint32")

        def barrier(kind: Any, arrivals: int, slots: int = plan.tiles, free: bool = False) -> Any:
            # A `free` barrier guards a slot that starts empty, so its first wait passes.
            made = kind(pool, slots, phase_offset=int(free))
            made.init(arrivals)
            return made

        self.q_loaded = barrier(TMABar, 1)
        self.q_consumed = barrier(TCGen05Bar, 1, free=True)
        self.kv_loaded = barrier(TMABar, 1, slots=STAGES)
        self.kv_consumed = barrier(TCGen05Bar, 1, slots=STAGES, free=True)
        self.scored = barrier(TCGen05Bar, 1)
        self.posted = barrier(MBarrier, TILE)
        self.collected = barrier(MBarrier, TILE, free=True)
        self.corrected = barrier(MBarrier, TILE)
        self.mostly_weighted = barrier(MBarrier, TILE)
        self.weighted = barrier(MBarrier, TILE)
        self.accumulated = barrier(TCGen05Bar, 1)
        self.staged = barrier(MBarrier, TILE, slots=1)
        self.stored = barrier(MBarrier, 1, slots=1, free=True)
        pool.commit()

        self.scores = tmem_tiles(columns["scores"])
        self.weights = tmem_tiles(columns["weights"], plan.dtype)
        self.output = tmem_tiles(columns["output"])

        # Each thread has its own copy of these, and advances those that its role uses.
        self.ring = PipelineState(STAGES, phase=0)
        self.per_block = PipelineState(1, phase=0)
        self.per_letter = PipelineState(1, phase=0)
        self.per_tile = PipelineState(1, phase=0)
        self.per_task = PipelineState(1, phase=0)


class Task:
    """Where one task's queries and keys are."""

    def __init__(self, plan: Plan, number: Any) -> None:
        group, stretch = plan.locate(number)
        self.tokens = plan.tokens_per_tile()
        self.head = _once(group * plan.heads_per_tile())
        self.kv_head = _once(plan.kv_head(self.head))
        self.start = _once(stretch * plan.tiles * self.tokens)
        last_token = T.min(self.first_token(plan.tiles), plan.q_len) - 1
        self.blocks = _once(plan.blocks_to_visit(last_token))

    def first_token(self, tile: Any) -> Any:
        return self.start + tile * self.tokens


def _once(value: Any) -> Any:
    """Compute `value` here, not again at each use."""
    return value if isinstance(value, int) else T.Bind(value)


@T.inline
def play(role: Callable[..., None], cta: Cta, *parts: Any) -> None:
    """Run `role(cta, task, *parts)` on each of this CTA's tasks."""
    for turn in T.serial(cta.plan.turns(), unroll=False):
        number: T.let = cta.plan.task_of(cta.index, turn)
        if number < cta.plan.tasks():
            role(cta, Task(cta.plan, number), *parts)
            cta.per_task.advance()


def specialised(assign_roles: Callable[[Cta], None], plan: Plan, columns: Columns) -> Any:
    """A kernel with a warpgroup for each query tile and two more, which runs `assign_roles`."""
    queries, keys = (plan.heads, plan.q_len, TILE), (plan.kv_heads, plan.kv_len, TILE)
    dtype = plan.dtype

    @T.prim_func
    def attention(  # type: ignore[no-untyped-def]
        Q: T.Buffer(queries, dtype),  # type: ignore[valid-type]
        K: T.Buffer(keys, dtype),  # type: ignore[valid-type]
        V: T.Buffer(keys, dtype),  # type: ignore[valid-type]
        Out: T.Buffer(queries, dtype),  # type: ignore[valid-type]
    ):
        T.device_entry()
        T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})  # ptxas needs it for setmaxnreg
        index = T.cta_id([plan.ctas()])
        warpgroup = T.warpgroup_id([plan.tiles + 2])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        cta = Cta(plan, columns, (Q, K, V, Out), (index, warpgroup, warp, lane))
        is_last_warp = T.meta_var(warpgroup == plan.tiles + 1 and warp == 3)
        allocate_tmem(is_last_warp, cta.tmem_address)
        assign_roles(cta)
        free_tmem(is_last_warp, cta.tmem_address)

    return attention
