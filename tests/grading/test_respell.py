"""`respell`: kernels in TVM 0.26's spelling run under 0.27, and nothing else in a file changes."""

import json
import re

import numpy as np
import pytest

from autograder import simulate
from autograder.commands.cli import main
from autograder.compiler.assembly import generate
from autograder.compiler.respelling import advice_for, respell
from autograder.compiler.spellings import NAMED_BARRIERS, RULES
from tests.grading.toys import builder, run_cell

GRAM = """\
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TCol, TileLayout, TLane, tid_in_wg

GROUP = 1
operand = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (128, 64))

@T.prim_func
def gram(X: T.Buffer((128, 64), "float16"), G: T.Buffer((128, 128), "float32")):
    T.device_entry()
    T.cta_id([1])
    T.warpgroup_id([1])
    warp = T.warp_id_in_wg([4])
    lane = T.lane_id([32])
    pool = T.SMEMPool()
    slot = pool.alloc((1,), "uint32")
    bars = pool.alloc((2,), "uint64", align=8)
    Xs = pool.alloc((128, 64), "float16", align=1024, layout=operand)
    pool.commit()
    if warp == 0:
        if lane == 0:
            T.ptx.mbarrier.init(bars.ptr_to([0]), 1)  # für TMA
            T.ptx.mbarrier.init(bar=bars.ptr_to([1]), thread_count=1)
        T.cuda.warp_sync()
        T.ptx.tcgen05.alloc(
            T.address_of(slot),  # where the address goes
            n_cols=128,
            cta_group=GROUP,
        )
    T.ptx.fence.proxy_async("shared::cta")
    T.ptx.fence.mbarrier_init()
    T.cuda.cta_sync()
    sums = T.decl_buffer(
        (128, 128), "float32", scope="tmem", allocated_addr=slot[0],
        layout=TileLayout(S[(128, 128) : (1 @ TLane, 1 @ TCol)]),
    )
    if warp == 0:
        if T.ptx.elect_sync():
            T.ptx.mbarrier.arrive.expect_tx(bars.ptr_to([0]), 128 * 64 * 2)
            Tx.copy_async(Xs[:, :], X[:, :], dispatch="tma_auto", mbar=bars.ptr_to([0]))
            T.ptx.mbarrier.try_wait(bars.ptr_to([0]), 0)
            T.ptx.tcgen05.fence.after_thread_sync()
            Tx.gemm_async(sums[:, :], Xs[:, :], Xs[:, :], accum=False, dispatch="tcgen05")
            T.ptx.tcgen05.commit(bars.ptr_to([1]), cta_group=GROUP)
    T.ptx.mbarrier.try_wait(bars.ptr_to([1]), 0)
    T.ptx.tcgen05.fence.after_thread_sync()
    row = T.alloc_local((128,), "float32")
    threads = T.meta_var(TileLayout(S[(128, 128) : (1 @ tid_in_wg, 1)]))
    Tx.wg.copy_async(row.view(128, 128, layout=threads)[:, :], sums[:, :])
    T.ptx.tcgen05.wait.ld()
    Tx.copy(G[warp * 32 + lane, :], row[:])
    T.ptx.tcgen05.fence.before_thread_sync()
    T.cuda.cta_sync()
    if warp == 0:
        T.ptx.tcgen05.relinquish_alloc_permit(cta_group=GROUP)
        T.ptx.tcgen05.dealloc(slot[0], n_cols=128, cta_group=GROUP)
"""
NAMES = """bars = T.alloc_shared((4,), "uint64")
bar = T.meta_var(bars.ptr_to([0]))
r = T.alloc_local((2,), "uint32")
d = T.alloc_local((1,), "uint64")
"""
DTYPES = 'd_dtype="float32", M=128, N=128, trans_a=False, trans_b=False'
# A call of 0.26, and the text that it puts in the CUDA source
CALLS = {
    "r[0] = T.ptx.elect_sync()": "elect.sync",
    "r[0] = T.ptx.any_sync(T.uint32(7), i > 2)": "__any_sync",
    'r[0] = T.ptx.fetch_register(32, "smid")': "%smid",
    "B[i] = T.ptx.exp2(T.ptx.rcp(A[i] + 1))": "exp2f",
    "B[i] = T.ptx.reduce3_max_f32(A[i], A[0], T.ptx.reduce3_min_f32(A[1], A[2], A[3]))": "max(",
    "d[0] = T.ptx.map_shared_rank(bar, 1)": "mapa.u64",
    "T.ptx.setmaxnreg(False, 40)": "setmaxnreg.dec",
    "T.ptx.setmaxnreg(n > 1, reg_count=200)": "setmaxnreg.inc",
    "T.ptx.prefetch_tensormap(A.ptr_to([0]))": "prefetch.tensormap",
    'T.ptx.fence("acq_rel", "gpu")': "fence.acq_rel.gpu",
    "T.ptx.fence.proxy_async()": "fence.proxy.async;",
    "T.ptx.fence.proxy_async('global')": "fence.proxy.async.global",
    "T.ptx.fence.mbarrier_init()": "fence.mbarrier_init.release.cluster",
    "T.ptx.bar.sync(1, 128)": "bar.sync",
    "T.ptx.bar.arrive(1 + group, 128)": "bar.arrive",
    "T.ptx.barrier.sync(1, 128)": "barrier.sync",
    "T.ptx.griddepcontrol.wait()": "griddepcontrol.wait",
    'T.ptx.barrier.cluster.arrive(sem="relaxed")': "barrier.cluster.arrive.relaxed.aligned",
    "T.ptx.barrier.cluster.wait(acquire=True, aligned=False)": "barrier.cluster.wait.acquire;",
    "T.ptx.barrier.cluster.wait()": "barrier.cluster.wait",
    "T.ptx.mbarrier.init(bar, i)": "mbarrier.init.shared.b64",
    "T.ptx.mbarrier.try_wait(bar, i & 1)": "mbarrier.try_wait.parity",
    "T.ptx.mbarrier.try_wait_acquire_cluster(bar, 0)": "acquire.cluster",
    "T.ptx.mbarrier.arrive(bar)": "mbarrier.arrive.shared.b64",
    "T.ptx.mbarrier.arrive(bar, remote=0, pred=True)": "mbarrier.arrive.shared::cluster.b64",
    'T.ptx.mbarrier.arrive(bar, count=2, sem="release", scope="cluster")': "release.cluster.shared",
    "T.ptx.mbarrier.arrive.expect_tx(bar, 16 * i)": "expect_tx.shared.b64",
    "T.ptx.mbarrier.arrive.expect_tx(bar, 16, remote=i, pred=i < 2)": "expect_tx.shared::cluster",
    "T.ptx.clc_try_cancel(bars.ptr_to([2]), bar)": "clusterlaunchcontrol.try_cancel",
    "T.ptx.cp_async.commit_group()": "cp.async.commit_group",
    "T.ptx.cp_async.wait_group()": "cp.async.wait_group 0",
    "T.ptx.cp_async.bulk.commit_group()": "cp.async.bulk.commit_group",
    "T.ptx.cp_async.bulk.wait_group(1)": "cp.async.bulk.wait_group.read 1",
    "T.ptx.cp_async.bulk.wait_group(2, read=False)": "cp.async.bulk.wait_group 2",
    "T.ptx.wgmma.fence()": "wgmma.fence.sync.aligned",
    "T.ptx.wgmma.commit_group()": "wgmma.commit_group.sync.aligned",
    "T.ptx.wgmma.wait_group(1)": "wgmma.wait_group.sync.aligned 1",
    "T.ptx.wgmma.noop_barrier(r[0])": "mov.b32",
    "T.ptx.wgmma.encode_matrix_descriptor(d.ptr_to([0]), bar, 1, 64, 3)": "encode_matrix",
    "T.ptx.tcgen05.encode_matrix_descriptor(d.ptr_to([0]), bar, ldo=1, sdo=64, swizzle=3)": "Smem",
    f'T.ptx.tcgen05.encode_instr_descriptor(r.ptr_to([0]), {DTYPES}, K=16, a_dtype="float16", '
    'b_dtype="float16")': "encode_instr",
    "T.ptx.tcgen05.alloc(bar, 64, 2)": "tcgen05.alloc.cta_group::2",
    "T.ptx.tcgen05.dealloc(0, n_cols=64)": "tcgen05.dealloc.cta_group::1",
    "T.ptx.tcgen05.relinquish_alloc_permit()": "tcgen05.relinquish_alloc_permit.cta_group::1",
    "T.ptx.tcgen05.commit(bar, pred=T.ptx.elect_sync())": "one.shared::cluster.b64",
    "T.ptx.tcgen05.commit(bar, cta_group=2, cta_mask=3)": "shared::cluster.multicast::cluster",
    'T.ptx.tcgen05.ld(r[0], *[r[j] for j in range(2)], shape="32x32b", num=2, col=8)': "32x32b.x2",
    'T.ptx.tcgen05.st(r[0], r[1], shape="32x32b", num=1)': "tcgen05.st.sync.aligned.32x32b.x1",
    "T.ptx.tcgen05.wait.ld()": "tcgen05.wait::ld",
    "T.ptx.tcgen05.wait.st()": "tcgen05.wait::st",
    "T.ptx.tcgen05.fence.after_thread_sync()": "fence::after_thread_sync",
    "T.ptx.tcgen05.fence.before_thread_sync()": "fence::before_thread_sync",
}
OLD, NEW = "x = T.ptx.elect_sync()", "x = T.cuda.elect_sync()"


def test_a_respelt_kernel_runs_and_keeps_its_comments():
    respelt = respell(GRAM)
    assert respelt.left == [] and respell(respelt.text).text == respelt.text
    assert re.findall("#.*", respelt.text) == re.findall("#.*", GRAM)
    x = np.random.default_rng(0).integers(-3, 4, (128, 64)).astype("float16")
    product = np.zeros((128, 128), "float32")
    run = simulate(run_cell(respelt.text, {"__name__": "cell"})["gram"], x, product)
    assert not run.findings and (product == x @ x.T).all()


def test_a_plain_function_binds_its_tmem_address_in_place():
    plain = "def sums(slot):\n    return T.decl_buffer(8, allocated_addr={})"
    bound = plain.format("T.Bind(slot[0] + 8)")
    assert respell(plain.format("slot[0] + 8")).text == respell(bound).text == bound


def test_each_old_call_gives_the_instruction_that_it_gave():
    respelt = respell(NAMES + "\n".join(CALLS))
    assert respelt.left == [] and not any(map(advice_for, respelt.text.splitlines()))
    cuda = generate(builder(respelt.text)(128), "sm_100a")[0]
    assert [call for call, instruction in CALLS.items() if instruction not in cuda] == []


def test_an_error_gives_the_working_form_of_every_old_name():
    for name in RULES.keys() - set(NAMED_BARRIERS):
        advice = advice_for(f"T.ptx.{name}(x)")
        assert f"`T.ptx.{name}`" in advice and advice_for(advice.partition("\n")[2]) is None


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("T.ptx.ldmatrix(False, 4, '.b16', p, a, b, c, d)", "changed its operands"),
        ("wait = T.ptx.mbarrier.try_wait", "Call it directly"),
        ("T.ptx.mbarrier.init(*both)", "Write out the arguments"),
        ("T.ptx.mbarrier.init(p)", "not the arguments"),
        ("if x: T.ptx.mbarrier.arrive(p, remote=1)", "line of its own"),
        ("def plain(s):\n    return T.ptx.map_shared_rank(s, 0)", "`@T.inline`"),
    ],
)
def test_what_needs_a_person_is_left_and_named(source, words):
    respelt = respell(source)
    ((line, why),) = respelt.left
    assert (respelt.text, line) == (source, source.count("\n") + 1) and words in why


@pytest.mark.parametrize(
    "around",
    [
        "# T.ptx.elect_sync()\n{}\ns = 'T.ptx.elect_sync()'",
        "é = '∑'; {}  # ü\n",
        "\ufeffif x:\r\n\t{}\r\n",
        "%%time\n!ls\n{}\nT.ptx?\n",
        "@T.inline\ndef f(a=f'{{b}}'):\n    {}\n\n\n",
    ],
)
def test_the_rest_of_a_script_is_kept_byte_for_byte(tmp_path, around):
    path = tmp_path / "my kernel.py"
    path.write_bytes(around.format(OLD).encode())
    assert main(["respell", str(path), "--write"]) == 0
    assert path.read_bytes() == around.format(NEW).encode()


def test_it_writes_only_on_request_and_never_over_a_backup(tmp_path, capsys):
    path = tmp_path / "kernel.py"
    path.write_text(OLD)
    assert main(["respell", str(path)]) == 0
    assert f"-{OLD}\n+{NEW}\n" in capsys.readouterr().out
    assert [file.read_text() for file in tmp_path.iterdir()] == [OLD]
    for text in (OLD, f"{OLD}\n", NEW):
        path.write_text(text)
        main(["respell", "--write", str(path)])
    assert [file.read_text() for file in sorted(tmp_path.iterdir())] == [NEW, OLD, f"{OLD}\n"]


def test_only_a_notebooks_code_changes_and_a_broken_cell_stops_no_other(tmp_path, capsys):
    def notebook(line):
        code = {"cell_type": "code", "outputs": [{"text": OLD}], "metadata": {"mine": "é"}}
        sources = [code | {"source": f"{OLD} +"}, code | {"source": ["%time 1\n", line]}]
        return {"cells": [{"cell_type": "markdown", "source": OLD}, *sources], "nbformat": 4}

    path = tmp_path / "book.ipynb"
    path.write_text(json.dumps(notebook(OLD)))
    assert main(["respell", str(tmp_path / "absent.py"), str(path), "--write"]) == 1
    assert json.loads(path.read_bytes()) == notebook(NEW)
    printed = capsys.readouterr()
    assert "cell 2, line 1: This is not valid Python" in printed.out and "absent.py" in printed.err
