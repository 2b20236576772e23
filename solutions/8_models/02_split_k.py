# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 90}
# ---

# %% [markdown]
# # Split-K
#
# A server decodes 16 to 128 requests together, so its GEMMs are skinny: a few rows of `X` against
# all of `W`. They should take no longer than a GEMV, but they have too few tiles to keep a card
# busy. You will split each tile's sum among several CTAs, and add the parts up in three ways. The
# last is quicker than `torch.mm`, measured on a Hopper card. Allow 90 minutes.

# %%
from tvm.backend.cuda.lang.pipeline import TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.hopper.instructions import fence_for_engines
from autograder.kit.skinny import BF16, TILE, Cta, span, then_rounded
from autograder.views.timeline import timeline

# %% [markdown]
# ## Too few tiles
#
# A tile here is all of the tokens by 64 columns of `Y`. With `N` = 4,096 that is 64 tiles, so half
# of an H100's 132 SMs would have nothing to do. That matters even though HBM is the limit, because
# one SM can take in only about 68 bytes a cycle, and `X` comes the same way. Narrower tiles would
# fill the card, but every one of them needs all of `X`.
#
# ![](figure:split_k)
#
# **Split-K** cuts the other way. Each of `splits` CTAs sums a slice of `K` for the same tile, so no
# byte is loaded more often than before. What it adds is a **reduction**: the partial sums must
# meet, in float32, before anything is rounded.
#
# **Predict.** With 128 tokens and `K` = 4,096, how many bytes does a CTA load for a whole tile, and
# how long does that take at 68 bytes a cycle and 2 GHz? HBM needs 11 µs for all of `W`.
#
# ## What is given
#
# `Cta` is module 6's main loop, with one warp that loads and four or eight that multiply. It
# computes `W @ X.T`, because a `wgmma` always has 64 rows but may have as few as 8 columns. With
# `arch="sm_100a"` it uses `mma.sync`, and your kernels then run on Blackwell unchanged.
#
# | In `cta` | |
# |---|---|
# | `blocks` | `K // 128`; a **block** is 128 of `K` |
# | `warp`, `lane`, `thread`, `is_loader` | who this thread is |
# | `warps`, `threads` | how many multiply |
# | `open(tile, first)` | every thread, once: sets up the ring, and prefetches block `first` |
# | `load(tile, first, count)` | one thread of the loader: feeds `count` blocks to the ring |
# | `multiply(count)` | the other warps: `acc` becomes the sum over that many blocks |
# | `acc`, `pieces` | this thread's sums, in `pieces` **pieces** of four registers |
# | `position(i)` | the token, and the column of the tile, that `acc[i]` belongs to |
# | `sync()` | a barrier for the warps that multiply |
# | `store(Y, tile, first, count)` | those warps round `count` pieces, and write them by TMA |
#
# A server cannot compile a kernel for every size of batch. It builds one each for `rows` = 16, 32,
# 64 and 128, and uses the smallest that fits. The true count `M` is known only at the launch, from
# the shape of `X`. TMA loads zeros for the tokens beyond it, and drops them from a store. Here is
# the kernel with no split.


# %%
def unsplit(N, K, rows, arch="sm_90a"):
    @T.prim_func
    def kernel(x: T.handle, W: T.Buffer((N, K), BF16), y: T.handle):
        M = T.int32()
        X = T.match_buffer(x, (M, K), BF16)
        Y = T.match_buffer(y, (M, N), BF16)
        T.device_entry()
        tile = T.cta_id([N // TILE])
        cta = Cta(X, W, rows, arch)
        cta.open(tile, 0)
        if cta.is_loader:
            if T.cuda.elect_sync():
                cta.load(tile, 0, cta.blocks)
        else:
            cta.multiply(cta.blocks)
            cta.store(Y, tile, 0, cta.pieces)

    return kernel


# %% tags=["explore"]
import torch

from autograder import estimate


def modelled(builder, N, K, rows, *splits):
    X, W, Y = (torch.zeros(size, dtype=torch.bfloat16) for size in ((rows, K), (N, K), (rows, N)))
    return estimate(builder(N, K, rows, *splits), X, W, Y, gpu="H100")


modelled(unsplit, 4096, 4096, 128)

# %% [markdown]
# ## Exercise: atomics
#
# The simplest meeting place is global memory. `T.ptx["red.global.add.f32"](pointer, value)` adds to
# a word there, atomically, and waits for nothing. The words must be float32 and start as zeros, so
# `then_rounded` puts a memset before your kernel, and a kernel that rounds `Sums` to `Y` after it.
# All three are timed, here with 128 tokens and `K = 8192`.
#
# In every exercise here, `N` is a multiple of 64 and `K` of 128. `splits` is at most `cta.blocks`,
# and need not divide it. There are two blanks.
#
# 1. `sum_slice`: open the CTA, and run both roles over slice `part` of the tile's blocks.
# 2. `add_by_atomics`: add this thread's sums to `Sums`, which has only `M` rows.


# %% answer="serving.split_atomics"
@T.inline
def sum_slice(cta, tile, part, splits):
    ### BEGIN SOLUTION
    first: T.let = part * cta.blocks // splits
    count: T.let = (part + 1) * cta.blocks // splits - first
    cta.open(tile, first)
    if cta.is_loader:
        if T.cuda.elect_sync():
            cta.load(tile, first, count)
    else:
        cta.multiply(count)
    ### END SOLUTION


@T.inline
def add_by_atomics(cta, Sums, tile, M):
    ### BEGIN SOLUTION
    for i in T.unroll(4 * cta.pieces):
        token, column = T.meta_var(cta.position(i))
        if token < M:
            T.ptx["red.global.add.f32"](Sums.ptr_to([token, tile * TILE + column]), cta.acc[i])
    ### END SOLUTION


def through_global_memory(N, K, rows, splits, arch, add):
    @T.prim_func
    def kernel(x: T.handle, W: T.Buffer((N, K), BF16), sums: T.handle):
        M = T.int32()
        X = T.match_buffer(x, (M, K), BF16)
        Sums = T.match_buffer(sums, (M, N), "float32")
        T.device_entry()
        part, tile = T.cta_id([splits, N // TILE])
        cta = Cta(X, W, rows, arch, staging="float32")
        sum_slice(cta, tile, part, splits)
        if not cta.is_loader:
            add(cta, Sums, tile, M)

    return then_rounded(kernel, N)


def split_by_atomics(N, K, rows, splits, arch="sm_90a"):
    return through_global_memory(N, K, rows, splits, arch, add_by_atomics)


# %% test="serving.split_atomics"
check("serving.split_atomics", split_by_atomics)

# %% [markdown] why="serving.split_atomics"
# A slice ends where the next begins, by the same formula, so no block is missed or summed twice,
# and the counts differ by one at most. The tokens beyond `M` hold zeros, but `Sums` has no rows for
# them. Eight lanes have neighbouring columns, so each instruction fills four whole sectors.

# %% [markdown]
# ## Exercise: a reducing copy
#
# With 128 tokens, a CTA issues 256 of those instructions. TMA can do the same additions with one:
#
# ```python
# Tx.copy_async(box, tile_in_shared_memory, dispatch="tma_auto", use_tma_reduce="add")
# ```
#
# It is a TMA store in every other way, with the same fence before it and the same `commit_group`
# and `wait_group` after it. Write `add_by_tma`, for the warps that multiply. `cta.staging` is a
# swizzled float32 buffer of `cta.rows` × 64. Your `sum_slice` is used again.


# %% answer="serving.split_tma"
@T.inline
def add_by_tma(cta, Sums, tile, M):
    ### BEGIN SOLUTION
    for i in T.unroll(4 * cta.pieces):
        token, column = T.meta_var(cta.position(i))
        cta.staging[token, column] = cta.acc[i]
    fence_for_engines()
    cta.sync()
    if cta.thread == 0:
        box = T.meta_var(Sums[0 : cta.rows, span(tile, TILE)])
        Tx.copy_async(box, cta.staging[:, :], dispatch="tma_auto", use_tma_reduce="add")
        T.ptx["cp.async.bulk.commit_group"]()
        T.ptx["cp.async.bulk.wait_group.read"](0)
    ### END SOLUTION


def split_by_tma(N, K, rows, splits, arch="sm_90a"):
    return through_global_memory(N, K, rows, splits, arch, add_by_tma)


# %% test="serving.split_tma"
check("serving.split_tma", split_by_tma)

# %% [markdown] why="serving.split_tma"
# The box may hang over the last token, so `M` is not needed. `cta.sync()` leaves the loader out,
# which has already ended. The CTA waits only until TMA has read its shared memory. The additions
# themselves are finished by the time that the next launch starts.

# %% [markdown]
# ## Exercise: within a cluster
#
# Both of those pay for a memset and a second launch, and for the same bytes to go through L2 three
# times. If a tile's CTAs are a cluster, their sums can meet in shared memory, and one launch does
# everything.
#
# ![](figure:exchanged_pieces)
#
# Sending everything to rank 0 would leave it all of the work. So each rank **owns** `share` of the
# pieces: rank `r` has those from `r * share` on. Where there are more ranks than pieces, the last
# ones own nothing. Every CTA holds its sums in the same layout, so a thread simply sends a piece to
# the same thread of its owner:
#
# ```python
# cta.send(piece, place, barrier, rank)  # `st.async`: 16 bytes, counted on that rank's barrier
# cta.add_sent(piece, place)  # this thread's piece += the four sums at `place`
# ```
#
# `place` and `barrier` are pointers, from `ptr_to`. `inbox[s, i, thread]` has room for piece `i` of
# a share from each of the `splits - 1` other ranks, and `received` has a slot for each warp, which
# expects one arrival. A `piece` must be a constant, and `rank` is not one: loop over the owners
# with `T.unroll`, and compare. `splits` is 2, 4 or 8.


# %% answer="serving.split_cluster"
@T.inline
def add_in_cluster(cta, Y, tile, rank, inbox, received, splits, share):
    ### BEGIN SOLUTION
    owners = T.meta_var(cta.pieces // share)
    for owner in T.unroll(owners):
        if owner != rank:
            for i in T.unroll(share):
                place = T.meta_var(inbox.ptr_to([(rank ^ owner) - 1, i, cta.thread, 0]))
                cta.send(owner * share + i, place, received.ptr_to([cta.warp]), owner)
    for owner in T.unroll(owners):
        if owner == rank:
            if cta.lane == 0:
                received.arrive(cta.warp, (splits - 1) * share * 32 * 16)
            received.wait(cta.warp, 0)
            for sender in T.unroll(splits - 1):
                for i in T.unroll(share):
                    cta.add_sent(owner * share + i, inbox.ptr_to([sender, i, cta.thread, 0]))
            cta.store(Y, tile, owner * share, share)
    ### END SOLUTION


def split_in_cluster(N, K, rows, splits, arch="sm_90a"):
    @T.prim_func
    def kernel(x: T.handle, W: T.Buffer((N, K), BF16), y: T.handle):
        M = T.int32()
        X = T.match_buffer(x, (M, K), BF16)
        Y = T.match_buffer(y, (M, N), BF16)
        T.device_entry()
        rank = T.cta_id_in_cluster([splits])
        tile: T.let = T.cta_id([N // TILE * splits]) // splits
        cta = Cta(X, W, rows, arch, cluster=splits)
        share = T.meta_var(max(cta.pieces // splits, 1))
        inbox = cta.pool.alloc((splits - 1, share, cta.threads, 4), "float32", align=16)
        received = TMABar(cta.pool, cta.warps)
        received.init(1)
        sum_slice(cta, tile, rank, splits)
        # `open` arrived here long ago. Now every CTA's barriers are known to be set up.
        T.ptx["barrier.cluster.wait"]()
        if not cta.is_loader:
            add_in_cluster(cta, Y, tile, rank, inbox, received, splits, share)

    return kernel


# %% test="serving.split_cluster"
check("serving.split_cluster", split_in_cluster)

# %% [markdown] why="serving.split_cluster"
# `rank ^ owner` is different for every sender and never 0, so it numbers the inbox's slots. All of
# the sending comes before any waiting, or the owners would take turns. No barrier is needed at the
# end: a sender's data come from registers, and an owner stays until its bytes are in. The additions
# have a fixed order, so the result is the same on every run, which neither other way promises.

# %% tags=["explore"]
timeline("serving.split_cluster")

# %% [markdown]
# ## When each wins
#
# **Predict** the order of the three for each of the layers below. The second is narrow and deep,
# like a router or a low-rank adapter. Its two tiles need 64 splits to fill the card, and a portable
# cluster has at most 8 CTAs.

# %% tags=["explore"]
from autograder.grading import last_report

ways = {"atomics": split_by_atomics, "tma": split_by_tma, "cluster": split_in_cluster}
for N, K, splits in ((4096, 4096, 2), (128, 65536, 64)):
    for name, builder in ways.items():
        if (report := last_report(f"serving.split_{name}")) and report.correct:
            parts = min(splits, 8) if name == "cluster" else splits
            seconds = modelled(builder, N, K, 128, parts).seconds
            print(f"{N} x {K}, {name} with {parts} splits: {seconds * 1e6:.1f} µs modelled on H100")

# %% [markdown]
# Measured on an H200, with 128 tokens, in µs:
#
# | `N` × `K` | Atomics | TMA | Cluster |
# |---|---|---|---|
# | 4,096 × 4,096 | 20.8 | 20.2 | **14.1** |
# | 1,024 × 8,192 | 17.0 | **16.3** | 16.9 |
# | 128 × 65,536 | 21.8 | **20.0** | 34.7 |
#
# - **A cluster wins when a few splits fill the card.** The memset, the second launch and the trips
#   through L2 cost about 6 µs, which is half as much as reading the weights.
# - **It loses when they do not.** Two clusters of 8 use 16 SMs. Large clusters also pack badly,
#   because each must lie within one **GPC**, a group of at most 18 SMs. An H200 had room for 15
#   clusters of 8, so the middle row's sixteenth runs alone afterwards.
# - **TMA and atomics are close**: a little in TMA's favour on the card, and the other way round in
#   the model. Atomics need no shared memory, and can add to any address, such as scattered rows.
#
# Beside the unsplit kernel at the top, the model gives the cluster almost no gain on the first
# layer, and the other two a loss: 64 CTAs with deep rings already keep HBM nearly as busy. That
# kernel was not measured. Splitting matters most on narrow layers: the last would have 2 CTAs.
#
# ## What changed, and what still limits it
#
# On that H200, at `N = K = 4096`, the cluster's kernel is 1.21, 1.07 and 1.13 times as fast as
# `torch.mm` for 16, 64 and 128 tokens. All 128 take only a microsecond or two longer than one does.
#
# But two splits fit this layer by luck: 128 CTAs on 132 SMs. On the narrow layers, `torch.mm` is as
# quick as the best of the three or quicker, since it can choose among many tiles as well. The next
# lesson fills the card whatever the shape.

# %% [markdown] question="serving.reductions" points=2
# **Question.** A colleague proposes to drop the last launch, by rounding each CTA's partial sums to
# bf16 and adding those straight to a zeroed `Y` with atomics. Give two ways in which the results
# get worse. Then name a use in which float32 atomics need neither the memset nor the rounding.
#
# ### BEGIN RUBRIC
# - 1 point: every part, and every running total, is rounded to 8 bits. The error grows with the
#   splits, and is large beside a result whose parts cancel. And the order of the additions changes
#   from run to run, now by whole steps of bf16, which can change the token that is chosen.
# - 1 point: adding to a float32 tensor that already holds something, such as a residual stream or
#   a weight's gradient that is summed over several batches.
# ### END RUBRIC
