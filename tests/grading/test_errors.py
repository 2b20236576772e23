"""Each slip is reported on the student's line, with the working form and no stack trace."""

import pytest

from autograder.compiler.parsing import stale_helpers
from tests.grading.toys import DOUBLE, RIGHT, builder, cell, judged, run_cell

HELPERS = """
@T.inline
def role():
    B[0] = 1.0
@T.inline
def plus_one(x):
    return x + 1
def store(B):
    B[1] = 1.0
"""
TMEM = """slot = T.alloc_shared((1,), "uint32")
allocate = T.meta_var(T.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"])
if thread < 32:
    allocate(slot.ptr_to([0]), T.uint32(256))
    T.ptx["tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned"]()
T.cuda.cta_sync()
base: T.let = slot[0]
lanes = T.meta_var(TileLayout(S[(128, 256) : (1 @ TLane, 1 @ TCol)]))
tile = T.decl_buffer((128, 256), "float32", scope="tmem", allocated_addr={address}, layout=lanes)
row = T.alloc_local(({n},), "float32")
threads = T.meta_var(TileLayout(S[(128, {n}) : (1 @ tid_in_wg, 1)]))
for j in T.unroll({n}):
    row[j] = A[i]
Tx.wg.copy_async(tile[:, 0:{n}], row.view(128, {n}, layout=threads))
T.ptx["tcgen05.wait::st.sync.aligned"]()
T.cuda.cta_sync()
if thread < 32:
    T.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"](base, T.uint32(256))
B[i] = 2 * A[i]"""
ONE_STAGE = """swizzle = T.meta_var(SwizzleMode.SWIZZLE_128B_ATOM)
layout = T.meta_var(mma_shared_layout("float32", swizzle, (1, 8, 32)))
ring = T.alloc_shared((1, 8, 32), "float32", layout=layout)
loaded = T.alloc_shared((1,), "uint64")
stage: T.int32 = 0
Tx.copy_async(ring[stage, 0:4, :], A.view(n // 32, 32)[0:4, :], dispatch="tma_auto", mbar=loaded.ptr_to([0]))"""  # noqa: E501

# The kernel's body, the finding's kind, the line that it must point at, and words of its advice.
SLIPS = [
    ('todo("about 2 lines")', "not-started", "todo(", "about 2 lines"),
    ("B[i] = None", "crash", "B[i] = None", "None is stored"),
    ("B[i] = plus_one(A[i])", "crash", "plus_one(A[i])", "plain `def`"),
    ("T.ptx.elect_sync()", "build-error", "elect_sync", "T.cuda.elect_sync()"),
    ("T.ptx.ld(A.ptr_to([i]), 'float32', 'f32')", "build-error", "ptx.ld", "results first"),
    ("if i >= n:\n    return\nB[i] = 2 * A[i]", "build-error", "return", "`if i < n:`"),
    ("B = A + A", "build-error", "B = A + A", "C[i] = A[i] + B[i]"),
    ("B[:] = A[:] + A[:]", "build-error", "B[:] =", "C[i] = A[i] + B[i]"),
    ("B[i] = 2 * A", "build-error", "2 * A", "C[i] = A[i] + B[i]"),
    (f"{RIGHT}\nreturn B", "compile-error", "return B", "returns nothing"),
    ("B[i] += 2 * A[i]", "uninitialised", "B[i] +=", "`B` was read before it held a value"),
    ("x = A[i]\nfor j in T.unroll(10**7):\n    x += 0.0", "limit", "10**7", "`range`"),
    ("B[i] = T.max(B[i], 2 * A[i])", "uninitialised", "T.max", "read before it held a value"),
    ('r = T.alloc_shared((-4,), "float32")\nr[0] = A[i]', "resources", "(-4,)", "negative size"),
    ("B[i] = 2 * A(i)", "build-error", "A(i)", "square brackets"),
    ("role()", "build-error", "B[0] = 1.0", "cannot see its caller's variables"),
    ("store(B)", "build-error", "B[1] = 1.0", "`@T.inline`"),
    ("B[thraed] = 1.0", "build-error", "thraed", "Did you mean `thread`?"),
    ("T.cuda.cta_synk()", "build-error", "cta_synk", "Did you mean `cta_sync`?"),
    ("k = 1\nB[i] = [1.0, 2.0][k]", "build-error", "[k]", "T.meta_var"),
    ("B[i] = min(A[i], 3)", "build-error", "min(", "T.min"),
    ("B[i / 2] = 1.0", "build-error", "i / 2", "`//`"),
    ("...", "build-error", "...", "Use `pass`"),
    ("raise ValueError", "build-error", "raise", "Use `pass`"),
    (TMEM.format(address="base", n=256), "compile-error", "Tx.wg.copy_async", "128 at most"),
    (ONE_STAGE, "compile-error", "ring[stage", "index it with 0"),
    (TMEM.format(address="slot[0]", n=64), "compile-error", "allocated_addr", "T.let = slot[0]"),
    (f"{RIGHT}\nT.cuda.wgmma.noop_barrier(A[i])", "compile-error", "noop_", "T.ptx.mov.b32"),
    (
        'k = 4\nr = T.alloc_local((k,), "float32")\nr[0] = A[i]\nB[i] = 2 * r[0]',
        "compile-error",
        "alloc_local",
        "T.meta_var",
    ),
    (
        "k = 1\nfor j in T.vectorized(k):\n    B[i + j] = 2 * A[i]",
        "compile-error",
        "T.vectorized",
        "T.meta_var",
    ),
    (
        "k = 1\nfor j in T.unroll(k):\n    B[i + j] = 2 * A[i]",
        "compile-error",
        "T.unroll",
        "T.meta_var",
    ),
]


def marked(slip):
    return pytest.param(*slip, id=slip[2], marks=[pytest.mark.slow] * (slip[1] == "compile-error"))


@pytest.mark.parametrize(("body", "kind", "line", "advice"), [marked(slip) for slip in SLIPS])
def test_slip(body, kind, line, advice):
    report = judged(DOUBLE, builder(body, HELPERS))
    (finding,) = report.findings
    assert advice in finding.message
    assert (report.score, finding.kind) == (0, kind)
    place = finding.locations[0]
    assert line in place.text
    assert cell(body, HELPERS).splitlines()[place.line - 1].strip() == place.text
    assert len(finding.message) < 900
    assert "Traceback" not in finding.message and "site-packages" not in finding.message


def returns_nothing(n):
    builder(RIGHT)(n)


def uses_an_unrun_cell(n):
    return defined_elsewhere(n)  # noqa: F821


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (lambda: builder(RIGHT)(128), "takes the builder, and got a kernel"),
        (lambda: returns_nothing, "End it with `return kernel`"),
        (lambda: lambda m, k: None, "Is it this exercise's builder?"),
        (lambda: uses_an_unrun_cell, "run that cell first"),
        (lambda: 3, "takes your function"),
    ],
)
def test_what_is_not_a_builder(answer, advice):
    assert advice in str(judged(DOUBLE, answer()))


def test_a_helper_that_was_redefined_after_its_caller_is_noticed():
    helper = "def scaled(x):\n    return {} * x\n"
    role = "@T.inline\ndef role(A, B, i):\n    B[i] = scaled(A[i])\n"
    namespace = run_cell(cell("role(A, B, i)", helper.format(3) + role), {"__name__": "cell"})
    assert stale_helpers(namespace["build"]) == []
    run_cell(helper.format(2), namespace)
    assert "Run the cell that defines `role` again" in stale_helpers(namespace["build"])[0]
    run_cell(role, namespace)
    assert stale_helpers(namespace["build"]) == []
