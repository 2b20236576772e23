"""tcgen05 forms that no lesson uses. Each kernel ends by writing out 16 columns of every lane."""

from functools import partial

import numpy as np
from tvm.backend.cuda.lang.pipeline import TCGen05Bar
from tvm.script import tirx as T

COLUMNS = 16
allocate = T.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"]
wait_for_loads = T.ptx["tcgen05.wait::ld.sync.aligned"]
wait_for_stores = T.ptx["tcgen05.wait::st.sync.aligned"]


def move(action, shape, repeats, address, words, count):
    instruction = T.ptx[f"tcgen05.{action}.sync.aligned.{shape}.x{repeats}.b32"]
    registers = [words[i] for i in range(count)]
    return instruction(*registers, address) if action == "ld" else instruction(address, *registers)


def described(tile, offset):
    """Unswizzled: the two 16-byte chunks of a row are 128 bytes apart, and eight rows take 256."""
    start = T.cuda.cvta_generic_to_shared(tile.ptr_to([offset]))
    return T.cast(start >> 4 & 0x3FFF, "uint64") | T.uint64(8 << 16 | 16 << 32 | 1 << 46)


def framed(by_threads=None, by_one=None):
    @T.prim_func
    def kernel(X: T.Buffer((2048,), "uint32"), Y: T.Buffer((128, COLUMNS), "uint32")):
        T.device_entry()
        cta = T.cta_id([1])
        group = T.warpgroup_id([1])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        t = T.thread_id_in_wg([128])
        pool = T.SMEMPool()
        tile = pool.alloc((2048,), "uint32", align=1024)
        finished = TCGen05Bar(pool, 1)
        slot = pool.alloc((1,), "uint32")
        pool.commit()
        finished.init(1)
        words = T.alloc_local((COLUMNS,), "uint32")
        for i in T.unroll(COLUMNS):
            words[i] = X[t * COLUMNS + i]
            tile[t * COLUMNS + i] = words[i]
        if warp == 0:
            allocate(slot.ptr_to([0]), T.uint32(32))
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        base: T.let = slot[0]
        own: T.let = base + T.uint32(warp * 32 << 16)
        move("st", "32x32b", COLUMNS, own, words, COLUMNS)
        wait_for_stores()
        T.ptx["tcgen05.fence::before_thread_sync"]()
        T.cuda.cta_sync()
        T.ptx["tcgen05.fence::after_thread_sync"]()
        if by_one is None:
            by_threads(own, words)
        else:
            if t == 0:
                by_one(base, tile)
                finished.arrive(0)
            finished.wait(0, 0)
            T.ptx["tcgen05.fence::after_thread_sync"]()
        move("ld", "32x32b", COLUMNS, own, words, COLUMNS)
        wait_for_loads()
        for i in T.unroll(COLUMNS):
            Y[t, i] = words[i]
        T.ptx["tcgen05.fence::before_thread_sync"]()
        T.cuda.cta_sync()
        if warp == 0:
            T.ptx["tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned"]()
            T.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"](base, T.uint32(32))

    return kernel


def sixteen_lanes(shape, repeats):
    """Store to the upper lanes in this shape, and move a load of the lower ones to columns 8 on."""

    @T.inline
    def exchange(own, words):
        move("st", shape, repeats, own + T.uint32(16 << 16), words, 4)
        move("ld", shape, repeats, own, words, 4)
        wait_for_loads()
        move("st", "32x32b", 4, own + T.uint32(8), words, 4)
        wait_for_stores()

    return framed(by_threads=exchange)


def copy(form):
    instruction = T.ptx[f"tcgen05.cp.cta_group::1.{form}"]
    return framed(by_one=lambda base, tile: instruction(base + T.uint32(4), described(tile, 0)))


def multiply(kind, rows):
    instruction = T.ptx[f"tcgen05.mma.cta_group::1.kind::{kind}"]
    operand = {"f16": 0, "tf32": 2}[kind]
    bits = 1 << 4 | operand << 7 | operand << 10 | COLUMNS // 8 << 17 | rows // 16 << 24

    def issue(base, tile):
        operands = described(tile, 0), described(tile, 1024)
        return instruction(base, *operands, T.uint32(bits), *[T.uint32(0)] * 4, False)

    return framed(by_one=issue)


def arguments(name):
    """Small whole numbers where they are multiplied, so that every sum is exact."""
    whole = np.random.default_rng(0).integers(1, 9, 4096)
    words = np.arange(2048, dtype=np.uint32)
    if name.startswith("mma"):
        words = whole.astype(np.float16) if "f16" in name else whole[::2].astype(np.float32)
    return [words.view(np.uint32), np.zeros((128, COLUMNS), np.uint32)]


_COPIES = [
    "128x256b",
    "128x128b",
    "64x128b.warpx2::02_13",
    "64x128b.warpx2::01_23",
    "32x128b.warpx4",
]
FORMS = {
    **{
        f"ld and st 16x{256 // n}b": partial(sixteen_lanes, f"16x{256 // n}b", n) for n in (1, 2, 4)
    },
    **{f"cp {form}": partial(copy, form) for form in _COPIES},
    "mma f16 64 rows": partial(multiply, "f16", 64),
    "mma tf32 128 rows": partial(multiply, "tf32", 128),
}
