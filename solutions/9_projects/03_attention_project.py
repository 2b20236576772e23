# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 240}
# ---

# %% [markdown]
# # Project: attention from nothing
#
# Module 5 gave you the buffers, the barriers and most of the roles. Here you write attention whole,
# with TVM alone: right first, then pipelined, and then as fast as the course's Flash Attention 4.
# The problem is narrower than module 5's, so your design can be simpler. Allow four hours.

# %%
import math

from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TCGen05Bar, TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TCol, TileLayout, TLane, wg_local_layout

from autograder import check, todo

# %% [markdown]
# ## Specification
#
# ```python
# Out = softmax(Q @ K.mT / math.sqrt(128)) @ V  # for each head, with no mask
# ```
#
# | | |
# |---|---|
# | Builder | `attention(heads, tokens)`, where `tokens` is a multiple of 256 |
# | Arguments, in order | `Q`, `K`, `V` and the output `Out`, all float16 |
# | Shapes | each `(heads, tokens, 128)` |
# | Data | a row's scores may rise steeply from block to block, or all be far below zero |
# | Timed at | 18 heads of 2,048 tokens |
#
# ## The loop in the chain
#
# A block of keys goes from the tensor core to the threads and back again. Whichever side is not
# working waits, unless you give it something else to do.
#
# ![](figure:attention_round_trip)
#
# The GEMM project lists the calls that set up a kernel. Attention needs a few more.
#
# - **Several tiles in tensor memory:** a `T.decl_buffer` for each, whose `allocated_addr` is its
#   first column. One of float16 is half as many columns wide. A CTA that takes all 512 columns
#   knows that they start at 0.
# - **A thread's row as part of a tile:** `row = T.alloc_local((n,), dtype)`, and
#   `row.view(128, n, layout=wg_local_layout(n))`.
# - **Writing tensor memory:** `Tx.wg.copy_async(tile, rows)`, and then
#   `T.ptx["tcgen05.wait::st.sync.aligned"]()`.
# - **Weights times values:** `Tx.gemm_async(o, p, v, transB=True, accum=..., dispatch="tcgen05")`,
#   with `p` in tensor memory.
# - **Arithmetic on a row:** `Tx.max(one, row)`, `Tx.sum`, `Tx.fma`, `Tx.mul`, `Tx.cast`, and
#   `T.ptx.ex2.approx.ftz.f32(result, x)`.
# - **Trading registers:** `T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})` after
#   `T.device_entry()`, and then `T.ptx["setmaxnreg.inc.sync.aligned.u32"](n)`, or `dec`, in each
#   warpgroup.
#
# ## Design checklist
#
# 1. What lies where in tensor memory's 512 columns? If two things share columns, what orders them?
# 2. How many registers does a thread need for a row of scores, and does the CTA have them?
# 3. Who rescales the output? How do they know that no MMA is adding to it just then?
# 4. What is the reference before the first block, so that nothing computes `inf - inf`?
# 5. In what order are the MMAs issued, and what runs during each softmax?
# 6. For a block, how many cycles do the tensor core and the exp2 unit each need?
# 7. How many CTAs does the timed shape give you, for 148 SMs?
#
# ## Milestones
#
# The rate is modelled on a B200, and counts both products. The reference is as fast as module 5's
# ping-pong kernel.
#
# | Milestone | Points |
# |---|---|
# | Right, on the tensor core | 8 |
# | 600 TFLOP/s: loads, MMAs and softmax overlap | 4 |
# | Within 5% of the reference's time | 8 |


# %% answer="project.attention"
### BEGIN SOLUTION
def attention(heads, tokens, stages=4, by_cubic=8):
    blocks, scale = tokens // 128, math.log2(math.e) / math.sqrt(128)
    before, after = (T.ptx[f"tcgen05.fence::{when}_thread_sync"] for when in ("before", "after"))
    read, written = (T.ptx[f"tcgen05.wait::{what}.sync.aligned"] for what in ("ld", "st"))

    def two_tiles(address, dtype):
        apart = 128 if dtype == "float32" else 256
        layout = TileLayout(S[(2, 128, 128) : (apart @ TCol, 1 @ TLane, 1 @ TCol)])
        return T.decl_buffer(
            (2, 128, 128), dtype, scope="tmem", allocated_addr=address, layout=layout
        )

    def rows(row):
        return row.view(128, int(row.shape[0]), layout=wg_local_layout(int(row.shape[0])))

    def cut(part):
        return slice(32 * part, 32 * part + 32)

    @T.inline
    def powers_of_two(x, first):
        for i in T.unroll(32 - by_cubic):
            T.ptx.ex2.approx.ftz.f32(x[first + i], x[first + i])
        rest, whole, power = [T.alloc_local((by_cubic,), "float32") for _ in range(3)]
        for i in T.unroll(by_cubic):
            rest[i] = T.max(x[first + 32 - by_cubic + i], T.float32(-126))
        Tx.add(whole, rest, T.float32(3 << 22), rounding_mode="rm")
        Tx.sub(power, whole, T.float32(3 << 22))
        Tx.sub(rest, rest, power)
        Tx.fma(power, rest, T.float32(0.077068), T.float32(0.227644))
        Tx.fma(power, power, rest, T.float32(0.695117))
        Tx.fma(power, power, rest, T.float32(1))
        for i in T.unroll(by_cubic):
            exponent: T.let = T.reinterpret("int32", whole[i]) << 23
            joined: T.let = T.reinterpret("int32", power[i]) + exponent
            x[first + 32 - by_cubic + i] = T.reinterpret("float32", joined)

    @T.prim_func
    def kernel(
        Q: T.Buffer((heads, tokens, 128), "float16"),
        K: T.Buffer((heads, tokens, 128), "float16"),
        V: T.Buffer((heads, tokens, 128), "float16"),
        Out: T.Buffer((heads, tokens, 128), "float16"),
    ):
        T.device_entry()
        T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})
        stretch, head = T.cta_id([tokens // 256, heads])
        warpgroup = T.warpgroup_id([3])
        warp = T.warp_id_in_wg([4])
        thread = T.thread_id_in_wg([128])

        pool = T.SMEMPool()
        queries = pool.alloc_tcgen05_mma_AB((2, 128, 128), "float16")
        ring = pool.alloc_tcgen05_mma_AB((stages, 128, 128), "float16")
        asked = TMABar(pool, 2)
        filled = TMABar(pool, stages)
        emptied = TCGen05Bar(pool, stages)
        scored = TCGen05Bar(pool, 2)
        begun = MBarrier(pool, 2)
        weighed = MBarrier(pool, 2)
        slot = pool.alloc((1,), "uint32")
        pool.commit()
        asked.init(1)
        filled.init(1)
        emptied.init(1)
        scored.init(1)
        begun.init(128)
        weighed.init(128)
        if warpgroup == 2 and warp == 2:
            T.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"](
                slot.ptr_to([0]), T.uint32(512)
            )
            T.ptx["tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned"]()
        T.ptx["fence.proxy.async.shared::cta"]()
        before()
        T.cuda.cta_sync()
        after()
        # All 512 columns are ours, so they start at 0.
        scores = two_tiles(0, "float32")
        weights = two_tiles(64, "float16")
        output = two_tiles(256, "float32")

        @T.inline
        def fetch(target, source, start, barrier, index):
            barrier.arrive(index, 128 * 128 * 2)
            box = T.meta_var(source[head, start : start + 128, :])
            Tx.copy_async(
                target[index, :, :], box, dispatch="tma_auto", mbar=barrier.ptr_to([index])
            )

        @T.inline
        def feed(source, block, turn):
            emptied.wait(turn % stages, turn // stages % 2 ^ 1)
            fetch(ring, source, block * 128, filled, turn % stages)

        @T.inline
        def score(tile, turn):
            if tile == 0:
                filled.wait(turn % stages, turn // stages % 2)
                after()
            keys = T.meta_var(ring[turn % stages, :, :])
            Tx.gemm_async(scores[tile, :, :], queries[tile, :, :], keys, dispatch="tcgen05")
            if tile == 1:
                emptied.arrive(turn % stages)

        @T.inline
        def gather(tile, block, keys, ready, adds):
            ready.wait(tile, block % 2)
            after()
            p, v = T.meta_var((weights[tile, :, keys], ring[(2 * block + 1) % stages, keys, :]))
            Tx.gemm_async(output[tile, :, :], p, v, transB=True, accum=adds, dispatch="tcgen05")

        if warpgroup == 2:
            T.ptx["setmaxnreg.dec.sync.aligned.u32"](56)
            if warp == 0:
                if T.cuda.elect_sync():
                    for block in T.serial(blocks, unroll=False):
                        feed(K, block, 2 * block)
                        if block == 0:
                            for tile in T.unroll(2):
                                fetch(queries, Q, stretch * 256 + tile * 128, asked, tile)
                        feed(V, block, 2 * block + 1)
            elif warp == 1:
                if T.cuda.elect_sync():
                    for tile in T.unroll(2):
                        asked.wait(tile, 0)
                        score(tile, 0)
                        scored.arrive(tile)
                    for block in T.serial(blocks, unroll=False):
                        filled.wait((2 * block + 1) % stages, (2 * block + 1) // stages % 2)
                        for tile in T.unroll(2):
                            gather(tile, block, slice(0, 96), begun, block > 0)
                            gather(tile, block, slice(96, 128), weighed, True)
                            if tile == 1:
                                emptied.arrive((2 * block + 1) % stages)
                            if block + 1 < blocks:
                                score(tile, 2 * block + 2)
                            scored.arrive(tile)  # after the last block: the output is whole
        else:
            T.ptx["setmaxnreg.inc.sync.aligned.u32"](224)
            x = T.alloc_local((128,), "float32")
            sums = T.alloc_local((32,), "float32")
            halves = T.alloc_local((32,), "float16")
            one = T.alloc_local((1,), "float32")
            reference = T.float32(-1e30)
            total = T.float32(0)
            for block in T.serial(blocks, unroll=False):
                scored.wait(warpgroup, block % 2)
                after()
                for part in T.unroll(4):
                    Tx.wg.copy_async(rows(x)[:, cut(part)], scores[warpgroup, :, cut(part)])
                read()
                Tx.max(one, x)
                if T.cuda.any_sync(0xFFFFFFFF, one[0] * scale > reference + 8) != 0:
                    moved = T.max(reference, one[0] * scale)
                    factor = T.exp2(reference - moved)
                    reference = moved
                    total = total * factor
                    if block > 0:
                        for part in T.unroll(4):
                            Tx.wg.copy_async(rows(sums), output[warpgroup, :, cut(part)])
                            read()
                            Tx.mul(sums, sums, factor)
                            Tx.wg.copy_async(output[warpgroup, :, cut(part)], rows(sums))
                Tx.fma(x, x, T.float32(scale), -reference)
                for part in T.unroll(4):
                    powers_of_two(x, 32 * part)
                    Tx.cast(halves, x[cut(part)])
                    Tx.wg.copy_async(weights[warpgroup, :, cut(part)], rows(halves))
                    if part >= 2:
                        written()
                        before()
                        if part == 2:
                            begun.arrive(warpgroup)
                        else:
                            weighed.arrive(warpgroup)
                Tx.sum(one, x)
                total = total + one[0]

            scored.wait(warpgroup, blocks % 2)
            after()
            for part in T.unroll(4):
                Tx.wg.copy_async(rows(sums), output[warpgroup, :, cut(part)])
                read()
                Tx.mul(sums, sums, 1 / total)
                Tx.cast(halves, sums)
                Tx.wg.copy(queries[warpgroup, :, cut(part)], rows(halves))
            T.ptx["fence.proxy.async.shared::cta"]()
            T.cuda.warpgroup_sync(1 + warpgroup)
            if thread == 0:
                top: T.let = stretch * 256 + warpgroup * 128
                Tx.copy_async(
                    Out[head, top : top + 128, :], queries[warpgroup, :, :], dispatch="tma_auto"
                )
                T.ptx["cp.async.bulk.commit_group"]()
                T.ptx["cp.async.bulk.wait_group"](0)

        before()
        T.cuda.cta_sync()
        after()
        if warpgroup == 2 and warp == 2:
            T.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"](slot[0], T.uint32(512))

    return kernel


### END SOLUTION
### BEGIN STARTER
# def attention(heads, tokens):
#     todo("a whole kernel, of 90 lines at first and about 180 in the end")
### END STARTER


# %% test="project.attention"
check("project.attention", attention)

# %% [markdown] why="project.attention"
# Two query tiles take turns, as in module 5, but there is no correction warpgroup. A commit covers
# every MMA issued before it, so when a tile's new scores have arrived its last values have too, and
# the softmax threads may rescale their own rows. With a threshold of 8 that is rare enough to leave
# on the critical path. The queries are dead at the end, so their tiles stage the output.

# %% [markdown] question="project.attention_design" points=2
# **Question.** Module 5's kernel has a warpgroup for correction, and is persistent. The timed shape
# here needs neither. Describe inputs or a shape for which each would earn its keep.
#
# ### BEGIN RUBRIC
# - 1 point: correction, for scores that keep rising, so that most blocks rescale. A separate
#   warpgroup does that beside the exponentials, and not before them.
# - 1 point: persistence, for many waves of short or uneven tasks, as with a causal mask. A
#   persistent CTA sets up once, and loads the next task while it writes out the last.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# You have written a pipeline with three kinds of worker and a loop in it, from a blank cell. It
# still runs only when the course calls it. The last project puts a kernel in a model.
