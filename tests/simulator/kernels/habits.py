"""D = A @ B.T twice over: by one CTA whose thread 0 drives the loop, and by a pair of CTAs.

`test_near_misses.py` edits them into habits that cards usually forgive.
"""

import numpy as np
from tvm.backend.cuda.lang.pipeline import TCGen05Bar, TMABar
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TCol, TileLayout, TLane

ARCH, BLOCKS, CTAS = "sm_100a", 6, 1
RING = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (2, 128, 64))
RIGHT = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (BLOCKS, 64, 64))
SUMS = TileLayout(S[(128, 512) : (1 @ TLane, 1 @ TCol)])
WIDTH, PAIR = 64 * CTAS, {"cta_group": 2, "cta_mask": 3} if CTAS == 2 else {}
meet = T.cuda.cluster_sync if CTAS == 2 else T.cuda.cta_sync


@T.prim_func
def kernel(
    A: T.Buffer((128 * CTAS, BLOCKS * 64), "float16"),
    B: T.Buffer((WIDTH, BLOCKS * 64), "float16"),
    D: T.Buffer((128 * CTAS, WIDTH), "float32"),
):
    T.device_entry()
    rank = T.cta_id_in_cluster([CTAS])
    cta = T.cta_id([CTAS])
    group = T.warpgroup_id([2])
    warp = T.warp_id_in_wg([4])
    lane = T.lane_id([32])
    pool = T.SMEMPool()
    left = pool.alloc((2, 128, 64), "float16", layout=RING, align=1024)
    right = pool.alloc((BLOCKS, 64, 64), "float16", layout=RIGHT)
    loaded = TMABar(pool, 2)
    consumed = TCGen05Bar(pool, 1)
    summed = TCGen05Bar(pool, 1)
    ready = TMABar(pool, 2)
    slot = pool.alloc((1,), "uint32")
    pool.commit()
    loaded.init(1)
    consumed.init(1)
    summed.init(1)
    ready.init(CTAS)
    for k in T.unroll(BLOCKS):
        Tx.cta.copy(right[k, :, :], B[rank * 64 : rank * 64 + 64, k * 64 : k * 64 + 64])
    T.ptx["fence.proxy.async.shared::cta"]()
    if group == 0 and warp == 0:  # allocates
        T.ptx[f"tcgen05.alloc.cta_group::{CTAS}.sync.aligned.shared::cta.b32"](
            slot.ptr_to([0]), T.uint32(512)
        )
    meet()  # after set-up
    base: T.let = slot[0]
    sums = T.decl_buffer((128, 512), "float32", scope="tmem", allocated_addr=base, layout=SUMS)
    driver = T.meta_var(group == 0 and warp == 0 and lane == 0)
    for k in range(BLOCKS):
        if driver:
            loaded.arrive(k % 2, 128 * 64 * 2)
            block = T.meta_var(A[rank * 128 : rank * 128 + 128, k * 64 : k * 64 + 64])
            Tx.copy_async(
                left[k % 2, :, :], block, dispatch="tma_auto", mbar=loaded.ptr_to([k % 2])
            )
        if driver:  # waits for the load
            loaded.wait(k % 2, k // 2 % 2)
        if driver:
            ready.arrive(k % 2, remote=0)
            if rank == 0:
                ready.wait(k % 2, k // 2 % 2)
                a, b = T.meta_var((left[k % 2, :, :], right[k, :, :]))
                Tx.gemm_async(sums[:, :WIDTH], a, b, accum=k > 0, cta_group=CTAS)
                consumed.arrive(0, **PAIR)
        if driver:  # waits for the MMA
            consumed.wait(0, k % 2)
    if driver and rank == 0:
        summed.arrive(0, **PAIR)
    summed.wait(0, 0)
    if group == 0:
        row = T.wg_reg_tile(WIDTH, "float32")
        Tx.wg.copy_async(row[:, :], sums[:, :WIDTH])
        T.ptx["tcgen05.wait::ld.sync.aligned"]()
        Tx.wg.copy(D[rank * 128 : rank * 128 + 128, :], row[:, :])
    meet()  # at the end
    if group == 0 and warp == 0:  # frees
        T.ptx[f"tcgen05.relinquish_alloc_permit.cta_group::{CTAS}.sync.aligned"]()
        T.ptx[f"tcgen05.dealloc.cta_group::{CTAS}.sync.aligned.b32"](base, T.uint32(512))


def problem(generator):
    a = generator.integers(-2, 3, (128 * CTAS, BLOCKS * 64)).astype(np.float16)
    b = generator.integers(-2, 3, (WIDTH, BLOCKS * 64)).astype(np.float16)
    return [a, b], a.astype(np.float32) @ b.astype(np.float32).T
