"""The main loop of module 8's skinny GEMMs, Y = X @ W.T for at most 128 tokens.

The tensor core computes W @ X.T, since its m is fixed at 64 and its n can be as small as the batch.
"""

from typing import Any

from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.compiler.chaining import chain
from autograder.kit.hopper import instructions as hopper
from autograder.kit.hopper.instructions import fence_for_engines, four, pack, swizzled

BF16 = "bfloat16"
TILE = 64  # rows of W, which are columns of Y
BLOCK = 128  # of K
_PANEL = 64  # columns that one swizzled row holds

_ldmatrix = T.ptx["ldmatrix.sync.aligned.m8n8.x4.shared.b16"]
_stmatrix_transposed = T.ptx["stmatrix.sync.aligned.m8n8.x2.trans.shared.b16"]
_mma = T.ptx["mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"]
_st_async = T.ptx["st_async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"]


def span(index: Any, size: int) -> slice:
    """The `index`-th run of `size` rows or columns."""
    return slice(index * size, index * size + size)


def _in_cta(pointer: Any, rank: Any) -> Any:
    address = T.alloc_local((1,), "uint32")
    here = T.cuda.cvta_generic_to_shared(pointer)
    T.evaluate(T.ptx["mapa.shared::cluster.u32"](address[0], here, T.uint32(rank)))
    return address[0]


@T.meta_class
class Cta:
    """One or two warpgroups that multiply, 64 tokens at most each, and a last warp that loads.

    `acc` is made of pieces of four registers. A warp's piece is 8 tokens by 16 columns of the tile.
    `staging` holds a whole tile, in the dtype that is given. `pool` has room for more.
    """

    def __init__(
        self, X: Any, W: Any, rows: int, arch: str, staging: str = BF16, cluster: int = 1
    ) -> None:
        self.X, self.W, self.rows, self.arch, self.cluster = X, W, rows, arch, cluster
        self.blocks = int(W.shape[1]) // BLOCK
        self.warps, self.pieces = multiplying_warps(rows), min(rows, 64) // 8
        self.threads = 32 * self.warps
        # A larger cluster needs the last stage's room for its partial sums.
        self.stages = 3 if rows > 64 and cluster > 2 else 4

        self.warp, self.lane = T.warp_id([self.warps + 1]), T.lane_id([32])
        self.thread = 32 * self.warp + self.lane
        self.is_loader = self.warp >= self.warps  # TVM's `==` is a Python bool under `not`
        self._top = self.warp // 4 * 64 if rows > 64 else 0

        self.pool = T.SMEMPool()
        self.Xs = swizzled(self.pool, (self.stages, rows, BLOCK), BF16)
        self.Ws = swizzled(self.pool, (self.stages, TILE, BLOCK), BF16)
        self.staging = swizzled(self.pool, (rows, TILE), staging)
        self.loaded = TMABar(self.pool, self.stages)
        self.consumed = MBarrier(self.pool, self.stages, phase_offset=1)  # stages start free
        self.ring = PipelineState(self.stages, phase=0)
        self.acc = T.alloc_local((4 * self.pieces,), "float32")

    def position(self, register: Any) -> tuple[Any, Any]:
        """The token, and the column of the tile, whose sum is in this thread's `acc[register]`."""
        token = self._top + register // 4 * 8 + self.lane % 4 * 2 + register % 2
        return token, self.warp % 4 * 16 + register // 2 % 2 * 8 + self.lane // 4

    def piece(self, index: Any) -> list[Any]:
        return four(self.acc, index)

    @T.inline
    def open(self, tile: Any, block: Any) -> None:
        """Every thread calls this once, with the first block that the CTA will load."""
        self.pool.commit()
        if self.warp < 4:  # HBM can start while TMA still fetches its tensor map
            line = T.meta_var([tile * TILE + self.thread // 2, block * BLOCK + self.lane % 2 * 64])
            T.ptx["prefetch.global.L2"](self.W.ptr_to(line))
        self.loaded.init(1)
        self.consumed.init(self.warps)
        T.ptx["fence.mbarrier_init.release.cluster"]()
        T.cuda.cta_sync()
        if self.cluster > 1:
            T.ptx["barrier.cluster.arrive.relaxed.aligned"]()

    @T.inline
    def load(self, tile: Any, first: Any, count: Any) -> None:
        """One thread of the loader feeds the ring `count` blocks of a tile, from `first` on."""
        stage = T.meta_var(self.ring.stage)
        barrier = T.meta_var(self.loaded.ptr_to([stage]))
        how = T.meta_var({"dispatch": "tma_auto", "mbar": barrier, "prefetch_tensormap": True})
        for k in T.serial(count, unroll=False):
            along = T.meta_var(span(first + k, BLOCK))
            weights = T.meta_var(self.W[span(tile, TILE), along])
            self.consumed.wait(stage, self.ring.phase)
            self.loaded.arrive(stage, (self.rows + TILE) * BLOCK * 2)
            Tx.copy_async(self.Ws[stage, :, :], weights, cache_hint="evict_first", **how)
            Tx.copy_async(self.Xs[stage, :, :], self.X[0 : self.rows, along], **how)
            self.ring.advance()

    @T.inline
    def multiply(self, count: Any) -> None:
        """The other warps set `acc` to the sum over the ring's next `count` blocks."""
        for i in T.unroll(4 * self.pieces):
            self.acc[i] = 0.0
        for _ in T.serial(count, unroll=False):
            if self.arch == "sm_90a":
                self._block_by_wgmma()
            else:
                self._block_by_warps()
            if self.lane == 0:
                self.consumed.arrive(self.ring.stage)
            self.ring.advance()

    @T.inline
    def _block_by_wgmma(self) -> None:
        a: T.let = hopper.describe(self.Ws.ptr_to([self.ring.stage, 0, 0]))
        b: T.let = hopper.describe(self.Xs.ptr_to([self.ring.stage, self._top, 0]))
        self.loaded.wait(self.ring.stage, self.ring.phase)
        hopper.wgmma_fence()
        for step in T.unroll(BLOCK // 16):
            panels, within = T.meta_var((step // 4 * 2 * _PANEL, step % 4 * 32))
            weights = T.meta_var(hopper.advanced(a, panels * TILE + within))
            tokens = T.meta_var(hopper.advanced(b, panels * self.rows + within))
            hopper.wgmma(self.acc, weights, tokens, True, BF16)
        hopper.wgmma_commit()
        hopper.wgmma_wait(0)

    @T.inline
    def _block_by_warps(self) -> None:
        """`mma.sync` leaves the sums in the same registers, and other cards have it too."""
        a = T.alloc_local((4,), "uint32")
        b = T.alloc_local((4,), "uint32")
        stage, row = T.meta_var((self.ring.stage, self.lane % 16))
        self.loaded.wait(stage, self.ring.phase)
        for step in T.unroll(BLOCK // 16):
            k: T.let = 16 * step + self.lane // 16 * 8
            _ldmatrix(*four(a, 0), self.Ws.ptr_to([stage, self.warp % 4 * 16 + row, k]))
            for pair in T.unroll(self.pieces // 2):
                _ldmatrix(*four(b, 0), self.Xs.ptr_to([stage, self._top + 16 * pair + row, k]))
                for half in T.unroll(2):
                    sums = T.meta_var(self.piece(2 * pair + half))
                    _mma(*sums, *four(a, 0), b[half], b[half + 2], *sums)
        fence_for_engines()
        T.cuda.warp_sync()

    @T.inline
    def sync(self) -> None:
        """A barrier for the warps that multiply."""
        T.ptx["bar.sync"](T.uint32(1), T.uint32(self.threads))

    @T.inline
    def send(self, piece: Any, place: Any, barrier: Any, rank: Any) -> None:
        """Write this thread's 16 bytes of a piece to `place` in another CTA, on its `barrier`."""
        _st_async(_in_cta(place, rank), *self.piece(piece), _in_cta(barrier, rank))

    @T.inline
    def save(self, piece: Any, place: Any) -> None:
        """Write this thread's 16 bytes of a piece to `place`, in global memory."""
        T.ptx["st.global.v4.f32"](place, *self.piece(piece))

    def add_sent(self, piece: Any, place: Any) -> None:
        self._add(piece, place, "shared")

    def add_saved(self, piece: Any, place: Any) -> None:
        self._add(piece, place, "global")

    @T.inline
    def _add(self, piece: Any, place: Any, space: str) -> None:
        others = T.alloc_local((4,), "float32")
        T.ptx[f"ld.{space}.v4.f32"](*four(others, 0), place)
        for i in T.unroll(4):
            self.acc[4 * piece + i] += others[i]

    @T.inline
    def store(self, Y: Any, tile: Any, first: Any, count: int) -> None:
        """The warps that multiply round `count` pieces from `first` on, and write them to Y."""
        words = T.alloc_local((2,), "uint32")
        top = T.meta_var(self._top + 8 * first)
        column: T.let = self.warp % 4 * 16 + self.lane // 8 % 2 * 8
        self.sync()  # an earlier store has finished reading `staging`
        for i in T.unroll(count):
            sums = T.meta_var(self.piece(first + i))
            pack(words[0], sums[0], sums[1], BF16)
            pack(words[1], sums[2], sums[3], BF16)
            row = T.meta_var(self.staging.ptr_to([top + 8 * i + self.lane % 8, column]))
            _stmatrix_transposed(row, words[0], words[1])
        fence_for_engines()
        self.sync()
        if self.thread % 128 == 0:
            tokens = T.meta_var(slice(top, top + 8 * count))
            box, staged = T.meta_var((Y[tokens, span(tile, TILE)], self.staging[tokens, :]))
            Tx.copy_async(box, staged, dispatch="tma_auto", prefetch_tensormap=True)
            T.ptx["cp.async.bulk.commit_group"]()
            T.ptx["cp.async.bulk.wait_group.read"](0)


def multiplying_warps(rows: int) -> int:
    return 8 if rows > 64 else 4


def then_rounded(summing: Any, N: int) -> Any:
    """Clear the float32 `Sums`, run the kernel that adds to them, and round them to Y."""

    @T.prim_func
    def rounding(sums: T.handle, y: T.handle):  # type: ignore[no-untyped-def]
        M = T.int32()
        Sums = T.match_buffer(sums, (M, N), "float32")
        Y = T.match_buffer(y, (M, N), BF16)
        T.device_entry()
        tile, band = T.cta_id([N // TILE, (M + 15) // 16])
        thread = T.thread_id([4 * TILE])
        token: T.let = 16 * band + thread // 16
        column: T.let = tile * TILE + thread % 16 * 4
        exact = T.alloc_local((4,), "float32")
        words = T.alloc_local((2,), "uint32")
        if token < M:
            T.ptx["ld.global.v4.f32"](*four(exact, 0), Sums.ptr_to([token, column]))
            pack(words[0], exact[0], exact[1], BF16)
            pack(words[1], exact[2], exact[3], BF16)
            T.ptx["st.global.v2.b32"](Y.ptr_to([token, column]), words[0], words[1])

    return chain(summing, rounding, zeroed=["Sums"])
