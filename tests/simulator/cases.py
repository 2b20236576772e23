"""Four right kernels, edited: once each to plant one fault, or into other right styles."""

import linecache
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Case:
    base: str
    name: str
    edits: dict
    kind: str = ""  # of the one finding; empty for a right kernel
    line: str = ""  # words on a line that the finding must point at
    says: str = ""

    @property
    def id(self):
        return f"{self.base}: {self.name}"

    def load(self):
        """The kernel, its architecture, its arguments (output last) and the right output."""
        text = (Path(__file__).parent / "kernels" / f"{self.base}.py").read_text()
        for old, new in self.edits.items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        file, names = f"<{self.id}>", {}
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        exec(compile(text, file, "exec"), names)
        inputs, expected = names["problem"](np.random.default_rng(0))
        output = np.full(expected.shape, np.nan, expected.dtype)
        return names["kernel"], names["ARCH"], [*inputs, output], expected


GONE = "T.evaluate(0)"
PRODUCER_WAIT, CONSUMER_WAIT = (
    "consumed.wait(k % 2, (k // 2 + 1) % 2)",
    "loaded.wait(k % 2, k // 2 % 2)",
)
GEMM = "Tx.gemm_async(sums[:, :], left[k % 2, :, :], right[k % 2, :, :], accum=k > 0)"
RELEASE, FREE = "consumed.arrive(k % 2)", "free(base, T.uint32(128))"
ALLOCATE = "allocate(slot.ptr_to([0]), T.uint32(128))"
SYNC, READ = "    T.cuda.cta_sync()\n", "row[255 - at]"
SURPLUS_LOAD = """summed.wait(0, 0)
        if warp == 0 and lane == 0:
            loaded.arrive(0, 128 * 128)
            Tx.copy_async(right[0, :, :], B[:, 0:64], dispatch="tma_auto", mbar=loaded.ptr_to([0]))
"""
STEP = "\n                "

FAULTS = [
    *(
        Case("blackwell", *case)
        for case in [
            (
                "the loader starts in the wrong phase",
                {PRODUCER_WAIT: "consumed.wait(k % 2, k // 2 % 2)"},
                "deadlock",
                "consumed.wait",
                "`consumed` slot 0: 0 of 1 arrivals",
            ),
            (
                "a load that nobody waits for",
                {"summed.wait(0, 0)": SURPLUS_LOAD},
                "race",
                "right[0, :, :], B[:, 0:64]",
                "can exit before this copy",
            ),
            ("slots are never released", {RELEASE: GONE}, "deadlock", "consumed.wait"),
            ("the sum is never committed", {"summed.arrive(0)": GONE}, "deadlock", "summed.wait"),
            (
                "a count is too high",
                {"consumed.init(1)": "consumed.init(2)"},
                "deadlock",
                "consumed.wait",
                "1 of 2 arrivals",
            ),
            (
                "a CTA barrier inside a role",
                {"T.cuda.warpgroup_sync(1)  # before": "T.cuda.cta_sync()  #"},
                "divergent-collective",
                "cta_sync",
            ),
            ("too many bytes", {"32768": "65536"}, "barrier-bytes", "loaded.arrive", "65,536"),
            (
                "elements counted as bytes",
                {"32768": "16384"},
                "barrier-bytes",
                "loaded.arrive",
                "32,768",
            ),
            ("no bytes expected", {"(k % 2, 32768)": "(k % 2)"}, "barrier-bytes", "loaded.arrive"),
            (
                "a barrier is not initialised",
                {"summed.init(1)": GONE},
                "barrier-uninitialised",
                "summed.wait",
            ),
            (
                "a count of zero",
                {"loaded.init(1)": "loaded.init(0)"},
                "barrier-count",
                "loaded.init",
            ),
            (
                "the whole warp loads",
                {"if T.cuda.elect_sync():  # the loader": "if lane < 32:"},
                "barrier-bytes",
                "loaded.arrive",
            ),
            (
                "the whole warp multiplies",
                {"if T.cuda.elect_sync():  # the multiplier": "if lane < 32:"},
                "invalid-instruction",
                "gemm_async",
                "32 threads",
            ),
            (
                "a slot is refilled without waiting",
                {PRODUCER_WAIT: GONE},
                "barrier-count",
                "loaded.arrive",
            ),
            (
                "a slot is released before its MMA",
                {RELEASE: GONE, GEMM: RELEASE + STEP + GEMM},
                "race",
                "gemm_async",
                "`left`",
            ),
            ("the MMA does not wait", {CONSUMER_WAIT: GONE}, "race", "gemm_async"),
            (
                "the MMA starts in the wrong phase",
                {CONSUMER_WAIT: "loaded.wait(k % 2, (k // 2 + 1) % 2)"},
                "race",
                "gemm_async",
            ),
            (
                "the MMA reads the other slot",
                {"right[k % 2, :, :], accum": "right[1 - k % 2, :, :], accum"},
                "race",
                "gemm_async",
                "`right`",
            ),
            (
                "sums are read early",
                {"summed.wait(0, 0)": GONE},
                "race",
                "Tx.wg.copy_async",
                "tensor memory",
            ),
            (
                "the first MMA accumulates",
                {"accum=k > 0": "accum=True"},
                "uninitialised",
                "gemm_async",
            ),
            (
                "no proxy fence",
                {"fence()  # before the store": GONE},
                "missing-fence",
                "Tx.copy_async(D",
            ),
            (
                "no barrier before the store",
                {"T.cuda.warpgroup_sync(1)  # before the store": GONE},
                "race",
                "Tx.copy_async(D",
                "`staging`",
            ),
            ("the store is not drained", {"drain(0)": GONE}, "race", "Tx.wg.copy(staging", "drain"),
            ("one store stays pending", {"drain(0)": "drain(1)"}, "race", "Tx.wg.copy(staging"),
            (
                "the store is not committed",
                {'T.ptx["cp.async.bulk.commit_group"]()': GONE},
                "race",
                "Tx.copy_async(D",
            ),
            (
                "only the issuer waits for the store",
                {"T.cuda.warpgroup_sync(1)  # after the store": GONE},
                "race",
                "Tx.wg.copy(staging",
            ),
            ("tensor memory leaks", {FREE: GONE}, "tmem-leak", "allocate("),
            (
                "tensor memory is freed early",
                {"summed.arrive(0)": "summed.arrive(0)\n        " + FREE},
                "tmem-unallocated",
                "free(",
            ),
            (
                "every warp frees",
                {"group == 0 and warp == 0:  # the owner": "group == 0:"},
                "tmem-unallocated",
                "free(",
            ),
            (
                "too few columns",
                {ALLOCATE: ALLOCATE.replace("128", "64")},
                "out-of-bounds",
                "gemm_async",
            ),
            (
                "too many columns",
                {ALLOCATE: ALLOCATE.replace("128", "1024")},
                "resources",
                "allocate(",
            ),
            (
                "one lane allocates",
                {ALLOCATE: "if lane == 0:\n            " + ALLOCATE},
                "divergent-collective",
                "allocate(",
            ),
            (
                "a slot past the ring",
                {PRODUCER_WAIT: "consumed.wait(k + 2, 1)"},
                "out-of-bounds",
                "consumed.wait",
            ),
        ]
    ),
    *(
        Case("threads", *case)
        for case in [
            ("no barrier", {SYNC: ""}, "race", READ),
            ("a warp barrier for a CTA's", {SYNC: "    T.cuda.warp_sync()\n"}, "race", READ),
            (
                "a barrier for half a warp",
                {SYNC: "    if t % 2 == 0:\n    " + SYNC},
                "divergent-collective",
                "cta_sync",
            ),
            (
                "a barrier for one warp",
                {SYNC: "    if t < 32:\n    " + SYNC, "while at < 256": "while at < 0"},
                "divergent-collective",
                "cta_sync",
            ),
            (
                "a shuffle under a guard",
                {"parts[t // 32] = whole": "parts[t // 32] = T.cuda.warp_sum(whole)"},
                "divergent-collective",
                "parts[t // 32]",
            ),
            (
                "all lanes store one word",
                {"if t % 32 == 0": "if t < 64", "] = whole": "] = total[0]"},
                "race",
                "parts[t // 32]",
                "lanes",
            ),
            ("both CTAs write one row", {"D[cta, at]": "D[0, at]"}, "race", "D[0, at]", "CTAs"),
            (
                "a part is never written",
                {"if t % 32 == 0": "if t == 0"},
                "uninitialised",
                READ,
                "`parts`",
            ),
            (
                "a sum starts unset",
                {"    total[0] = 0.0\n": ""},
                "uninitialised",
                "D[cta, at]",
                "register",
            ),
            ("past a shared buffer", {READ: "row[256 - at]"}, "out-of-bounds", "row[256", "`row`"),
            (
                "past an argument",
                {"[cta, t * 4]": "[cta + 1, t * 4]"},
                "out-of-bounds",
                "ld.global",
                "`A`",
            ),
            (
                "past a local array",
                {"+ held[i]": "+ held[i + 1]"},
                "out-of-bounds",
                "held[i + 1]",
                "`held`",
            ),
            ("a misaligned vector", {"[cta, t * 4]": "[cta, t * 3]"}, "misaligned", "ld.global"),
            ("a loop that never advances", {"at = at + 64": GONE}, "limit", "while at"),
            ("a division by zero", {READ: "row[255 // cta - at]"}, "trap", ""),
            ("too much shared memory", {"(256,)": "(1 << 28,)"}, "resources", ""),
            ("too many threads", {"[64]": "[2048]"}, "resources", ""),
            ("a huge local array", {"(4,)": "(1 << 28,)"}, "resources", "held ="),
            (
                "an instruction that is not modelled",
                {"total[0] = 0.0": "T.nvshmem.barrier_all()"},
                "unsupported",
                "barrier_all",
                "barrier_all",
            ),
        ]
    ),
    *(
        Case("hopper", *case)
        for case in [
            (
                "copies are not waited for",
                {'T.ptx["cp.async.wait_group"](0)': GONE},
                "race",
                "multiply(",
            ),
            (
                "no proxy fence",
                {'T.ptx["fence.proxy.async.shared::cta"]()': GONE},
                "missing-fence",
                "multiply(",
            ),
            (
                "no wgmma fence",
                {'T.ptx["wgmma.fence.sync.aligned"]()': GONE},
                "missing-fence",
                "multiply(",
            ),
            (
                "sums are read in flight",
                {'aligned"](0)': 'aligned"](1)'},
                "register-race",
                "D[t // 32",
                "`sums`",
            ),
        ]
    ),
    *(
        Case("cluster", *case)
        for case in [
            (
                "a CTA barrier after set-up",
                {"cluster_sync()  # after set-up": "cta_sync()"},
                "barrier-uninitialised",
                "filled.arrive",
            ),
            (
                "a count of one for a warp",
                {"filled.init(32)": "filled.init(1)"},
                "barrier-count",
                "filled.arrive",
            ),
            (
                "signals that nobody answers",
                {
                    "emptied.wait(0, (turn + 1) % 2)": GONE,
                    "= box[lane]": "= 0.0",
                    "emptied.arrive(0, remote=1 - rank)": GONE,
                },
                "barrier-overrun",
                "filled.wait",
            ),
            (
                "the box is released before it is read",
                {
                    "D[cta, turn, lane] = box[lane]": "emptied.arrive(0, 1 - rank)",
                    "emptied.arrive(0, remote=1 - rank)": "D[cta, turn, lane] = box[lane]",
                },
                "race",
                "box[lane]",
                "`box`",
            ),
            (
                "a rank outside the cluster",
                {"T.uint32(1 - rank)": "T.uint32(2 - rank)"},
                "out-of-bounds",
                "st.shared::cluster",
            ),
            (
                "a CTA can exit while its peer reads it",
                {
                    "T.cuda.cluster_sync()  # at the end": "T.cuda.cluster_sync()\n    "
                    'T.ptx["ld.shared::cluster.u32"](there[0], there[0])',
                },
                "race",
                "ld.shared::cluster",
                "exit",
            ),
        ]
    ),
]

STYLES = [
    *(Case(base, "as it is", {}) for base in ("blackwell", "threads", "hopper", "cluster")),
    *(
        Case("blackwell", *case)
        for case in [
            ("lane 5 loads", {"if T.cuda.elect_sync():  # the loader": "if lane == 5:"}),
            (
                "bytes are expected after the copies",
                {
                    "loaded.arrive(k % 2, 32768)": GONE,
                    "B[:, k * 64 : k * 64 + 64], **how)": "B[:, k * 64 : k * 64 + 64], **how)"
                    + STEP
                    + "loaded.arrive(k % 2, 32768)",
                },
            ),
            (
                "first waits are skipped",
                {PRODUCER_WAIT: "if k >= 2:" + STEP + "    " + PRODUCER_WAIT},
            ),
            (
                "the issuer alone fences",
                {
                    "fence()  # before the store": GONE,
                    "if t == 0:": "if t == 0:" + STEP + "fence()",
                },
            ),
            ("the store is drained of reads only", {'bulk.wait_group"]': 'bulk.wait_group.read"]'}),
            (
                "one warp waits for the sums",
                {
                    "summed.wait(0, 0)": "if warp == 2:\n            summed.wait(0, 0)\n"
                    "        T.cuda.warpgroup_sync(2)",
                },
            ),
            (
                "a polling wait",
                {
                    "summed.wait(0, 0)": (
                        "done: T.uint32 = 0\n        while done == 0:\n            "
                        'T.ptx["mbarrier.try_wait.parity.shared.b64"]'
                        "(done, summed.ptr_to([0]), T.uint32(0))"
                    )
                },
            ),
            ("64-byte swizzle", {"128B_ATOM, (2,": "64B_ATOM, (2,"}),
            (
                "all of tensor memory",
                {ALLOCATE: ALLOCATE.replace("128", "512"), FREE: FREE.replace("128", "512")},
            ),
        ]
    ),
    *(
        Case("threads", *case)
        for case in [
            ("every lane stores the same sum", {"if t % 32 == 0": "if t < 64"}),
            ("a named barrier", {SYNC: '    T.ptx["bar.sync"](T.uint32(7), T.uint32(64))\n'}),
            (
                "a loop left by break",
                {"while at < 256:": "while t >= 0:\n        if at >= 256:\n            break"},
            ),
            ("registers indexed at run time", {"+ held[i]": "+ held[(i + t) % 4]"}),
            (
                "atomics",
                {
                    "    total[0] = 0.0\n": "    total[0] = 0.0\n    parts[t % 2] = 0.0\n"
                    "    T.cuda.cta_sync()\n",
                    "parts[t // 32] = whole": "T.cuda.atomic_add(parts.ptr_to([0]), whole)",
                },
            ),
        ]
    ),
    Case(
        "hopper", "the first wgmma overwrites", {"sums[i] = 0.0": GONE, "True, 1, 1": "False, 1, 1"}
    ),
    Case(
        "cluster",
        "one lane arrives for its warp",
        {
            "filled.init(32)": "filled.init(1)",
            "filled.arrive(0, remote=1 - rank)": "T.cuda.warp_sync()\n"
            "            filled.arrive(0, 1 - rank, lane == 0)",
        },
    ),
]
