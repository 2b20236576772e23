"""Two CTAs swap rows through each other's shared memory, and one warp hands them to another."""

import numpy as np
from tvm.backend.cuda.lang.pipeline import MBarrier
from tvm.script import tirx as T

ARCH = "sm_100a"


@T.prim_func
def kernel(A: T.Buffer((2, 3, 32), "float32"), D: T.Buffer((2, 3, 32), "float32")):
    T.device_entry()
    rank = T.cta_id_in_cluster([2])
    cta = T.cta_id([2])
    warp = T.warp_id([2])
    lane = T.lane_id([32])
    pool = T.SMEMPool()
    filled = MBarrier(pool, 1)
    emptied = MBarrier(pool, 1)
    box = pool.alloc((32,), "float32")
    pool.commit()
    filled.init(32)
    emptied.init(32)
    T.ptx["fence.mbarrier_init.release.cluster"]()
    T.cuda.cluster_sync()  # after set-up
    there = T.alloc_local((1,), "uint32")
    mine: T.let = T.cuda.cvta_generic_to_shared(box.ptr_to([lane]))
    T.ptx.mapa.shared__cluster.u32(there[0], mine, T.uint32(1 - rank))
    for turn in range(3):
        if warp == 0:
            emptied.wait(0, (turn + 1) % 2)
            T.ptx["st.shared::cluster.f32"](there[0], A[cta, turn, lane])
            filled.arrive(0, remote=1 - rank)
        else:
            filled.wait(0, turn % 2)
            D[cta, turn, lane] = box[lane]
            emptied.arrive(0, remote=1 - rank)
    T.cuda.cluster_sync()  # at the end


def problem(generator):
    a = generator.standard_normal((2, 3, 32)).astype(np.float32)
    return [a], a[::-1]
