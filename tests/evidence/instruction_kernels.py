"""A kernel for each family of sm_90a instructions. The card's outputs are the expected ones."""

import ml_dtypes
import numpy as np
from tvm.backend.cuda.lang.pipeline import MBarrier, TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

ALL = 0xFFFFFFFF
CASES = {}  # name -> (builder, inputs, relative tolerance); the last parameter is the output


def random(shape, dtype, seed=0):
    """Small whole numbers where sums must be exact in any order."""
    generator = np.random.default_rng(seed)
    if dtype == "uint32":
        return generator.integers(1 << 32, size=shape, dtype=np.uint32)
    if dtype == "float32":
        return (generator.standard_normal(shape) * 3).astype(np.float32)
    return generator.integers(-4, 5, size=shape).astype(getattr(ml_dtypes, dtype, dtype))


def case(name, builder, *inputs, tolerance=0.0):
    CASES[name] = builder, inputs, tolerance


def per_lane(steps, source, target):
    """Each step is a function of (result register, a, b, c) that gives one statement."""

    def emit(result, In, Out, lane):
        for row, step in enumerate(steps):
            T.evaluate(step(result[0], In[0, lane], In[1, lane], In[2, lane]))
            T.buffer_store(Out, result[0], [row, lane])

    @T.prim_func
    def kernel(In: T.Buffer((3, 32), source), Out: T.Buffer((len(steps), 32), target)):
        T.device_entry()
        cta = T.cta_id([1])
        lane = T.thread_id([32])
        result = T.alloc_local((1,), target)
        emit(result, In, Out, lane)

    return kernel


def spelt(**by_arity):
    arities = {"one": 1, "two": 2, "three": 3}
    return [
        lambda d, *abc, name=name, n=arities[key]: T.ptx[name](d, *abc[:n])
        for key, names in by_arity.items()
        for name in names.split()
    ]


def arithmetic(name, source, target, steps, inputs=None, tolerance=0.0):
    inputs = random((3, 32), source) if inputs is None else inputs
    case(name, lambda: per_lane(steps, source, target), inputs, tolerance=tolerance)


def packed(dtype):
    return random((3, 64), "float32").astype(dtype).view(np.uint32)


arithmetic("integers", "uint32", "uint32", [
    *spelt(one="popc.b32 clz.b32 brev.b32 not.b32", three="mad.lo.u32 mad.hi.u32 prmt.b32",
           two="add.u32 sub.u32 mul.lo.u32 mul.hi.u32 div.u32 rem.u32 min.u32 max.u32 xor.b32"),
    lambda d, a, b, c: T.ptx["shl.b32"](d, a, b % T.uint32(40)),
    lambda d, a, b, c: T.ptx["shr.u32"](d, a, b % T.uint32(40)),
    lambda d, a, b, c: T.ptx["lop3.b32"](d, a, b, c, 0xE8),
])  # fmt: skip
arithmetic("signed", "int32", "int32", spelt(
    one="abs.s32 neg.s32", two="add.s32 sub.s32 mul.lo.s32 mul.hi.s32 div.s32 rem.s32 min.s32",
), random((3, 32), "uint32").view(np.int32) >> np.array([[0], [9], [0]], np.int32))  # fmt: skip
arithmetic("rounding", "float32", "float32", spelt(
    one="cvt.rni.f32.f32 cvt.rmi.f32.f32 abs.f32 neg.f32 rcp.rn.f32",
    two="add.rn.f32 add.rm.f32 add.rp.f32 sub.rz.f32 mul.rz.f32 mul.rm.f32 div.rn.f32 max.f32 "
    "add.sat.f32 copysign.f32",
    three="fma.rn.f32 fma.rz.f32 fma.rm.f32",
))  # fmt: skip
arithmetic("approximations", "float32", "float32", spelt(
    one="ex2.approx.ftz.f32 rcp.approx.ftz.f32 rsqrt.approx.ftz.f32 sqrt.approx.ftz.f32 "
    "lg2.approx.ftz.f32 tanh.approx.f32",
), abs(random((3, 32), "float32")) + 1.5, 2e-5)  # fmt: skip
arithmetic("conversions", "float32", "uint32", spelt(
    one="cvt.rzi.u32.f32 cvt.rni.u32.f32",
    two="cvt.rn.f16x2.f32 cvt.rn.bf16x2.f32 cvt.rz.f16x2.f32 cvt.rn.relu.bf16x2.f32",
))  # fmt: skip
for token, dtype in (("f16x2", np.float16), ("bf16x2", ml_dtypes.bfloat16)):
    arithmetic(f"packed-{token}", "uint32", "uint32", spelt(
        one=f"neg.{token}", three=f"fma.rn.{token}",
        two=f"add.rn.{token} sub.rn.{token} mul.rn.{token} max.{token} min.{token}",
    ), packed(dtype))  # fmt: skip
arithmetic("shuffles-and-votes", "uint32", "uint32", [
    *(
        lambda d, a, b, c, mode=mode, clamp=clamp: T.ptx[f"shfl_sync.{mode}.b32"](
            d, a, b % T.uint32(11), T.uint32(clamp), T.uint32(ALL)
        )
        for mode, clamps in {"idx": (31, 0x181F), "up": (0, 0x1000), "down": (31, 0x101F),
                             "bfly": (31, 0x181F)}.items()
        for clamp in clamps
    ),
    *(
        lambda d, a, b, c, name=name: T.ptx[name](d, a, T.uint32(ALL))
        for name in ("redux_sync.add.u32", "redux_sync.min.u32", "redux_sync.xor.b32")
    ),
    lambda d, a, b, c: T.ptx["mov.b32"](d, T.cuda.ballot_sync(T.uint32(ALL), a < b)),
    lambda d, a, b, c: T.ptx["mov.b32"](d, T.cuda.any_sync(T.uint32(ALL), a < T.uint32(9))),
    lambda d, a, b, c: T.ptx["mov.b32"](d, T.cuda.elect_sync()),
])  # fmt: skip
arithmetic("match-and-movmatrix", "uint32", "uint32", [
    lambda d, a, b, c: T.ptx["match.any.sync.b32"](d, a % T.uint32(5), T.uint32(ALL)),
    lambda d, a, b, c: T.ptx["movmatrix.sync.aligned.m8n8.trans.b16"](d, b),
])  # fmt: skip


def divergence():
    @T.prim_func
    def kernel(In: T.Buffer((80,), "int32"), Out: T.Buffer((80,), "int32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([80])
        seen = T.alloc_local((4,), "int32")
        for i in range(4):
            seen[i] = 0
        x: T.int32 = In[t] * 7 + 30 + t
        while x > 1:
            seen[x % 4] = seen[x % 4] + 1
            if x % 2 == 0:
                x = x // 2
                continue
            if seen[3] > 9:
                break
            x = 3 * x + 1
        Out[t] = -1
        if t % 7 == 3:
            return 0
        Out[t] = seen[0] + 100 * seen[t % 3 + 1] + T.truncdiv(In[t], 3) + In[t] // 3

    return kernel


def atomics():
    @T.prim_func
    def kernel(In: T.Buffer((256,), "int32"), Out: T.Buffer((24,), "int32")):
        T.device_entry()
        cta = T.cta_id([2])
        t = T.thread_id([128])
        bins = T.alloc_shared((9,), "int32")
        if t < 9:
            bins[t] = 0
        T.cuda.cta_sync()
        T.cuda.atomic_add(bins.ptr_to([In[cta * 128 + t] + 4]), 1)
        T.ptx["red.global.max.s32"](Out.ptr_to([9 + t % 8]), In[cta * 128 + t] * t)
        T.ptx["red.global.min.s32"](Out.ptr_to([17 + t % 7]), In[cta * 128 + t] * t)
        T.cuda.cta_sync()
        if t < 9:
            T.cuda.atomic_add(Out.ptr_to([t]), bins[t])

    return kernel


def barriers():
    @T.prim_func
    def kernel(In: T.Buffer((256,), "int32"), Out: T.Buffer((256,), "int32")):
        T.device_entry()
        T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})
        cta = T.cta_id([1])
        t = T.thread_id([256])
        pool = T.SMEMPool()
        answered = MBarrier(pool, 1)
        cells = pool.alloc((256,), "int32")
        pool.commit()
        answered.init(128)
        positive: T.let = T.cuda.syncthreads_or(In[t] > 3)
        if t < 128:
            T.ptx["setmaxnreg.dec.sync.aligned.u32"](24)
            cells[t] = In[t]
            T.ptx["bar.arrive"](T.uint32(3), T.uint32(256))
            answered.wait(0, 0)
            Out[t] = cells[255 - t] + T.Cast("int32", positive != 0)
        else:
            T.ptx["bar.sync"](T.uint32(3), T.uint32(256))
            cells[t] = cells[(t * 5) % 128] * 3
            answered.arrive(0)
            Out[t] = t

    return kernel


def copy_async():
    @T.prim_func
    def kernel(In: T.Buffer((256,), "uint32"), Out: T.Buffer((256,), "uint32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        tile = T.alloc_shared((256,), "uint32")
        T.ptx["cp.async.cg.shared.global"](tile.ptr_to([t * 4]), In.ptr_to([(31 - t) * 4]), 16)
        T.ptx["cp.async.commit_group"]()
        T.ptx["cp.async.ca.shared.global"](
            tile.ptr_to([128 + t * 4]), In.ptr_to([128 + t * 4]), 16, T.Cast("uint32", t % 5 * 4)
        )
        T.ptx["cp.async.wait_all"]()
        T.cuda.cta_sync()
        for i in range(8):
            Out[i * 32 + t] = tile[i * 32 + t]

    return kernel


def _encode(where, tensor, dims, box, swizzle):
    strides = [int(2 * np.prod(dims[:axis])) for axis in range(1, len(dims))]
    return T.tensormap_encode_tiled(
        where, tensor.data, *dims, *strides, *box, *[1] * len(dims), descriptor_dtype="float16",
        rank=len(dims), interleave=0, swizzle=swizzle, l2_promotion=2, oob_fill=0,
    )  # fmt: skip


def tma(dims, box, at, swizzle):
    """Both CTAs get a box by multicast and copy out its bytes; one stores it as a box again."""
    size, tile_size, rank = int(np.prod(dims)), int(np.prod(box)), len(dims)
    load = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    store = f"cp.async.bulk.tensor.{rank}d.global.shared::cta.tile.bulk_group"
    back = [T.int32(abs(c)) for c in at]

    @T.prim_func
    def kernel(In: T.Buffer((size,), "float16"), Out: T.Buffer((size + 2 * tile_size,), "float16")):
        source: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
        target: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
        _encode(source, In, dims, box, swizzle)
        _encode(target, Out, dims, box, swizzle)
        T.device_entry()
        rank_ = T.cta_id_in_cluster([2])
        cta = T.cta_id([2])
        t = T.thread_id([32])
        pool = T.SMEMPool()
        loaded = TMABar(pool, 1)
        pool.move_base_to(1024)
        tile = pool.alloc((tile_size,), "float16")
        pool.commit()
        loaded.init(1)
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cluster_sync()
        if t == 0:
            loaded.arrive(0, 2 * tile_size)
            if cta == 0:
                T.ptx[load + ".multicast::cluster"](
                    tile.ptr_to([0]), T.address_of(source), *[T.int32(c) for c in at],
                    loaded.ptr_to([0]), T.uint16(3),
                )  # fmt: skip
        loaded.wait(0, 0)
        for i in range(tile_size // 32):
            Out[size + cta * tile_size + i * 32 + t] = tile[i * 32 + t]
        if t + cta == 0:
            T.ptx[store](T.address_of(target), *back, tile.ptr_to([0]))
            T.ptx["cp.async.bulk.commit_group"]()
            T.ptx["cp.async.bulk.wait_group"](0)
        T.cuda.cluster_sync()

    return kernel


def distributed():
    @T.prim_func
    def kernel(In: T.Buffer((4, 64), "uint32"), Out: T.Buffer((4, 128), "uint32")):
        T.device_entry()
        rank = T.cta_id_in_cluster([4])
        cta = T.cta_id([4])
        t = T.thread_id([64])
        pool = T.SMEMPool()
        loaded = TMABar(pool, 1)
        greeted = MBarrier(pool, 1)
        mine = pool.alloc((64,), "uint32", align=16)
        theirs = pool.alloc((64,), "uint32", align=16)
        pool.commit()
        loaded.init(1)
        greeted.init(64)
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cluster_sync()
        if t == 0:
            loaded.arrive(0, 256)
            T.ptx["cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"](
                mine.ptr_to([0]), In.ptr_to([cta, 0]), T.uint32(256), loaded.ptr_to([0])
            )
        loaded.wait(0, 0)
        there = T.alloc_local((2,), "uint32")
        shared = T.meta_var(T.cuda.cvta_generic_to_shared)
        T.ptx.mapa.shared__cluster.u32(
            there[0], shared(theirs.ptr_to([t])), T.uint32((rank + 1) % 4)
        )
        T.ptx["st.shared::cluster.u32"](there[0], mine[63 - t])
        greeted.arrive(0, remote=(rank + 1) % 4)
        greeted.wait(0, 0)
        T.cuda.cluster_sync()
        T.ptx.mapa.shared__cluster.u32(there[0], shared(mine.ptr_to([t])), T.uint32(t % 4))
        T.ptx["ld.shared::cluster.u32"](there[1], there[0])
        Out[cta, t] = theirs[t]
        Out[cta, 64 + t] = there[1]
        T.cuda.cluster_sync()

    return kernel


def store_async():
    """Each CTA sends its neighbour a vector and a word for each thread."""
    store = "st_async.weak.shared::cluster.mbarrier::complete_tx::bytes"

    @T.prim_func
    def kernel(In: T.Buffer((2, 160), "uint32"), Out: T.Buffer((2, 160), "uint32")):
        T.device_entry()
        rank = T.cta_id_in_cluster([2])
        cta = T.cta_id([2])
        t = T.thread_id([32])
        pool = T.SMEMPool()
        landed = TMABar(pool, 1)
        inbox = pool.alloc((160,), "uint32", align=16)
        pool.commit()
        landed.init(1)
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cluster_sync()
        if t == 0:
            landed.arrive(0, 640)
        there = T.alloc_local((3,), "uint32")
        shared = T.meta_var(T.cuda.cvta_generic_to_shared)
        other = T.meta_var(T.uint32(1 - rank))
        T.ptx.mapa.shared__cluster.u32(there[0], shared(landed.ptr_to([0])), other)
        T.ptx.mapa.shared__cluster.u32(there[1], shared(inbox.ptr_to([(31 - t) * 4])), other)
        T.ptx.mapa.shared__cluster.u32(there[2], shared(inbox.ptr_to([128 + t * 7 % 32])), other)
        T.ptx[store + ".v4.b32"](there[1], *[In[cta, i * 32 + t] for i in range(4)], there[0])
        T.ptx[store + ".b32"](there[2], In[cta, 128 + t], there[0])
        landed.wait(0, 0)
        for i in range(5):
            Out[cta, i * 32 + t] = inbox[i * 32 + t]
        T.cuda.cluster_sync()

    return kernel


def matrices(count, load, store):
    @T.prim_func
    def kernel(In: T.Buffer((128,), "uint32"), Out: T.Buffer((256,), "uint32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        tile = T.alloc_shared((128,), "uint32")
        held = T.alloc_local((count,), "uint32")
        for i in range(4):
            tile[i * 32 + t] = In[i * 32 + t]
        T.cuda.warp_sync()
        T.ptx[f"ldmatrix.sync.aligned.m8n8.x{count}{load}.shared.b16"](
            *[held[i] for i in range(count)], tile.ptr_to([t * 7 % 32 * 4])
        )
        T.cuda.warp_sync()
        T.ptx[f"stmatrix.sync.aligned.m8n8.x{count}{store}.shared.b16"](
            tile.ptr_to([t * 3 % 32 * 4]), *[held[i] for i in range(count)]
        )
        T.cuda.warp_sync()
        for i in T.unroll(4):
            Out[i * 32 + t] = tile[i * 32 + t]
            Out[128 + i * 32 + t] = held[i % count]

    return kernel


def mma(spelling, a, b):
    @T.prim_func
    def kernel(In: T.Buffer((6, 32), "uint32"), Out: T.Buffer((4, 32), "float32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        sums = T.alloc_local((4,), "float32")
        T.ptx[f"mma.sync.aligned.{spelling}"](
            *[sums[i] for i in range(4)],
            *[In[i, t] for i in range(a + b)],
            *[T.Cast("float32", t + 100 * i) for i in range(4)],
        )
        for i in T.unroll(4):
            Out[i, t] = sums[i]

    return kernel


def wgmma(token, swizzle, transposed, from_registers):
    multiply = T.ptx[f"wgmma.mma_async.sync.aligned.m64n128k16.f32.{token}.{token}"]
    leading, stride = (256, 64) if swizzle else (8, 24)

    @T.prim_func
    def kernel(In: T.Buffer((8192,), "uint32"), Out: T.Buffer((64, 128), "float32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([128])
        pool = T.SMEMPool()
        tile = pool.alloc((12288,), "uint32")
        pool.commit()
        for i in range(96):
            tile[i * 128 + t] = In[(i * 128 + t) % 8191]
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        sums = T.alloc_local((64,), "float32")
        a = T.alloc_local((4,), "uint32")
        where = T.alloc_local((2,), "uint64")
        for i in T.unroll(4):
            a[i] = In[i * 128 + t]
        for i in T.unroll(2):
            T.cuda.wgmma.encode_matrix_descriptor(
                T.address_of(where[i]), tile.ptr_to([i * 2048]), leading, stride, swizzle
            )
        T.ptx["wgmma.fence.sync.aligned"]()
        for i in T.unroll(2):
            b: T.let = where[1] + T.Cast(
                "uint64", i * (128 if transposed == 1 or swizzle < 2 else 2)
            )
            if from_registers:
                multiply(
                    *[sums[j] for j in range(64)],
                    a[0],
                    a[1],
                    a[2],
                    a[3],
                    b,
                    i > 0,
                    1,
                    1,
                    transposed,
                )
            else:
                multiply(
                    *[sums[j] for j in range(64)], where[0], b, i > 0, 1, -1, transposed, transposed
                )
        T.ptx["wgmma.commit_group.sync.aligned"]()
        T.ptx["wgmma.wait_group.sync.aligned"](0)
        for i in T.unroll(64):
            T.ptx.mov.b32(sums[i], sums[i])
            Out[i, t] = sums[i]

    return kernel


def tile_primitives():
    @T.prim_func
    def kernel(In: T.Buffer((32, 32), "float16"), Out: T.Buffer((32, 33), "float32")):
        T.device_entry()
        cta = T.cta_id([1])
        warp = T.warp_id([1])
        t = T.lane_id([32])
        halves = T.alloc_shared((32, 32), "float16")
        row = T.alloc_local((32,), "float16")
        wide = T.alloc_local((32,), "float32")
        total = T.alloc_local((1,), "float32")
        Tx.cta.copy(halves[:, :], In[:, :])
        T.cuda.cta_sync()
        Tx.copy(row[:], halves[31 - t, :])
        Tx.cast(wide[:], row[:])
        Tx.mul(wide[:], wide[:], wide[:])
        Tx.add(wide[:], wide[:], T.float32(0.5))
        Tx.sum(total[:], wide[:])
        for i in T.unroll(32):
            Out[t, i] = wide[i]
        Out[t, 32] = total[0]

    return kernel


case("divergence", divergence, random(80, "int32"))
case("atomics", atomics, random(256, "int32"))
case("barriers", barriers, random(256, "int32"))
case("cp-async", copy_async, random(256, "uint32"))
case("distributed-shared", distributed, random((4, 64), "uint32"))
case("st-async", store_async, random((2, 160), "uint32"))
case("tile-primitives", tile_primitives, random((32, 32), "float16"))
for how in [
    ((200,), (64,), (160,), 0),
    ((80, 12), (64, 16), (32, -2), 3),
    ((48, 20), (32, 16), (-8, 9), 2),
    ((24, 6, 5), (16, 4, 4), (16, 3, -1), 1),
    ((16, 3, 4, 5), (8, 2, 2, 4), (8, 2, 1, 3), 0),
    ((64, 3, 3, 2, 3), (64, 2, 2, 2, 2), (0, 1, 2, 0, 2), 3),
]:
    counting = (np.arange(np.prod(how[0])) % 2000 + 1).astype(np.float16)
    case(f"tma-rank-{len(how[0])}-swizzle-{how[3]}", lambda how=how: tma(*how), counting)
for how in [(1, "", ".trans"), (2, ".trans", ""), (4, "", ""), (4, ".trans", ".trans")]:
    name = f"matrices-x{how[0]}{how[1].replace('.', '-')}"
    case(name, lambda how=how: matrices(*how), random(128, "uint32"))
for spelling, dtype, a, b in [
    ("m16n8k16.row.col.f32.f16.f16.f32", "float16", 4, 2),
    ("m16n8k16.row.col.f32.bf16.bf16.f32", "bfloat16", 4, 2),
    ("m16n8k8.row.col.f32.f16.f16.f32", "float16", 2, 1),
    ("m16n8k8.row.col.f32.tf32.tf32.f32", "int32", 4, 2),
]:
    values = random((6, 64), dtype)
    values = values[:, :32].astype(np.float32) if dtype == "int32" else values
    name = "mma-" + "-".join(spelling.split(".")[::4])
    case(name, lambda how=(spelling, a, b): mma(*how), values.view(np.uint32))
for how in [
    *(("f16", swizzle, transposed, False) for swizzle in range(4) for transposed in (0, 1)),
    ("bf16", 3, 0, True),
    ("f16", 3, 1, True),
]:
    values = random(16384, "float16" if how[0] == "f16" else "bfloat16").view(np.uint32)
    name = f"wgmma-{how[0]}-swizzle-{how[1]}{'-mn-major' * how[2]}{'-registers' * how[3]}"
    case(name, lambda how=how: wgmma(*how), values)
