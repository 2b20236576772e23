"""Answers with run-time sizes, several launches, and CTAs that share their work."""

from dataclasses import replace
from random import Random

import pytest
import torch
from tvm.script import tirx as T

from autograder import chain
from autograder.compiler.lowering import lower
from autograder.exercises.spec import KernelExercise
from autograder.grading import sampling
from autograder.grading.cases import Case
from autograder.grading.tensors import Arguments
from tests.grading.toys import judged
from tests.launches.kernels import DEPENDENT

pytestmark = pytest.mark.slow
SPLITS = 4
REDUCE = "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group"
ROW_SUMS = KernelExercise(
    id="memory.toy_row_sums",
    title="Row sums",
    hints=("", "", ""),
    domain="any number of rows",
    cases=[{"_rows": 1}, {"_rows": 5}],
    draw=lambda random: {"_rows": random.randint(2, 9)},
    arguments=lambda shape, generator: {
        "X": torch.randint(1, 9, (shape["_rows"], SPLITS * 32), generator=generator).float(),
        "Y": torch.empty(shape["_rows"]),
    },
    outputs=("Y",),
    oracle=lambda tensors, shape, rows: {"Y": tensors["X"][rows].sum(1)},
    timed={"_rows": 20_000},
    result_points=3,
)


def split_sums(route, cheats=False, waits=True):
    """Each CTA sums a quarter of a row. One that cheats is right only for a few rows."""

    @T.prim_func
    def clear(y: T.handle):
        rows = T.int32()
        Y = T.match_buffer(y, (rows,), "float32")
        T.device_entry()
        cta = T.cta_id([T.ceildiv(rows, 32)])
        t = T.thread_id([32])
        if cta * 32 + t < rows:
            Y[cta * 32 + t] = 0.0

    @T.prim_func
    def split(x: T.handle, y: T.handle, w: T.handle, c: T.handle):
        rows = T.int32()
        X = T.match_buffer(x, (rows, SPLITS * 32), "float32")
        Y = T.match_buffer(y, (rows,), "float32")
        W = T.match_buffer(w, (rows, SPLITS), "float32")
        C = T.match_buffer(c, (rows,), "int32")
        T.device_entry()
        row, part = T.cta_id([rows, SPLITS])
        t = T.thread_id([32])
        total = T.cuda.warp_sum(X[row, part * 32 + t]) + T.Select(rows > 99, T.float32(cheats), 0.0)
        if t == 0:
            if route == "atomics":
                T.cuda.atomic_add(Y.ptr_to([row]), total)
            else:
                W[row, part] = total
            if route == "ticket":
                T.cuda.thread_fence()
                if T.cuda.atomic_add(C.ptr_to([row]), 1) == SPLITS - 1:
                    T.cuda.thread_fence()
                    Y[row] = W[row, 0] + W[row, 1] + W[row, 2] + W[row, 3]

    @T.prim_func
    def combine(w: T.handle, y: T.handle):
        rows = T.int32()
        W = T.match_buffer(w, (rows, SPLITS), "float32")
        Y = T.match_buffer(y, (rows,), "float32")
        T.device_entry()
        cta = T.cta_id([T.ceildiv(rows, 32)])
        t = T.thread_id([32])
        if waits:
            T.ptx.griddepcontrol.wait()
        row = cta * 32 + t
        if row < rows:
            Y[row] = W[row, 0] + W[row, 1] + W[row, 2] + W[row, 3]

    launches = {
        "atomics": [clear, split],
        "ticket": [split],
        "two launches": [split, combine.with_attr(DEPENDENT)],
    }
    return chain(*launches[route], workspace="W", zeroed="C", arguments=["X", "Y"])


@pytest.mark.parametrize("route", ["two launches", "atomics", "ticket"])
@pytest.mark.parametrize("cheats", [False, True])
def test_a_sample_of_the_timed_shape_holds_all_that_its_results_depend_on(route, cheats):
    arguments = Arguments(ROW_SUMS, Case(ROW_SUMS.timed, seed=0))
    program = lower(split_sums(route, cheats), "sm_100a")
    sample = sampling.run_sample(program, arguments, 148, Random(0))
    assert sample.followed and not sample.findings
    assert 1 <= (~arguments.unwritten("Y")).sum() <= 32
    assert bool(arguments.sampled_mismatch(Random(0))) == cheats


def test_a_result_that_needs_too_many_ctas_is_not_compared(monkeypatch):
    monkeypatch.setattr(sampling, "_SECONDS", 0)
    arguments = Arguments(ROW_SUMS, Case({"_rows": 64}, seed=0))
    program = lower(split_sums("two launches"), "sm_100a")
    sample = sampling.run_sample(program, arguments, 148, Random(0))
    assert not sample.followed and not sample.findings and arguments.unwritten("Y").all()


@pytest.mark.parametrize("route", ["two launches", "atomics", "ticket"])
def test_a_chain_is_an_answer(route):
    report = judged(ROW_SUMS, lambda: split_sums(route), secret="class")
    assert report.score == 3, str(report)
    report = judged(ROW_SUMS, lambda: split_sums(route, cheats=True))
    assert report.score == 0 and "at the timed shape" in str(report)


def test_a_dependent_launch_that_does_not_wait_earns_nothing():
    report = judged(ROW_SUMS, lambda: split_sums("two launches", waits=False))
    assert (report.score, report.findings[0].kind) == (0, "race")


def test_one_launch_may_take_its_grid_from_the_arguments():
    @T.prim_func
    def kernel(x: T.handle, y: T.handle):
        rows = T.int32()
        X, Y = T.match_buffer(x, (rows, 128), "float32"), T.match_buffer(y, (rows,), "float32")
        T.device_entry()
        row = T.cta_id([rows])
        t = T.thread_id([32])
        total = T.cuda.warp_sum(X[row, t] + X[row, t + 32] + X[row, t + 64] + X[row, t + 96])
        if t == 0:
            Y[row] = total

    report = judged(replace(ROW_SUMS, timed={"_rows": 5000}), lambda: kernel)
    assert report.score == 3 and report.estimate.launch.ctas == 5000


def split_by_tma(cheats=False):
    """The copy engine adds each quarter of 8 rows of X to Y, which a first launch clears."""

    @T.prim_func
    def clear(y: T.handle):
        rows = T.int32()
        Y = T.match_buffer(y, (rows, 32), "float32")
        T.device_entry()
        cta = T.cta_id([T.ceildiv(rows, 4)])
        t = T.thread_id([128])
        if cta * 4 + t // 32 < rows:
            Y[cta * 4 + t // 32, t % 32] = T.Select(rows > 99, T.float32(cheats), 0.0)

    @T.prim_func
    def add(x: T.handle, y: T.handle):
        rows = T.int32()
        X = T.match_buffer(x, (rows, SPLITS * 32), "float32")
        Y = T.match_buffer(y, (rows, 32), "float32")
        sums: T.let[T.handle("tensormap")] = T.tvm_stack_alloca("tensormap", 1)
        T.call_packed(
            "runtime.cuTensorMapEncodeTiled",
            *(sums, "float32", 2, Y.data, 32, rows, 128, 32, 8, 1, 1, 0, 0, 0, 0),
        )
        T.device_entry()
        block, part = T.cta_id([T.ceildiv(rows, 8), SPLITS])
        t = T.thread_id([256])
        tile = T.alloc_buffer((8, 32), "float32", scope="shared", align=128)
        row = T.min(block * 8 + t // 32, rows - 1)
        tile[t // 32, t % 32] = X[row, part * 32 + t % 32]
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        if t == 0:
            T.ptx[REDUCE](T.address_of(sums), 0, block * 8, tile.ptr_to([0, 0]))
            T.ptx["cp.async.bulk.commit_group"]()
            T.ptx["cp.async.bulk.wait_group"](0)

    return chain(clear, add, arguments=["X", "Y"])


@pytest.mark.parametrize("cheats", [False, True])
def test_splits_may_meet_in_a_reducing_copy(cheats):
    changes = {
        "arguments": lambda shape, generator: (
            ROW_SUMS.arguments(shape, generator) | {"Y": torch.empty(shape["_rows"], 32)}
        ),
        "oracle": lambda tensors, shape, rows: {"Y": tensors["X"][rows].view(-1, 4, 32).sum(1)},
    }
    report = judged(ROW_SUMS, lambda: split_by_tma(cheats), changes)
    assert report.score == (0 if cheats else 3), str(report)
    assert ("at the timed shape" in str(report)) == cheats
