"""D = A @ B.T, with a loader warp, an MMA warp and a warpgroup that writes back."""

import numpy as np
from tvm.backend.cuda.lang.pipeline import TCGen05Bar, TMABar
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TCol, TileLayout, TLane

ARCH, BLOCKS = "sm_100a", 5
RING = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (2, 128, 64))
TILE = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (128, 64))
SUMS = TileLayout(S[(128, 128) : (1 @ TLane, 1 @ TCol)])
allocate = T.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"]
free = T.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"]
fence = T.ptx["fence.proxy.async.shared::cta"]
drain = T.ptx["cp.async.bulk.wait_group"]


@T.prim_func
def kernel(
    A: T.Buffer((128, BLOCKS * 64), "float16"),
    B: T.Buffer((128, BLOCKS * 64), "float16"),
    D: T.Buffer((128, 128), "float16"),
):
    T.device_entry()
    cta = T.cta_id([1])
    group = T.warpgroup_id([2])
    warp = T.warp_id_in_wg([4])
    lane = T.lane_id([32])
    t = T.thread_id_in_wg([128])
    pool = T.SMEMPool()
    left = pool.alloc((2, 128, 64), "float16", layout=RING, align=1024)
    right = pool.alloc((2, 128, 64), "float16", layout=RING)
    staging = pool.alloc((128, 64), "float16", layout=TILE)
    loaded = TMABar(pool, 2)
    consumed = TCGen05Bar(pool, 2)
    summed = TCGen05Bar(pool, 1)
    slot = pool.alloc((1,), "uint32")
    pool.commit()
    loaded.init(1)
    consumed.init(1)
    summed.init(1)
    if group == 0 and warp == 0:
        allocate(slot.ptr_to([0]), T.uint32(128))
    T.ptx["fence.mbarrier_init.release.cluster"]()
    fence()  # after set-up
    T.cuda.cta_sync()  # after set-up
    base: T.let = slot[0]
    sums = T.decl_buffer((128, 128), "float32", scope="tmem", allocated_addr=base, layout=SUMS)
    if group == 1 and warp == 0:
        if T.cuda.elect_sync():  # the loader
            for k in range(BLOCKS):
                consumed.wait(k % 2, (k // 2 + 1) % 2)
                loaded.arrive(k % 2, 32768)
                how = T.meta_var({"dispatch": "tma_auto", "mbar": loaded.ptr_to([k % 2])})
                Tx.copy_async(left[k % 2, :, :], A[:, k * 64 : k * 64 + 64], **how)
                Tx.copy_async(right[k % 2, :, :], B[:, k * 64 : k * 64 + 64], **how)
    elif group == 1 and warp == 1:
        if T.cuda.elect_sync():  # the multiplier
            for k in range(BLOCKS):
                loaded.wait(k % 2, k // 2 % 2)
                T.ptx["tcgen05.fence::after_thread_sync"]()
                Tx.gemm_async(sums[:, :], left[k % 2, :, :], right[k % 2, :, :], accum=k > 0)
                consumed.arrive(k % 2)
            summed.arrive(0)
    elif group == 0:
        exact = T.wg_reg_tile(64, "float32")
        halves = T.wg_reg_tile(64, "float16")
        summed.wait(0, 0)
        T.ptx["tcgen05.fence::after_thread_sync"]()
        for part in range(2):
            Tx.wg.copy_async(exact[:, :], sums[:, part * 64 : part * 64 + 64])
            T.ptx["tcgen05.wait::ld.sync.aligned"]()
            Tx.wg.cast(halves[:, :], exact[:, :])
            Tx.wg.copy(staging[:, :], halves[:, :])
            fence()  # before the store
            T.cuda.warpgroup_sync(1)  # before the store
            if t == 0:
                Tx.copy_async(D[:, part * 64 : part * 64 + 64], staging[:, :], dispatch="tma_auto")
                T.ptx["cp.async.bulk.commit_group"]()
                drain(0)
            T.cuda.warpgroup_sync(1)  # after the store
        T.ptx["tcgen05.fence::before_thread_sync"]()
    T.cuda.cta_sync()  # at the end
    if group == 0 and warp == 0:  # the owner
        T.ptx["tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned"]()
        free(base, T.uint32(128))


def problem(generator):
    a, b = generator.integers(-2, 3, (2, 128, BLOCKS * 64)).astype(np.float16)
    return [a, b], (a.astype(np.float32) @ b.astype(np.float32).T).astype(np.float16)
