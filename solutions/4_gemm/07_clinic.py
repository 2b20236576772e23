# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 90}
# ---

# %% [markdown]
# # The clinic
#
# Here are eleven small GEMMs with one fault each, all of kinds that people really write. For each,
# run the check, read the report, and repair the kernel. A repair is one to three lines, and must
# keep the kernel's design. The last three cases introduce the debugger. Allow an hour and a half.
#
# A real card gives no findings. It hangs, or gives wrong numbers, or worst of all gives right ones
# today. So each case also says how it would look there. Those descriptions follow from the rules in
# NVIDIA's PTX manual; they are not recordings from a card.

# %%
from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TCGen05Bar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TileLayout

from autograder import check, debug, todo
from autograder.kit.gemm import HALF, Workspace, read_sums, span, write_sums
from autograder.views.listing import generated_code

# %% [markdown]
# ## A method
#
# ![](figure:wait_cycle)
#
# 1. **Read all of the finding.** The line that waits or reads is where the fault shows. Its cause
#    is usually in another role, or in the set-up. A line's number counts from the top of its own
#    cell, which may be the cell of shared code.
# 2. **For a hang, do the books of one barrier.** How many arrivals and bytes does a phase expect,
#    who supplies them, and which parity does each waiter start with?
# 3. **For a race, follow one buffer.** Who writes it, who reads it, and what tells the next writer
#    that the reader has *finished*? For an engine, having started is not having finished.
# 4. **For wrong numbers with no race, look at where they are.** Whole tiles point to scheduling,
#    and a pattern that repeats every 8 rows to a swizzle.
#
# Every kernel here is one CTA. They share the code below, which has no faults. The `start_` helpers
# only start work: arriving and waiting are left to the caller.


# %%
def one_cta(body, M, N, K, **workspace):
    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        T.cta_id([1])
        cta = Workspace(K, b_rows=N, **workspace)
        body(cta, A, B, D)
        cta.close()

    return kernel


@T.inline
def open_with_counts_of_one(cta):
    cta.loaded.init(1)
    cta.consumed.init(1)
    cta.summed.init(1)
    cta.open()


@T.inline
def start_loads(cta, A, B, k, stage, m=0):
    """Start loading 128 x 64 of A and N x 64 of B. The bytes count on `cta.loaded[stage]`."""
    counted = T.meta_var({"dispatch": "tma_auto", "mbar": cta.loaded.ptr_to([stage])})
    Tx.copy_async(cta.B[stage, :, :], B[:, span(k, 64)], **counted)
    Tx.copy_async(cta.A[stage, :, :], A[span(m, 128), span(k, 64)], **counted)


@T.inline
def start_mma(cta, k, stage):
    sums = T.meta_var(cta.sums[:, : cta.B.shape[1]])
    T.ptx["tcgen05.fence::after_thread_sync"]()
    Tx.gemm_async(sums, cta.A[stage, :, :], cta.B[stage, :, :], accum=k > 0, dispatch="tcgen05")


@T.inline
def sum_in_turns(cta, A, B, m=0):
    """One thread sums tile `m` through stage 0. The sums are complete on return."""
    for k in range(cta.blocks):
        cta.loaded.arrive(0, (128 + cta.B.shape[1]) * 128)
        start_loads(cta, A, B, k, 0, m)
        cta.loaded.wait(0, (m * cta.blocks + k) % 2)
        start_mma(cta, k, 0)
        cta.consumed.arrive(0)
        cta.consumed.wait(0, (m * cta.blocks + k) % 2)


@T.inline
def start_store(cta, D, m, n):
    """Start storing the staging buffer, 64 columns wide, as a group of its own."""
    Tx.copy_async(D[span(m, 128), span(n, 64)], cta.staging[0, :, :], dispatch="tma_auto")
    T.ptx["cp.async.bulk.commit_group"]()


@T.inline
def write_when_summed(cta, D):
    """The whole CTA meets, and its first warpgroup writes D."""
    cta.sync()
    if cta.warpgroup == 0:
        cta.summed.wait(0, 0)
        write_sums(cta, D, 0, 0)


# %% [markdown]
# ## Case 1: a ring of three
#
# A loader and an issuer share three stages. *On a card:* the launch never returns, whatever the
# shape. `nvidia-smi` shows the GPU fully busy, since a waiting warp counts as running.


# %% answer="clinic.ring"
@T.inline
def ring_body(cta, A, B, D):
    open_with_counts_of_one(cta)
    ### BEGIN SOLUTION
    feed = PipelineState(3, phase=1)
    ### END SOLUTION
    ### BEGIN STARTER
    # feed = PipelineState(3, phase=0)
    ### END STARTER
    ring = PipelineState(3, phase=0)
    if cta.thread == 0:
        for k in range(cta.blocks):
            cta.consumed.wait(feed.stage, feed.phase)
            cta.loaded.arrive(feed.stage, 32768)
            start_loads(cta, A, B, k, feed.stage)
            feed.advance()
    elif cta.thread == 32:
        for k in range(cta.blocks):
            cta.loaded.wait(ring.stage, ring.phase)
            start_mma(cta, k, ring.stage)
            cta.consumed.arrive(ring.stage)
            ring.advance()
        cta.summed.arrive(0)
    write_when_summed(cta, D)


def ring_of_three(M, N, K):
    return one_cta(ring_body, M, N, K, stages=3)


# %% test="clinic.ring"
check("clinic.ring", ring_of_three)

# %% [markdown] why="clinic.ring"
# A starting phase. The loader waited for a stage to be consumed before it had loaded anything. A
# role that waits for "free" starts at phase 1, which a fresh barrier lets through. The sign is a
# deadlock in which no barrier has had any arrival.

# %% [markdown]
# ## Case 2: a narrow tile
#
# This kernel was right for N = 128, and has been adapted to N = 64. *On a card:* a hang that looks
# just like case 1. The opposite slip would not hang at first: the MMA would start on a block that
# is still arriving.


# %% answer="clinic.narrow"
@T.inline
def narrow_body(cta, A, B, D):
    open_with_counts_of_one(cta)
    if cta.thread == 0:
        for k in range(cta.blocks):
            start_loads(cta, A, B, k, 0)
            ### BEGIN SOLUTION
            cta.loaded.arrive(0, (128 + 64) * 64 * 2)
            ### END SOLUTION
            ### BEGIN STARTER
            # cta.loaded.arrive(0, 2 * 128 * 64 * 2)
            ### END STARTER
            cta.loaded.wait(0, k & 1)
            start_mma(cta, k, 0)
            cta.consumed.arrive(0)
            cta.consumed.wait(0, k & 1)
    cta.sync()
    write_sums(cta, D, 0, 0, width=64)


def narrow_tile(M, N, K):
    return one_cta(narrow_body, M, N, K)


# %% test="clinic.narrow"
check("clinic.narrow", narrow_tile)

# %% [markdown] why="clinic.narrow"
# A byte count. The barrier still expected two full blocks, and waited for 8,192 bytes that nobody
# sends. Compute such counts from the shapes of the buffers. Announcing the bytes after starting the
# loads looks suspect, but is legal: the phase cannot complete without that arrival.

# %% [markdown]
# ## Case 3: ReLU on the way in
#
# This one computes `relu(A) @ B.T`. A warpgroup rewrites each block of `A` in shared memory, and a
# new barrier, `ready`, hands it on to the issuer. *On a card:* a hang in some runs, and in others a
# result in which some bands of 32 rows have missed their ReLU.


# %% answer="clinic.relu"
@T.inline
def relu_body(cta, A, B, D):
    ready = MBarrier(cta.pool, 1)
    ### BEGIN SOLUTION
    ready.init(4)
    ### END SOLUTION
    ### BEGIN STARTER
    # ready.init(1)
    ### END STARTER
    open_with_counts_of_one(cta)
    if cta.warpgroup == 0:
        block = T.wg_reg_tile(64, HALF)
        row = block.local()
        for k in range(cta.blocks):
            cta.loaded.wait(0, k % 2)
            Tx.wg.copy(block[:, :], cta.A[0, :, :])
            for j in T.unroll(64):
                row[j] = T.max(row[j], T.float16(0))
            Tx.wg.copy(cta.A[0, :, :], block[:, :])
            T.ptx["fence.proxy.async.shared::cta"]()
            T.cuda.warp_sync()
            if cta.lane == 0:
                ready.arrive(0)
    elif cta.thread == 0:
        for k in range(cta.blocks):
            cta.loaded.arrive(0, 32768)
            start_loads(cta, A, B, k, 0)
            ready.wait(0, k % 2)
            start_mma(cta, k, 0)
            cta.consumed.arrive(0)
            cta.consumed.wait(0, k % 2)
        cta.summed.arrive(0)
    write_when_summed(cta, D)


def relu_first(M, N, K):
    return one_cta(relu_body, M, N, K, warpgroups=2)


# %% test="clinic.relu"
check("clinic.relu", relu_first)

# %% [markdown] why="clinic.relu"
# An arrival count. `cta.lane == 0` holds once in each of four warps, so a barrier of count 1 went
# through four phases per block, and the first warp to finish released the issuer. A count that is
# too high always hangs. One that is too low is worse, because it sometimes works.

# %% [markdown]
# ## Case 4: a writer of its own
#
# One CTA works down several tiles. Its epilogue was moved into a role from a kernel that had none.
# *On a card:* it can pass a test with one tile, and hangs with two.


# %% answer="clinic.writer"
@T.inline
def writer_body(cta, A, B, D):
    cta.drained.init(1)
    open_with_counts_of_one(cta)
    values = T.wg_reg_tile(64, HALF)
    if cta.warpgroup == 0:
        for m in range(D.shape[0] // 128):
            cta.summed.wait(0, m % 2)
            read_sums(cta, values, 0)
            Tx.wg.copy(cta.staging[0, :, :], values[:, :])
            T.ptx["fence.proxy.async.shared::cta"]()
            ### BEGIN SOLUTION
            T.cuda.warpgroup_sync(1)
            ### END SOLUTION
            ### BEGIN STARTER
            # T.cuda.cta_sync()
            ### END STARTER
            if cta.thread == 0:
                start_store(cta, D, m, 0)
                T.ptx["cp.async.bulk.wait_group"](0)
                cta.drained.arrive(0)
    elif cta.thread == 0:
        for m in range(D.shape[0] // 128):
            cta.drained.wait(0, (m + 1) % 2)
            sum_in_turns(cta, A, B, m)
            cta.summed.arrive(0)


def own_writer(M, N, K):
    return one_cta(writer_body, M, N, K, warpgroups=2, staging=(1, 64))


# %% test="clinic.writer"
check("clinic.writer", own_writer)

# %% [markdown] why="clinic.writer"
# A CTA barrier inside a role. It waits for every warp, and one of them is waiting for the writer.
# With one tile it can pair up with the barrier in `cta.close()` by accident. Inside a role, use a
# numbered barrier that counts only the role's threads.

# %% [markdown]
# ## Case 5: copies by threads
#
# No TMA here: the threads bring in the operands. *On a card:* most likely right in every test. A
# stale operand needs unlucky timing, which another compiler, clock or neighbour may supply.


# %% answer="clinic.threads"
@T.inline
def threads_body(cta, A, B, D):
    open_with_counts_of_one(cta)
    for k in range(cta.blocks):
        Tx.cta.copy(cta.B[0, :, :], B[:, span(k, 64)])
        ### BEGIN SOLUTION
        Tx.cta.copy(cta.A[0, :, :], A[:, span(k, 64)])
        T.ptx["fence.proxy.async.shared::cta"]()
        ### END SOLUTION
        ### BEGIN STARTER
        # Tx.cta.copy(cta.A[0, :, :], A[:, span(k, 64)])
        ### END STARTER
        cta.sync()
        if cta.thread == 0:
            start_mma(cta, k, 0)
            cta.consumed.arrive(0)
        cta.consumed.wait(0, k & 1)
        T.ptx["fence.proxy.async"]()
    write_sums(cta, D, 0, 0)


def thread_copies(M, N, K):
    return one_cta(threads_body, M, N, K)


# %% test="clinic.threads"
check("clinic.threads", thread_copies)

# %% [markdown] why="clinic.threads"
# A missing fence. A barrier orders threads with threads. The tensor core and TMA reach shared
# memory by another route, the async proxy, and only `fence.proxy.async` orders the two routes. The
# `tcgen05` fences in `cta.sync()` are about tensor memory, and do not help.

# %% [markdown]
# ## Case 6: a wide tile
#
# A tile of 256 columns leaves through a staging buffer of 64. *On a card:* some rows of `D` hold
# values that belong 64 columns to their right. Which rows changes from run to run, and there are
# more when the memory system is busy.


# %% answer="clinic.wide"
@T.inline
def wide_body(cta, A, B, D):
    open_with_counts_of_one(cta)
    if cta.thread == 0:
        sum_in_turns(cta, A, B)
    values = T.wg_reg_tile(64, HALF)
    for piece in range(4):
        cta.sync()
        read_sums(cta, values, piece * 64)
        Tx.wg.copy(cta.staging[0, :, :], values[:, :])
        T.ptx["fence.proxy.async.shared::cta"]()
        cta.sync()
        if cta.thread == 0:
            ### BEGIN SOLUTION
            start_store(cta, D, 0, piece)
            T.ptx["cp.async.bulk.wait_group.read"](0)
            ### END SOLUTION
            ### BEGIN STARTER
            # start_store(cta, D, 0, piece)
            ### END STARTER
    T.ptx["cp.async.bulk.wait_group"](0)


def wide_tile(M, N, K):
    return one_cta(wide_body, M, N, K, staging=(1, 64))


# %% test="clinic.wide"
check("clinic.wide", wide_tile)

# %% [markdown] why="clinic.wide"
# An undrained store. The barriers ordered the threads, but nobody waited for TMA to finish reading
# the buffer before the next piece went in. Only the thread that issued a store can wait for it, and
# the barrier at the top of the loop passes the news on. `.read` is enough: the buffer is free long
# before the bytes reach global memory.

# %% [markdown]
# ## Case 7: an epilogue by hand
#
# The author wanted control of the shared stores, and computes their addresses through an unswizzled
# view of the staging buffer. *On a card:* wrong in the same places in every run, while any test
# with constant matrices passes.


# %% answer="clinic.by_hand"
@T.inline
def by_hand_body(cta, A, B, D):
    open_with_counts_of_one(cta)
    if cta.thread == 0:
        sum_in_turns(cta, A, B)
    cta.sync()
    values = T.wg_reg_tile(64, HALF)
    read_sums(cta, values, 0)
    row = values.local()
    raw = cta.staging.view(128, 64, layout=TileLayout(S[(128, 64)]))
    for chunk in T.unroll(8):  # of 16 bytes
        ### BEGIN SOLUTION
        place: T.let = chunk ^ (cta.thread % 8)
        ### END SOLUTION
        ### BEGIN STARTER
        # place: T.let = chunk ^ (cta.thread // 2 % 4)
        ### END STARTER
        for j in T.vectorized(8):
            raw[cta.thread, place * 8 + j] = row[chunk * 8 + j]
    T.ptx["fence.proxy.async.shared::cta"]()
    cta.sync()
    if cta.thread == 0:
        start_store(cta, D, 0, 0)
        T.ptx["cp.async.bulk.wait_group"](0)


def by_hand(M, N, K):
    return one_cta(by_hand_body, M, N, K, staging=(1, 64))


# %% test="clinic.by_hand"
check("clinic.by_hand", by_hand)

# %% [markdown] why="clinic.by_hand"
# A swizzle mismatch. The threads wrote with the 64-byte pattern, and TMA read with the 128-byte one
# that the buffer was declared with. No rule is broken, so no checker can object: only the numbers
# show it. Each row has the right values, in shuffled chunks of 16 bytes. A `Tx.wg.copy` into
# `cta.staging` is safer, since one layout then serves both sides.

# %% [markdown]
# ## Reading the generated CUDA
#
# When a line looks right and behaves wrongly, see what it became. `generated_code` shows a kernel's
# CUDA and PTX. Skip the helper functions at the top of the CUDA and find `__global__`. Each helper
# wraps one PTX instruction, and is named after it.
#
# | Search for | To see |
# |---|---|
# | `mbarrier_init` | each barrier's address in the shared pool, and its count |
# | `expect_tx` | the bytes that a phase waits for |
# | `mbarrier_wait` | the address and the parity of a wait |
# | `mbarrier_arrive`, `tcgen05_commit` | an arrival by a thread now, or by the tensor core later |
# | `tcgen05_mma` | four per block, since one instruction covers 16 of K |
# | `g2s`, `s2g` | TMA loads and stores, with coordinates innermost first |
# | `threadIdx.x`, `warp_id_in_cta` | the conditions that make the roles |
#
# ## Case 8: a ring without cursors
#
# This ring works out stages and phases from `k`. *On a card:* right as long as a load takes longer
# than the MMAs queued before it. Wrong sums appear when someone makes the loads faster, or the
# MMAs larger. After reading the finding, run the cell below the check, and look at what follows the
# four MMAs.


# %% answer="clinic.counted"
@T.inline
def counted_body(cta, A, B, D):
    ### BEGIN SOLUTION
    free = TCGen05Bar(cta.pool, 2)
    ### END SOLUTION
    ### BEGIN STARTER
    # free = MBarrier(cta.pool, 2)
    ### END STARTER
    free.init(1)
    open_with_counts_of_one(cta)
    if cta.thread == 0:
        for k in range(cta.blocks):
            if k >= 2:
                free.wait(k % 2, (k - 2) // 2 % 2)
            cta.loaded.arrive(k % 2, 32768)
            start_loads(cta, A, B, k, k % 2)
    elif cta.thread == 32:
        for k in range(cta.blocks):
            cta.loaded.wait(k % 2, k // 2 % 2)
            start_mma(cta, k, k % 2)
            free.arrive(k % 2)
        cta.summed.arrive(0)
    write_when_summed(cta, D)


def counted_ring(M, N, K):
    return one_cta(counted_body, M, N, K, stages=2)


# %% test="clinic.counted"
check("clinic.counted", counted_ring)

# %% [markdown] why="clinic.counted"
# A slot released early. `MBarrier.arrive` is an arrival by the thread, at once, when the MMA has
# only been issued. `TCGen05Bar.arrive` is `tcgen05.commit`, which makes the tensor core arrive when
# it has finished. The two calls look alike in Python, and nothing alike in the CUDA.

# %% tags=["explore", "spoiler"]
generated_code(counted_ring(128, 128, 320))

# %% [markdown] question="clinic.testing" points=2
# **Question.** Suppose that you had a card and no simulator, and tested each of these eight kernels
# once against torch on random inputs. Which faults could pass that test, and why? How does the
# simulator find them in a single run?
#
# ### BEGIN RUBRIC
# - 1 point: the races, cases 5, 6 and 8 (and 3; also 4 with a single tile). Their results depend on
#   timing, and the usual timing may be the harmless one. Cases 1, 2 and 7 fail every time.
# - 1 point: the simulator tracks which accesses are *ordered* by barriers, commits and fences. It
#   reports two conflicting accesses with no such chain between them, even if the numbers are right.
# ### END RUBRIC

# %% [markdown]
# ## When no rule is broken
#
# The last three kernels neither race nor hang, so the check can only say that their numbers are
# wrong. The simulator held every value on the way, though. `debug` runs the failed case again and
# records it, and you can then stop at any line, in any warp, and go forwards or back.
#
# | To learn | Use |
# |---|---|
# | what a wrong element was made from | the Trail tab, or `d.follow("D", row, column)` |
# | what a buffer holds at some line | a line's number and the Tensors tab, or `d.stop_at(...)` |
# | where a NaN began | First NaN, or `d.first_nan()` |
#
# `debug` takes the kernel of the last check, so check again after each edit.
#
# ## Case 9: a rotation
#
# The epilogue turns each pair of columns `(x, y)` into `(0.6 x - 0.8 y, 0.8 x + 0.6 y)`, as a
# rotary position embedding does. *On a card:* every other column is wrong, in every run.
#
# Run the check and the cell after it, and open the Trail tab. It lists the writes that led to one
# wrong element, the last first. Ask of each: are these the inputs that belong here?


# %% answer="clinic.rotation"
@T.inline
def rotation_body(cta, A, B, D):
    open_with_counts_of_one(cta)
    if cta.thread == 0:
        sum_in_turns(cta, A, B)
    cta.sync()
    exact = T.wg_reg_tile(64, "float32")
    read_sums(cta, exact, 0)
    pairs = exact.local()
    for j in T.unroll(32):
        ### BEGIN SOLUTION
        x = pairs[2 * j]
        y = pairs[2 * j + 1]
        ### END SOLUTION
        ### BEGIN STARTER
        # x, y = T.meta_var((pairs[2 * j], pairs[2 * j + 1]))
        ### END STARTER
        pairs[2 * j] = 0.6 * x - 0.8 * y
        pairs[2 * j + 1] = 0.8 * x + 0.6 * y
    rounded = T.wg_reg_tile(64, HALF)
    Tx.wg.cast(rounded[:, :], exact[:, :])
    Tx.wg.copy(D[:, :], rounded[:, :])


def rotated(M, N, K):
    return one_cta(rotation_body, M, N, K)


# %% test="clinic.rotation"
check("clinic.rotation", rotated)

# %% tags=["explore", "spoiler"]
debug("clinic.rotation")

# %% [markdown] why="clinic.rotation"
# An update in place. `T.meta_var` names an expression and copies nothing, so `x` was read again
# after the first assignment had replaced it. The trail shows that: an input of the odd column was
# written by the line above, and did not come from tensor memory. A plain assignment makes a copy.

# %% [markdown]
# ## Case 10: there and back
#
# One CTA works down several tiles. It walks K forwards for one tile and backwards for the next, so
# that the block of `B` at the turn is loaded only once. *On a card:* right with one tile. Later
# tiles are a little off everywhere.
#
# Stop at an MMA, and compare its operands with the blocks that you meant it to have. Buffers come
# out as torch tensors, in the shape that was declared and without the swizzle.


# %% answer="clinic.turning"
@T.inline
def turning_body(cta, A, B, D):
    open_with_counts_of_one(cta)
    counted = T.meta_var({"dispatch": "tma_auto", "mbar": cta.loaded.ptr_to([0])})
    for m in range(D.shape[0] // 128):
        if cta.thread == 0:
            for step in range(cta.blocks):
                ### BEGIN SOLUTION
                k: T.let = T.Select(m % 2 == 0, step, cta.blocks - 1 - step)
                ### END SOLUTION
                ### BEGIN STARTER
                # k: T.let = T.Select(m % 2 == 0, step, cta.blocks - step)
                ### END STARTER
                if m > 0 and step == 0:
                    cta.loaded.arrive(0, 128 * 128)
                else:
                    cta.loaded.arrive(0, (128 + 64) * 128)
                    Tx.copy_async(cta.B[0, :, :], B[:, span(k, 64)], **counted)
                Tx.copy_async(cta.A[0, :, :], A[span(m, 128), span(k, 64)], **counted)
                cta.loaded.wait(0, (m * cta.blocks + step) % 2)
                start_mma(cta, step, 0)
                cta.consumed.arrive(0)
                cta.consumed.wait(0, (m * cta.blocks + step) % 2)
        cta.sync()
        write_sums(cta, D, m, 0, width=64)
        cta.sync()


def there_and_back(M, N, K):
    return one_cta(turning_body, M, N, K)


# %% test="clinic.turning"
check("clinic.turning", there_and_back)

# %% tags=["explore", "spoiler"]
d = debug("clinic.turning")
d.stop_at("start_mma(cta, step, 0)", m=0, step=2)  # try other tiles and steps
blocks = d["A"].split(64, dim=1)
[k for k, block in enumerate(blocks) if any(d["cta.A"][0].equal(t) for t in block.split(128))]

# %% [markdown] why="clinic.turning"
# Off by one on the way back. The first load of an odd tile lay wholly outside `A`, and TMA fills
# such a box with zeros and counts its bytes as usual. Block 0 was never reached, so the next tile
# also began with the wrong block of `B`. A thread's load would have been reported as out of bounds.

# %% [markdown]
# ## Case 11: an activation
#
# This one computes `tanh(A @ B.T)`. *On a card:* right on the small numbers that its author tried.
# In training, the loss becomes NaN after some hours.
#
# Press First NaN. The line that stores a NaN is seldom the one that made it.


# %% answer="clinic.activation"
@T.inline
def activation_body(cta, A, B, D):
    open_with_counts_of_one(cta)
    if cta.thread == 0:
        sum_in_turns(cta, A, B)
    cta.sync()
    sums = T.wg_reg_tile(64, "float32")
    read_sums(cta, sums, 0)
    own = sums.local()
    for j in T.unroll(64):
        ### BEGIN SOLUTION
        grown: T.let = T.exp(2 * T.min(own[j], T.float32(20)))
        ### END SOLUTION
        ### BEGIN STARTER
        # grown: T.let = T.exp(2 * own[j])
        ### END STARTER
        own[j] = (grown - 1) / (grown + 1)
    halves = T.wg_reg_tile(64, HALF)
    Tx.wg.cast(halves[:, :], sums[:, :])
    Tx.wg.copy(D[:, :], halves[:, :])


def activated(M, N, K):
    return one_cta(activation_body, M, N, K)


# %% test="clinic.activation"
check("clinic.activation", activated)

# %% tags=["explore", "spoiler"]
debug("clinic.activation")

# %% [markdown] why="clinic.activation"
# An overflow. A float32 ends near `exp(88.7)`, so a sum above 44.4 made `grown` infinite, and
# infinity over infinity is NaN. Just below that, a card's fast division gives 0. `tanh` has rounded
# to 1 long before 20, so the clamp changes no result. `1 - 2 / (grown + 1)` is safe too.

# %% [markdown]
# ## What to take away
#
# Four of these faults were in a barrier's books: a phase, bytes, a count, and who takes part. Three
# forgot that an engine runs on its own time. One had two descriptions of one layout, and three
# were plain arithmetic. When you design a kernel, write the table of its barriers first, and test
# it with more blocks than stages and more tiles than CTAs. A real card will not tell you when a
# race is there. When numbers are wrong, follow one element back to its first wrong input.
