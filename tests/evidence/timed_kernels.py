"""Kernels that are timed on a card, to hold the time model to."""

import numpy as np
from tvm.backend.cuda.lang.pipeline import MBarrier, TMABar
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

SWIZZLE = SwizzleMode.SWIZZLE_128B_ATOM
MI = 1 << 20


def empty(ctas, threads):
    @T.prim_func
    def kernel(Out: T.Buffer((1,), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([threads])
        if cta + t == 0:
            Out[0] = 1.0

    return kernel


def chase(hops, lines):
    @T.prim_func
    def kernel(Next: T.Buffer((lines * 32,), "int32"), Out: T.Buffer((1,), "int32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        at = T.alloc_local((1,), "int32")
        at[0] = 0
        if t == 0:
            for _ in T.serial(hops, unroll=False):
                T.ptx.ld.global_.cg.s32(at[0], Next.ptr_to([at[0]]))
            Out[0] = at[0]

    order = np.concatenate([[0], 1 + np.random.default_rng(0).permutation(lines - 1)])
    ring = np.zeros(lines * 32, np.int32)
    ring[order * 32] = np.roll(order, -1) * 32
    return kernel, [ring, np.zeros(1, np.int32)]


def read(n, ctas, laps=1, loads=4):
    """The loads pass L1 by, so that only L2 can serve a second lap."""
    chunks = n // (1024 * loads)

    @T.prim_func
    def kernel(A: T.Buffer((n,), "float32"), Out: T.Buffer((ctas * 256,), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        got = T.alloc_local((loads * 4,), "float32")
        total: T.float32 = 0.0
        for step in T.serial(chunks * laps // ctas, unroll=False):
            start: T.let = (step * ctas + cta) % chunks * (1024 * loads) + t * 4
            for i in T.unroll(loads):
                T.ptx["ld.global.cg.v4.f32"](
                    *[got[i * 4 + j] for j in range(4)], A.ptr_to([start + i * 1024])
                )
            for i in T.unroll(loads):
                total = total + got[i * 4] + got[i * 4 + 1] + got[i * 4 + 2] + got[i * 4 + 3]
        Out[cta * 256 + t] = total

    return kernel


def fill(n, ctas, stride=1, width=4):
    """With a stride, lanes store that many vectors apart, and later stores fill the gaps."""
    each = 256 * width * stride

    @T.prim_func
    def kernel(Out: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        for step in T.serial(n // each // ctas, unroll=False):
            for gap in T.serial(stride, unroll=False):
                for v in T.vectorized(width):
                    Out[(step * ctas + cta) * each + (t * stride + gap) * width + v] = 1.0

    return kernel


def scatter(width, lanes):
    """Runs of `lanes` lanes store to lines of their own, within a few MB that stay in L2."""

    @T.prim_func
    def kernel(Out: T.Buffer((2 * MI,), "float32")):
        T.device_entry()
        cta = T.cta_id([1024])
        t = T.thread_id([256])
        for step in T.serial(32, unroll=False):
            line: T.let = ((cta + step * 37) * 256 + t // lanes) % (MI // 16)
            for v in T.vectorized(width):
                Out[line * 32 + (t % lanes + step % 2 * lanes) * width + v] = 1.0

    return kernel


def barriers(rounds, threads, writers):
    @T.prim_func
    def kernel(Out: T.Buffer((threads,), "float32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([threads])
        cells = T.alloc_shared((2, threads), "float32")
        cells[0, t] = 1.0
        for i in T.serial(rounds, unroll=False):
            T.cuda.cta_sync()
            if t < writers:
                cells[1 - i % 2, t] = cells[i % 2, t ^ 1] + 1.0
        T.cuda.cta_sync()
        Out[t] = cells[0, t]

    return kernel


def ping_pong(rounds):
    @T.prim_func
    def kernel(Out: T.Buffer((1,), "float32")):
        T.device_entry()
        cta = T.cta_id([1])
        warp = T.warp_id([2])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        turn = MBarrier(pool, 2)
        pool.commit()
        turn.init(1)
        T.cuda.cta_sync()
        if lane == 0:
            for i in T.serial(rounds, unroll=False):
                turn.wait(warp, (i + 1 - warp) % 2)
                turn.arrive(1 - warp)
            if warp == 0:
                Out[0] = 1.0

    return kernel


def boxes(rows, ctas, steps, stages, height):
    layout = mma_shared_layout("float16", SWIZZLE, (stages, height, 64))

    @T.prim_func
    def kernel(A: T.Buffer((rows, 1024), "float16"), Out: T.Buffer((ctas,), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([32])
        pool = T.SMEMPool()
        loaded = TMABar(pool, stages)
        pool.move_base_to(1024)
        ring = pool.alloc((stages, height, 64), "float16", layout=layout)
        pool.commit()
        loaded.init(1)
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        if t == 0:
            for step in T.serial(steps + stages, unroll=False):
                slot = T.meta_var(step % stages if stages > 1 else 0)
                if step >= stages:
                    loaded.wait(slot, (step // stages - 1) % 2)
                if step < steps:
                    box: T.let = (step * ctas + cta) % (rows // height * 16)
                    top: T.let = box // 16 * height
                    loaded.arrive(slot, height * 128)
                    Tx.copy_async(
                        ring[slot, :, :],
                        A[top : top + height, box % 16 * 64 : box % 16 * 64 + 64],
                        dispatch="tma_auto",
                        mbar=loaded.ptr_to([slot]),
                    )
            Out[cta] = 1.0

    return kernel


def copy(n, width, each=1, threads=256, stride=1):
    tile = threads * width * each

    @T.prim_func
    def kernel(A: T.Buffer((n * stride,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([n // tile])
        t = T.thread_id([threads])
        for i in T.unroll(each):
            at: T.let = cta * tile + (i * threads + t) * width
            for v in T.vectorized(width):
                B[at + v] = A[at * stride + v]

    return kernel


def looping_copy(n, ctas, loads):
    @T.prim_func
    def kernel(A: T.Buffer((n,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        for step in T.serial(n // (1024 * loads * ctas), unroll=False):
            for i in T.unroll(loads):
                for v in T.vectorized(4):
                    at = T.meta_var(((step * ctas + cta) * loads + i) * 1024 + t * 4 + v)
                    B[at] = A[at]

    return kernel


def direct_transpose(n, scatter):
    @T.prim_func
    def kernel(A: T.Buffer((n, n), "float32"), B: T.Buffer((n, n), "float32")):
        T.device_entry()
        x, y = T.cta_id([n // 32, n // 32])
        warp = T.warp_id([8])
        lane = T.lane_id([32])
        for i in T.unroll(4):
            row: T.let = y * 32 + i * 8 + warp
            if scatter:
                B[x * 32 + lane, row] = A[row, x * 32 + lane]
            else:
                B[row, x * 32 + lane] = A[x * 32 + lane, row]

    return kernel


def tiled_transpose(n, side, pad):
    @T.prim_func
    def kernel(A: T.Buffer((n, n), "float32"), B: T.Buffer((n, n), "float32")):
        T.device_entry()
        x, y = T.cta_id([n // side, n // side])
        t = T.thread_id([256])
        tile = T.alloc_shared((side, side + pad), "float32")
        for i in T.unroll(side * side // 256):
            row: T.let = i * (256 // side) + t // side
            tile[row, t % side] = A[y * side + row, x * side + t % side]
        T.cuda.cta_sync()
        for i in T.unroll(side * side // 256):
            row: T.let = i * (256 // side) + t // side
            B[x * side + row, y * side + t % side] = tile[t % side, row]

    return kernel


def row_sums(rows, columns, threads, how):
    @T.prim_func
    def kernel(A: T.Buffer((rows, columns), "float32"), Sums: T.Buffer((rows,), "float32")):
        T.device_entry()
        row = T.cta_id([rows])
        t = T.thread_id([threads])
        parts = T.alloc_shared((threads,), "float32")
        total: T.float32 = 0.0
        for i in T.unroll(columns // threads):
            if how == "runs":
                total = total + A[row, t * (columns // threads) + i]
            else:
                total = total + A[row, i * threads + t]
        if how == "tree":
            parts[t] = total
            for level in T.unroll(threads.bit_length() - 1):
                T.cuda.cta_sync()
                if t < (threads // 2) >> level:
                    parts[t] = parts[t] + parts[t + ((threads // 2) >> level)]
            if t == 0:
                Sums[row] = parts[0]
        else:
            total = T.cuda.cta_sum(total, threads // 32, parts.ptr_to([0]))
            if t == 0:
                Sums[row] = total

    return kernel


def fma_gemm(n, each):
    side = 16 * each

    @T.prim_func
    def kernel(
        A: T.Buffer((n, n), "float32"),
        B: T.Buffer((n, n), "float32"),
        D: T.Buffer((n, n), "float32"),
    ):
        T.device_entry()
        x, y = T.cta_id([n // side, n // side])
        t = T.thread_id([256])
        left = T.alloc_shared((side, 17), "float32")
        right = T.alloc_shared((16, side), "float32")
        sums = T.alloc_local((each, each), "float32")
        for i in T.unroll(each):
            for j in T.unroll(each):
                sums[i, j] = 0.0
        for block in T.serial(n // 16, unroll=False):
            for i in T.unroll(each):
                left[i * 16 + t // 16, t % 16] = A[y * side + i * 16 + t // 16, block * 16 + t % 16]
                right[t // 16, i * 16 + t % 16] = B[
                    block * 16 + t // 16, x * side + i * 16 + t % 16
                ]
            T.cuda.cta_sync()
            for k in T.unroll(16):
                for i in T.unroll(each):
                    for j in T.unroll(each):
                        sums[i, j] += left[i * 16 + t // 16, k] * right[k, j * 16 + t % 16]
            T.cuda.cta_sync()
        for i in T.unroll(each):
            for j in T.unroll(each):
                D[y * side + i * 16 + t // 16, x * side + j * 16 + t % 16] = sums[i, j]

    return kernel


def wgmma_gemm(m, n, k, height, width, stages):
    """A CTA per tile: a warpgroup for each 64 rows, and one warp that loads."""
    groups, blocks = height // 64, k // 64
    multiply = T.ptx[f"wgmma.mma_async.sync.aligned.m64n{width}k16.f32.f16.f16"]
    a_layout = mma_shared_layout("float16", SWIZZLE, (stages, height, 64))
    b_layout = mma_shared_layout("float16", SWIZZLE, (stages, width, 64))

    @T.prim_func
    def kernel(
        A: T.Buffer((m, k), "float16"),
        B: T.Buffer((n, k), "float16"),
        D: T.Buffer((m, n), "float16"),
    ):
        T.device_entry()
        x, y = T.cta_id([m // height, n // width])
        warp = T.warp_id([4 * groups + 1])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        loaded = TMABar(pool, stages)
        consumed = MBarrier(pool, stages)
        pool.move_base_to(1024)
        a = pool.alloc((stages, height, 64), "float16", layout=a_layout)
        b = pool.alloc((stages, width, 64), "float16", layout=b_layout)
        pool.commit()
        loaded.init(1)
        consumed.init(4 * groups)
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        if warp == 4 * groups:
            if lane == 0:
                for block in T.serial(blocks, unroll=False):
                    slot = T.meta_var(block % stages if stages > 1 else 0)
                    consumed.wait(slot, (block // stages + 1) % 2)
                    loaded.arrive(slot, (height + width) * 128)
                    Tx.copy_async(
                        a[slot, :, :],
                        A[x * height : x * height + height, block * 64 : block * 64 + 64],
                        dispatch="tma_auto",
                        mbar=loaded.ptr_to([slot]),
                    )
                    Tx.copy_async(
                        b[slot, :, :],
                        B[y * width : y * width + width, block * 64 : block * 64 + 64],
                        dispatch="tma_auto",
                        mbar=loaded.ptr_to([slot]),
                    )
        else:
            sums = T.alloc_local((width // 2,), "float32")
            where = T.alloc_local((2,), "uint64")
            for block in T.serial(blocks, unroll=False):
                slot = T.meta_var(block % stages if stages > 1 else 0)
                loaded.wait(slot, block // stages % 2)
                describe = T.meta_var(T.cuda.wgmma.encode_matrix_descriptor)
                describe(T.address_of(where[0]), a.ptr_to([slot, warp // 4 * 64, 0]), 1, 64, 3)
                describe(T.address_of(where[1]), b.ptr_to([slot, 0, 0]), 1, 64, 3)
                T.ptx["wgmma.fence.sync.aligned"]()
                for part in T.unroll(4):
                    step: T.let = T.Cast("uint64", part * 2)
                    multiply(
                        *[sums[i] for i in range(width // 2)],
                        *(where[0] + step, where[1] + step, block + part > 0, 1, 1, 0, 0),
                    )
                T.ptx["wgmma.commit_group.sync.aligned"]()
                T.ptx["wgmma.wait_group.sync.aligned"](0)
                if lane == 0:
                    consumed.arrive(slot)
            for i in T.unroll(width // 4):
                row: T.let = x * height + warp * 16 + i % 2 * 8 + lane // 4
                for v in T.vectorized(2):
                    D[row, y * width + i // 2 * 8 + lane % 4 * 2 + v] = T.Cast(
                        "float16", sums[i * 2 + v]
                    )

    return kernel
