"""Hopper's narrow MMAs, reducing copies and odd layouts, to be compared with a card's outputs."""

from functools import partial

import numpy as np
from tvm.backend.cuda.lang.pipeline import TMABar
from tvm.script import tirx as T

from autograder.isa.types import FORMATS

FORMS = {}  # name -> (builder, inputs, the output's format, error as a share of its largest value)
WORDS = 1024
_shared = T.cuda.cvta_generic_to_shared
proxy_fence = T.ptx["fence.proxy.async.shared::cta"]


def words(token, count, seed, spread=0):
    """Random values as 32-bit words. `spread` is how many binades their sizes are spread over."""
    generator, form = np.random.default_rng(seed), FORMATS.get(token)
    if not form or "int" in form.name:
        raw = generator.integers(1 << 32, size=count, dtype=np.uint32)
        return raw >> generator.integers(32, size=count, dtype=np.uint32) if spread else raw
    size = count * 32 // form.bits
    values = generator.standard_normal(size) * 2.0 ** (
        2 - generator.integers(spread + 1, size=size)
    )
    return values.astype(form.scalar).view(np.uint32)


def wgmma(types, n, from_registers, steps, swizzle=0, base_offset=0):
    """A is in the first half of the tile and B in the second."""
    d, a = types.split(".")[-3:-1]
    count, dtype = n // (4 if d == "f16" else 2), "float32" if d == "f32" else "uint32"
    depth = 256 // FORMATS[a].bits
    multiply = T.ptx[f"wgmma.mma_async.sync.aligned.m64n{n}k{depth}.{types}"]
    scales = [] if d == "s32" else [1, 1, *[0, 0][: (a == "f16") * (2 - from_registers)]]
    leading, stride = (1, 64) if swizzle else (8, 16)

    def issue(sums, own, where, step):
        extra = T.uint64(base_offset << 49 | 8 * base_offset)
        moved = [
            where[i] + T.cast(step * (2 if swizzle else 128), "uint64") + extra for i in (0, 1)
        ]
        left = [own[i] for i in range(4)] if from_registers else moved[:1]
        return multiply(*[sums[i] for i in range(count)], *left, moved[1], step > 0, *scales)

    @T.prim_func
    def kernel(In: T.Buffer((8192,), "uint32"), Out: T.Buffer((count, 128), "uint32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([128])
        pool = T.SMEMPool()
        tile = pool.alloc((8192,), "uint32", align=1024)
        pool.commit()
        for i in range(64):
            tile[i * 128 + t] = In[i * 128 + t]
        proxy_fence()
        T.cuda.cta_sync()
        sums = T.alloc_local((count,), dtype)
        own = T.alloc_local((4,), "uint32")
        where = T.alloc_local((2,), "uint64")
        for i in T.unroll(4):
            own[i] = In[i * 128 + t]
        for i in T.unroll(2):
            T.cuda.wgmma.encode_matrix_descriptor(
                T.address_of(where[i]), tile.ptr_to([i * 4096]), leading, stride, swizzle
            )
        T.ptx["wgmma.fence.sync.aligned"]()
        for step in T.unroll(steps):
            issue(sums, own, where, step)
        T.ptx["wgmma.commit_group.sync.aligned"]()
        T.ptx["wgmma.wait_group.sync.aligned"](0)
        for i in T.unroll(count):
            T.ptx.mov.b32(sums[i], sums[i])
            Out[i, t] = T.reinterpret("uint32", sums[i])

    return kernel


def mma(depth, types):
    d, a = types.split(".")[-4:-2]
    count, dtype = 2 if d == "f16" else 4, "float32" if d == "f32" else "uint32"
    size = depth * FORMATS[a].bits // 64
    multiply = T.ptx[f"mma.sync.aligned.m16n8k{depth}.row.col.{types}"]

    def issue(sums, In, step, t):
        left = [In[step * 128 + i * 32 + t] for i in range(size)]
        right = [In[4096 + step * 64 + i * 32 + t] for i in range(size // 2)]
        own = [sums[i] for i in range(count)]
        return multiply(*own, *left, *right, *own)

    @T.prim_func
    def kernel(In: T.Buffer((8192,), "uint32"), Out: T.Buffer((8, count, 32), "uint32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        sums = T.alloc_local((count,), dtype)
        for i in T.unroll(count):
            sums[i] = T.cast(0, dtype)
        for step in range(8):
            issue(sums, In, step, t)
            for i in T.unroll(count):
                Out[step, i, t] = T.reinterpret("uint32", sums[i])

    return kernel


def _encode(target, buffer, dtype, box, swizzle=0, forced=()):
    """The buffer is 16 rows of 256 bytes."""
    dims = (256 // np.dtype(dtype).itemsize, 16)
    return T.call_packed(
        "runtime.cuTensorMapEncodeTiled",
        *(target, dtype, 2, buffer.data, *dims, 256, *box, 1, 1, 0, swizzle, 0, 0, *forced),
    )


def reducing(issue, dtype="uint32"):
    """`issue(Out, tile, target)` reduces the second half of In into the first, which Out holds."""
    box = (128 // np.dtype(dtype).itemsize, 16)

    @T.prim_func
    def kernel(In: T.Buffer((2, WORDS), "uint32"), Out: T.Buffer((WORDS,), "uint32")):
        target: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
        _encode(target, Out, dtype, box, 3)
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        pool = T.SMEMPool()
        tile = pool.alloc((WORDS,), "uint32", align=1024)
        pool.commit()
        for i in range(WORDS // 32):
            Out[i * 32 + t] = In[0, i * 32 + t]
            tile[i * 32 + t] = In[1, i * 32 + t]
        T.ptx["fence.proxy.async"]()
        T.cuda.cta_sync()
        if t == 0:
            issue(Out, tile, target)
            T.ptx["cp.async.bulk.commit_group"]()
            T.ptx["cp.async.bulk.wait_group"](0)

    return kernel


def bulk_reduction(name, token):
    spelt = f"{name}{'.noftz' * (name == 'add' and 'f16' in token)}.{token}"
    reduce = T.ptx[f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{spelt}"]
    return reducing(lambda Out, tile, _: reduce(Out.ptr_to([0]), tile.ptr_to([0]), T.uint32(4096)))


def box_reduction(name, dtype):
    """The box starts at the fifth row, so its last four are outside the tensor."""
    reduce = T.ptx[f"cp.reduce.async.bulk.tensor.2d.global.shared::cta.{name}.tile.bulk_group"]
    at = T.int32(0), T.int32(4)
    return reducing(lambda _, tile, box: reduce(T.address_of(box), *at, tile.ptr_to([0])), dtype)


def atomic_sum(space):
    @T.prim_func
    def kernel(In: T.Buffer((2, WORDS), "uint32"), Out: T.Buffer((WORDS,), "uint32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([WORDS])
        tile = T.alloc_buffer((WORDS,), "uint32", scope="shared")
        cells = T.meta_var(Out if space == "global" else tile)
        cells[t] = In[0, t]
        T.cuda.cta_sync()
        T.ptx[f"red.{space}.add.f32"](cells.ptr_to([t]), T.reinterpret("float32", In[1, t]))
        T.cuda.cta_sync()
        if space != "global":
            Out[t] = tile[t]

    return kernel


def between_ctas(spelt):
    form = "cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"

    @T.prim_func
    def kernel(In: T.Buffer((2, WORDS), "uint32"), Out: T.Buffer((WORDS,), "uint32")):
        T.device_entry()
        rank = T.cta_id_in_cluster([2])
        cta = T.cta_id([2])
        t = T.thread_id([WORDS])
        pool = T.SMEMPool()
        landed = TMABar(pool, 1)
        tile = pool.alloc((WORDS,), "uint32", align=128)
        pool.commit()
        landed.init(1)
        tile[t] = In[rank, t]
        proxy_fence()
        T.cuda.cluster_sync()
        far = T.alloc_local((2,), "uint32")
        T.ptx["mapa.shared::cluster.u32"](far[0], _shared(tile.ptr_to([0])), T.uint32(0))
        T.ptx["mapa.shared::cluster.u32"](far[1], _shared(landed.ptr_to([0])), T.uint32(0))
        if rank == 0:
            if t == 0:
                landed.arrive(0, 4 * WORDS)
            T.cuda.mbarrier_wait_acquire_cluster(landed.ptr_to([0]), 0)
            Out[t] = tile[t]
        elif t == 0:
            T.ptx[f"{form}.{spelt}"](far[0], tile.ptr_to([0]), T.uint32(4 * WORDS), far[1])
        T.cuda.cluster_sync()

    return kernel


def box_load(row_bytes, swizzle, forced=()):
    """The whole tile comes back, so that its padding shows."""
    load = T.ptx["cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"]

    @T.prim_func
    def kernel(In: T.Buffer((WORDS,), "uint32"), Out: T.Buffer((WORDS,), "uint32")):
        source: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
        _encode(source, In, "float32", (row_bytes // 4, 16), swizzle, forced)
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([WORDS])
        pool = T.SMEMPool()
        loaded = TMABar(pool, 1)
        tile = pool.alloc((WORDS,), "uint32", align=1024)
        pool.commit()
        loaded.init(1)
        tile[t] = T.uint32(0)
        proxy_fence()
        T.cuda.cta_sync()
        if t == 0:
            loaded.arrive(0, 16 * row_bytes)
            load(tile.ptr_to([0]), T.address_of(source), T.int32(0), T.int32(0), loaded.ptr_to([0]))
        done = T.alloc_local((1,), "uint32")
        for _ in range(2000):  # so that a wrong count of bytes cannot hang the card
            T.ptx["mbarrier.test_wait.parity.shared.b64"](done[0], loaded.ptr_to([0]), T.uint32(0))
            if done[0] != 0:
                break
        Out[t] = T.if_then_else(done[0] != 0, tile[t], T.uint32(1))

    return kernel


def excused_bytes():
    """Half of the expected bytes come by a copy. Each warp then asks whether its lanes agree."""
    load = T.ptx["cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes"]

    @T.prim_func
    def kernel(In: T.Buffer((WORDS,), "uint32"), Out: T.Buffer((2, WORDS), "uint32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([WORDS])
        pool = T.SMEMPool()
        loaded = TMABar(pool, 1)
        tile = pool.alloc((WORDS,), "uint32", align=128)
        pool.commit()
        loaded.init(1)
        proxy_fence()
        T.cuda.cta_sync()
        if t == 0:
            loaded.arrive(0, 8 * WORDS)
            load(tile.ptr_to([0]), In.ptr_to([0]), T.uint32(4 * WORDS), loaded.ptr_to([0]))
            T.ptx["mbarrier.complete_tx.relaxed.cta.shared::cta.b64"](
                loaded.ptr_to([0]), T.uint32(4 * WORDS)
            )
        loaded.wait(0, 0)
        same = T.alloc_local((2,), "uint32")
        T.ptx["match.all.sync.b32"](same[0], same[1], tile[t], T.uint32(0xFFFFFFFF))
        Out[0, t] = same[0]
        Out[1, t] = same[1]

    return kernel


def _operands(types, spread):
    a, b = types
    return np.concatenate([words(a, 4096, 0, spread), words(b, 4096, 1, spread)])


def _pair(token):
    """Floats include tiny values, infinities and NaNs."""
    pair = np.array([words(token, WORDS, seed, spread=8) for seed in (0, 1)])
    if "f" in token:
        values = pair.view(FORMATS[token].scalar)
        tiny = float(np.array(3, f"uint{8 * values.itemsize}").view(values.dtype))
        edges = np.array([tiny, -2 * tiny, 0, 1, np.inf, -np.inf, np.nan, 6e4])
        values[1, : values.shape[1] // 4] = np.resize(edges, values.shape[1] // 4)
        values[0, : values.shape[1] // 2] = np.resize(np.repeat(edges[:7], 8), values.shape[1] // 2)
    return pair


def _add(name, builder, inputs, token, error=0.0):
    FORMS[name.replace(".", "_")] = builder, inputs, token, error


for _types in ("f32.e4m3.e4m3", "f32.e5m2.e4m3", "f32.e5m2.e5m2", "f16.e4m3.e5m2", "s32.s8.u8"):
    _d, *_ab = _types.split(".")
    for _registers, _spread, _steps in ((False, 0, 8), (False, 12, 1), (True, 6, 8)):
        _add(
            f"wgmma_{_types}_{_spread}",
            partial(wgmma, _types, 32, _registers, _steps),
            _operands(_ab, _spread),
            _d,
        )
_add(
    "wgmma_swizzled",
    partial(wgmma, "f32.e4m3.e4m3", 24, False, 4, 3),
    _operands(["e4m3"] * 2, 3),
    "f32",
)
_add(
    "wgmma_base_offset",
    partial(wgmma, "f32.f16.f16", 16, False, 4, 3, base_offset=3),
    _operands(["f16"] * 2, 3),
    "f32",
    1e-6,
)
for _depth, _types, _error in (
    (32, "f32.e4m3.e4m3.f32", 1e-6),
    (32, "f32.e5m2.e4m3.f32", 1e-6),
    (16, "f32.e4m3.e5m2.f32", 1e-6),
    (32, "f16.e4m3.e4m3.f16", 1e-3),
    (32, "s32.s8.u8.s32", 0),
    (16, "s32.s8.s8.s32", 0),
    (64, "s32.s4.u4.s32", 0),
    (8, "f32.tf32.tf32.f32", 1e-6),
):
    _d, *_ab, _ = _types.split(".")
    _add(f"mma_{_depth}_{_types}", partial(mma, _depth, _types), _operands(_ab, 6), _d, _error)
for _spelt in [
    "add.f32",
    "add.f64",
    "add.f16",
    "add.bf16",
    "min.f16",
    "max.bf16",
    "add.s32",
    "add.u64",
    "min.s32",
    "max.u64",
    "inc.u32",
    "dec.u32",
    "and.b32",
    "or.b64",
    "xor.b32",
]:
    _name, _token = _spelt.split(".")
    _add(f"bulk_{_spelt}", partial(bulk_reduction, _name, _token), _pair(_token), _token)
for _spelt in [
    "add.f32",
    "add.f16",
    "add.bf16",
    "add.f64",
    "max.f16",
    "min.s32",
    "add.s32",
    "xor.s32",
]:
    _name, _token = _spelt.split(".")
    _add(
        f"box_{_spelt}", partial(box_reduction, _name, FORMATS[_token].name), _pair(_token), _token
    )
for _space in ("global", "shared"):
    _add(f"red_{_space}", partial(atomic_sum, _space), _pair("f32"), "f32")
for _spelt in ("add.u32", "max.s32"):
    _add(f"cluster_{_spelt}", partial(between_ctas, _spelt), _pair("u32"), "u32")
_TIES = words("f32", WORDS, 0, 8) & np.resize(np.uint32([0xFFFFF000, 0xFFFFFFFF]), WORDS)
_add("map_of_tf32", partial(box_load, 128, 0, (11,)), _TIES, "u32")
for _row, _swizzle in ((64, 3), (32, 3), (16, 2), (48, 2)):
    _add(f"rows_of_{_row}_swizzle_{_swizzle}", partial(box_load, _row, _swizzle), _TIES, "u32")
_add("complete_tx_and_match", excused_bytes, np.arange(WORDS, dtype=np.uint32) // 80, "u32")
