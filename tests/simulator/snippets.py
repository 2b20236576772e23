"""Small kernels, each written as a diff from a faulty version to a right one. See rules/*.toml.

A body's lines start with "-" (faulty only), "+" (right only) or a space. A finding must point at
a line that ends in `# here`.
"""

import linecache
import textwrap
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from autograder import simulate
from autograder.compiler.lowering import lower
from autograder.compiler.quick_parser import speed_up_parser

FRAME = """
from tvm.backend.cuda.lang.pipeline import MBarrier, TCGen05Bar, TMABar
from tvm.backend.cuda.lang.tile_scheduler import query_cancel_first_ctaid_x
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TCol, TileLayout, TLane

P, U, cuda = T.ptx, T.uint32, T.cuda
SWIZZLED = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (128, 64))
SUMS = TileLayout(S[(128, 128) : (1 @ TLane, 1 @ TCol)])
fence = P["fence.proxy.async.shared::cta"]
load = P["cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"]
store = P["cp.async.bulk.global.shared::cta.bulk_group"]
commit, drain = P["cp.async.bulk.commit_group"], P["cp.async.bulk.wait_group"]
allocate = P["tcgen05.alloc.cta_group::{group}.sync.aligned.shared::cta.b32"]
free = P["tcgen05.dealloc.cta_group::{group}.sync.aligned.b32"]
to_tmem, stored = P["tcgen05.st.sync.aligned.32x32b.x1.b32"], P["tcgen05.wait::st.sync.aligned"]
from_tmem, read = P["tcgen05.ld.sync.aligned.32x32b.x1.b32"], P["tcgen05.wait::ld.sync.aligned"]
before, after = P["tcgen05.fence::before_thread_sync"], P["tcgen05.fence::after_thread_sync"]
more, fewer = P["setmaxnreg.inc.sync.aligned.u32"], P["setmaxnreg.dec.sync.aligned.u32"]
wgmma = P["wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"]
describe = cuda.wgmma.encode_matrix_descriptor


def at(pointer, rank):
    mapped = T.alloc_local((1,), "uint32")
    T.evaluate(P.mapa.shared__cluster.u32(mapped[0], cuda.cvta_generic_to_shared(pointer), U(rank)))
    return mapped[0]


@T.prim_func
def kernel(
    X: T.Buffer((8, 32), "float32"),
    H: T.Buffer((128, 64), "float16"),
    F: T.Buffer((32,), "uint32"),
    W: T.Buffer((8, 32), "float32"),
    Y: T.Buffer((8, 32), "float32"),
):
    T.device_entry()
    T.attr({{"tirx.launch_bounds_min_blocks_per_sm": {bound}}})
    rank = T.cta_id_in_cluster([{cluster}])
    cta = T.cta_id([{ctas}])
    warp = T.warp_id([{warps}])
    lane = T.lane_id([32])
    pool = T.SMEMPool()
    tile = pool.alloc((128, 64), "float16", align=1024, layout=SWIZZLED)
    box = pool.alloc((8, 32), "float32", align=128)
    full = TMABar(pool, 2)
    ready = MBarrier(pool, 2)
    done = TCGen05Bar(pool, 2)
    slot = pool.alloc((4,), "uint32", align=16)
    pool.move_base_to(32768)  # room for a body to allocate in
    pool.commit()
    x = T.alloc_local((8,), "float32")
    u = T.alloc_local((2,), "uint32")
    wide = T.alloc_local((2,), "uint64")
"""

TMEM = (
    """\
if warp == 0:
    allocate(slot.ptr_to([0]), U(128))
before()
cuda.cta_sync()
after()
base: T.let = slot[0]
""",
    """
before()
cuda.cta_sync()
if warp == 0:
    free(base, U(128))
""",
)
OPERAND = "Tx.cta.copy(tile[:, :], H[:, :])\nfence()\n"
SUMS = 'sums = T.decl_buffer((128, 128), "float32", scope="tmem", allocated_addr=base, layout=SUMS)'
DESCRIBE = "describe(T.address_of(wide[0]), tile.ptr_to([0, 0]), 1, 64, 3)"
# What comes before and after a body
SURROUNDINGS = {
    "": ("", ""),
    "tmem": TMEM,
    "mma": (f"done.init(1)\n{OPERAND}{TMEM[0]}{SUMS}\n", TMEM[1]),
    "wgmma": (f"{OPERAND}cuda.cta_sync()\n{DESCRIBE}\n", ""),
}


@dataclass
class Snippet:
    name: str
    body: str
    verdict: str = ""  # its severity and kind; empty if there is only a right version
    rule: str = ""
    says: str = ""
    report: str = ""  # the public report of such a bug in a real kernel
    within: str = ""
    arch: str = "sm_100a"
    warps: int = 2
    cluster: int = 1
    clusters: int = 1
    group: int = 1
    bound: int = 1
    quick: bool = False

    def run(self, faulty):
        kept = (line for line in self.body.splitlines() if line[0] != "+-"[not faulty])
        opening, closing = SURROUNDINGS[self.within]
        body = textwrap.indent(opening + "\n".join(line[1:] for line in kept) + closing, "    ")
        text = FRAME.format(**vars(self), ctas=self.cluster * self.clusters) + body + "\n"
        file, names = f"<{self.name}, {faulty}>", {}
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        speed_up_parser()
        exec(compile(text, file, "exec"), names)
        x, w, y = np.arange(768, dtype="float32").reshape(3, 8, 32)
        arguments = x, np.ones((128, 64), "float16"), np.zeros(32, "uint32"), w, y
        return simulate(lower(names["kernel"], self.arch), *arguments, sms=2)


SNIPPETS = [
    Snippet(name, **fields)
    for path in sorted(Path(__file__).with_name("rules").glob("*.toml"))
    for name, fields in tomllib.loads(path.read_text("utf-8")).items()
]
