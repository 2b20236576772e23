"""The frame of Hopper's attention kernels: a producer, and two consumers of 64 queries each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.kit.hopper.instructions import lower_registers, pack, raise_registers, swizzled
from autograder.kit.hopper.staging import WARPS, Staging

TILE = 128  # queries in a tile, keys in a block, and the head dimension
PANEL_BYTES = TILE * 64 * 2
SCALE = math.log2(math.e) / math.sqrt(TILE)  # turns q . k into a base-2 exponent
ALL_LANES = 0xFFFFFFFF


@dataclass(frozen=True)
class Plan:
    """Deals out tasks, each one tile of one head's queries, to a persistent CTA on each SM.

    Causal tiles differ in length, so a CTA takes them in pairs of a long and a short one.
    """

    heads: int
    kv_heads: int
    tokens: int
    causal: bool
    dtype: str
    sms: int
    kv_head: Callable[[Any], Any] = lambda head: head

    @property
    def tiles(self) -> int:
        return -(-self.tokens // TILE)

    @property
    def together(self) -> int:
        return 2 if self.causal else 1

    @property
    def ctas(self) -> int:
        return min(self.sms, -(-self.heads * self.tiles // self.together))

    @property
    def turns(self) -> int:
        return -(-self.heads * self.tiles // (self.together * self.ctas)) * self.together

    def task(self, cta: Any, turn: Any) -> Any:
        return (cta + turn // self.together * self.ctas) * self.together + turn % self.together

    def tile(self, task: Any) -> Any:
        place = task % self.tiles
        if not self.causal:
            return place
        return T.Select(place % 2 == 0, self.tiles - 1 - place // 2, place // 2)


@T.meta_class
class Ring:
    """Tiles on their way from the producer to the consumers. Each thread keeps its own place."""

    def __init__(self, pool: Any, stages: int, dtype: str) -> None:
        self.tiles = swizzled(pool, (stages, TILE, TILE), dtype)
        self.loaded = TMABar(pool, stages)
        self.consumed = MBarrier(pool, stages, phase_offset=1)  # stages start free
        self.loaded.init(1)
        self.consumed.init(WARPS)
        self.place = PipelineState(stages, phase=0)
        self.stage = self.place.stage if stages > 1 else 0

    @T.inline
    def fill(self, tensor: Any, head: Any, tile: Any) -> None:
        stage = T.meta_var(self.stage)
        box = T.meta_var(tensor[head, TILE * tile : TILE * tile + TILE, :])
        self.consumed.wait(stage, self.place.phase)
        self.loaded.arrive(stage, 2 * PANEL_BYTES)
        barrier = T.meta_var(self.loaded.ptr_to([stage]))
        Tx.copy_async(self.tiles[stage, :, :], box, dispatch="tma_auto", mbar=barrier)
        self.place.advance()

    def wait(self) -> None:
        """Block until the current tile has arrived."""
        self.loaded.wait(self.stage, self.place.phase)

    def pointer(self, row: Any = 0) -> Any:
        return self.tiles.ptr_to([self.stage, row, 0])

    @T.inline
    def release(self) -> None:
        """This warp has finished with the current tile. Move to the next."""
        self.consumed.arrive(self.stage, pred=T.cuda.elect_sync())
        self.place.advance()


@T.meta_class
class Cta:
    def __init__(self, plan: Plan, tensors: Sequence[Any], ids: Sequence[Any]) -> None:
        self.plan, self.dtype = plan, plan.dtype
        self.Q, self.K, self.V, self.Out = tensors
        self.index, self.warpgroup, self.warp, self.lane = ids

        self.pool = T.SMEMPool()
        self.queries = Ring(self.pool, 1, plan.dtype)
        self.keys = Ring(self.pool, 2, plan.dtype)
        self.values = Ring(self.pool, 2, plan.dtype)
        self.staging = Staging(self.pool, plan.dtype, 4 * self.warpgroup + self.warp, self.lane)
        self.pool.commit()

        # A consumer thread's share of two rows, 8 apart
        self.scores = T.alloc_local((TILE // 2,), "float32")
        self.weights = T.alloc_local((TILE // 4,), "uint32")
        self.output = T.alloc_local((TILE // 2,), "float32")
        self.reference = T.alloc_local((2,), "float32")  # subtracted from every exponent
        self.total = T.alloc_local((2,), "float32")  # of this thread's own columns
        self.factor = T.alloc_local((2,), "float32")  # what this block multiplies older sums by


class Task:
    def __init__(self, cta: Cta, number: Any) -> None:
        plan = cta.plan
        self.head = T.Bind(number // plan.tiles)
        self.tile = T.Bind(plan.tile(number))
        self.blocks = self.tile + 1 if plan.causal else plan.tiles
        self.first_token = TILE * self.tile + 64 * cta.warpgroup + 16 * cta.warp  # of this warp


@T.inline
def each_task(cta: Cta, role: Callable[[Cta, Task], None]) -> None:
    for turn in T.serial(cta.plan.turns, unroll=False):
        number: T.let = cta.plan.task(cta.index, turn)
        if number < cta.plan.heads * cta.plan.tiles:
            role(cta, Task(cta, number))


@T.inline
def produce(cta: Cta, task: Task) -> None:
    """K runs a block ahead of V, as the consumers need them."""
    kv_head: T.let = cta.plan.kv_head(task.head)
    cta.keys.fill(cta.K, kv_head, 0)
    cta.queries.fill(cta.Q, task.head, task.tile)
    for block in T.serial(task.blocks, unroll=False):
        if block + 1 < task.blocks:
            cta.keys.fill(cta.K, kv_head, block + 1)
        cta.values.fill(cta.V, kv_head, block)


def from_lane(value: Any, distance: int) -> Any:
    """The `value` of the lane whose number differs from this one's in the bits of `distance`."""
    return T.tvm_warp_shuffle_xor(T.uint32(ALL_LANES), value, distance, 32, 32)


@T.inline
def reset(cta: Cta) -> None:
    for row in T.unroll(2):
        cta.reference[row] = T.float32(-1e30)
        cta.total[row] = T.float32(0)
    for i in T.unroll(TILE // 2):
        cta.output[i] = T.float32(0)


@T.inline
def rescale(cta: Cta) -> None:
    """Bring `output` to the new reference, unless none of this warp's rows has moved."""
    if T.cuda.any_sync(T.uint32(ALL_LANES), T.min(cta.factor[0], cta.factor[1]) < 1) != 0:
        for i in T.unroll(TILE // 2):
            cta.output[i] = cta.output[i] * cta.factor[i // 2 % 2]


@T.inline
def finish(cta: Cta, task: Task) -> None:
    """Divide `output` by the rows' totals, and send it. TMA drops rows past the last token."""
    packed = T.alloc_local((TILE // 4,), "uint32")
    inverse = T.alloc_local((2,), "float32")
    for row in T.unroll(2):
        pair: T.let = cta.total[row] + from_lane(cta.total[row], 1)
        inverse[row] = 1 / (pair + from_lane(pair, 2))
    for i in T.unroll(TILE // 4):
        scale: T.let = inverse[i % 2]
        pack(packed[i], cta.output[2 * i] * scale, cta.output[2 * i + 1] * scale, cta.dtype)
    rows = T.meta_var(slice(task.first_token, task.first_token + 16))
    for part in T.unroll(2):
        cta.staging.send(cta.Out[task.head, rows, 64 * part : 64 * part + 64], packed, part)


def attention_kernel(plan: Plan, consumer: Callable[[Cta], None]) -> Any:
    """A kernel that runs `consumer(cta)` on warpgroups 0 and 1, and feeds them."""
    queries, keys = (plan.heads, plan.tokens, TILE), (plan.kv_heads, plan.tokens, TILE)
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
        index = T.cta_id([plan.ctas])
        warpgroup = T.warpgroup_id([3])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        cta = Cta(plan, (Q, K, V, Out), (index, warpgroup, warp, lane))
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        if warpgroup < 2:
            raise_registers(240)
            consumer(cta)
            cta.staging.drain()
        else:
            lower_registers(24)
            if warp == 0:  # noqa: SIM102
                if T.cuda.elect_sync():
                    each_task(cta, produce)

    return attention
