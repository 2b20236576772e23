import numpy as np
import pytest
import torch
from tvm.script import tirx as T

from autograder import chain, simulate
from autograder.compiler.lowering import lower
from autograder.compiler.serialise import dump, load
from autograder.core.findings import KernelError
from tests.launches import kernels


def numbers(*shape):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)


def run(kernel, *arguments, **options):
    return simulate(lower(kernel, "sm_100a"), *arguments, **options)


def the_finding(kernel, *arguments, **options):
    (finding,) = run(kernel, *arguments, **options).findings
    return finding


def test_one_program_takes_any_row_count_and_pitch():
    program = lower(kernels.softmax, "sm_100a")
    for x in (torch.randn(1, 32), torch.randn(9, 50)[:, 3:35]):
        y = torch.empty(x.shape)
        ran = simulate(program, x, y, 2.0)
        assert not ran.findings
        assert ran.launch.ctas == (len(x) + 3) // 4
        torch.testing.assert_close(y, (x / 2).softmax(1))
    for arguments, says in (
        ((torch.randn(3, 32), torch.empty(4, 32), 1.0), "`Y` must be float32 of shape (3, 32)"),
        ((torch.randn(32, 3).T, torch.empty(3, 32), 1.0), "strides"),
        ((torch.randn(0, 32), torch.empty(0, 32), 1.0), "no threads"),
    ):
        assert says in simulate(program, *arguments).findings[0].message


def test_a_variable_that_sizes_the_grid_is_told_to_be_a_let():
    @T.prim_func
    def kernel(Y: T.Buffer((64,), "int32"), n: T.int32):
        blocks = (n + 31) // 32
        T.device_entry()
        cta = T.cta_id([blocks])
        t = T.thread_id([32])
        Y[cta * 32 + t] = 1

    (finding,) = simulate(kernel, np.zeros(64, np.int32), 64).findings
    assert "`blocks: T.let = ...`" in finding.message


def test_a_chain_shares_arguments_by_name_and_survives_storage():
    x, y = numbers(40, 32), np.zeros(1, np.float32)
    ran = run(load(dump(kernels.two_step_sum(40))), x, y)
    assert (ran.findings, y[0]) == ([], x.sum())
    assert ran.counters["global_store_bytes"] == 4 * 41


def test_a_plain_list_is_a_chain_without_a_workspace():
    x, partials, y = numbers(3, 32), np.zeros(3, np.float32), np.zeros(1, np.float32)
    assert not run([kernels.partial_sums(3), kernels.final_sum(3)], x, partials, y).findings
    assert (partials.tolist(), y[0]) == (x.sum(1).tolist(), x.sum())


def test_a_function_may_allocate_and_launch_twice():
    program = lower(kernels.doubled_and_reversed, "sm_100a")
    x, y = numbers(70), np.zeros(70, np.float32)
    assert not simulate(program, x, y).findings
    assert np.array_equal(y, 2 * x[::-1])
    assert simulate(program, x[:1], y[:1]).counters["global_store_bytes"] == 4


def test_a_workspace_starts_unwritten():
    finding = the_finding(chain(kernels.final_sum(3), workspace="partials"), numbers(1))
    assert finding.kind == "uninitialised"
    assert "`partials`" in finding.message


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"workspace": "partial"}, "No launch has a parameter `partial`"),
        ({"arguments": ["Y"]}, "leaves out X, partials"),
        ({}, "of shape (3,) in one launch and a float32 buffer of shape (4,) in another"),
    ],
)
def test_a_chain_that_does_not_fit_together_is_refused(options, says):
    with pytest.raises(KernelError) as caught:
        lower(chain(kernels.partial_sums(3), kernels.final_sum(4), **options), "sm_100a")
    assert says in str(caught.value)


def test_a_dependent_launch_races_until_it_waits():
    x, y = numbers(4, 32), np.zeros(1, np.float32)
    assert not run(kernels.two_step_sum(4, dependent=True), x, y).findings
    assert y[0] == x.sum()
    finding = the_finding(kernels.two_step_sum(4, dependent=True, wait=False), x, y)
    assert finding.kind == "race"
    assert all(word in finding.message for word in ("launch 1", "launch 2", "griddepcontrol.wait"))


@pytest.mark.parametrize("waits", [True, False])
def test_a_third_launch_knows_the_first_is_over_only_if_the_second_waited(waits):
    last = kernels.final_sum(4).with_attr(kernels.DEPENDENT)
    three = chain(kernels.partial_sums(4), kernels.bystander(waits), last, workspace="partials")
    findings = run(three, numbers(4, 32), numbers(1)).findings
    assert [finding.kind for finding in findings] == ["race"] * (not waits)


@pytest.mark.parametrize("spin", ["load", "wait_until", "atomic", "with barriers"])
def test_a_cta_may_wait_for_a_later_one(spin):
    x, y = numbers(6, 32), np.zeros((6, 32), np.float32)
    assert not run(kernels.suffix_sums(6, spin), x, y).findings
    assert np.array_equal(y, x[::-1].cumsum(0)[::-1])


def test_chosen_clusters_bring_in_those_that_they_wait_for():
    x, y = numbers(6, 32), np.zeros((6, 32), np.float32)
    assert not run(kernels.suffix_sums(6), x, y, clusters=[4]).findings
    assert np.array_equal(y[4], x[4] + x[5])


def test_waiting_for_a_cta_that_cannot_start_is_the_deadlock():
    x, y = numbers(34, 32), np.zeros((34, 32), np.float32)
    program = lower(kernels.suffix_sums(34), "sm_100a")
    (finding,) = simulate(program, x, y, sms=1).findings
    assert finding.kind == "deadlock"
    assert "holds 32 CTAs" in finding.message
    assert "other 2 CTAs can never start" in finding.message
    assert not simulate(program, x, y, sms=2).findings


@pytest.mark.parametrize("spin", ["load", "atomic"])
def test_a_flag_that_nobody_sets_is_named(spin):
    finding = the_finding(kernels.suffix_sums(3, spin, False), numbers(3, 32), numbers(3, 32))
    assert finding.kind == "deadlock"
    assert "polls `flags` (global memory, element 1)" in finding.message


def test_the_last_cta_may_sum_what_the_others_left():
    x, y = numbers(40, 64), np.zeros(1, np.float32)
    assert not run(kernels.last_cta_sums(40), x, y).findings
    assert y[0] == x.sum()


def test_a_cooperative_grid_meets_at_its_barrier():
    y = numbers(2, 5, 64)
    expected = np.roll(y[0], 3, axis=0)
    assert not run(kernels.rotation(5, 3), y).findings
    assert np.array_equal(y[1], expected)
    assert "cooperative launch" in the_finding(kernels.rotation(5, 3, False), y).message
    assert the_finding(kernels.rotation(33, 1), numbers(2, 33, 64), sms=1).kind == "resources"


@pytest.mark.parametrize("route", ["global", "shared"])
def test_a_tensor_map_is_changed_on_the_device(route):
    b, y = numbers(2, 4, 32), np.ones((2, 4, 32), np.float32)
    assert not run(kernels.row_pairs(route), numbers(7, 32), b, y).findings
    b[1, 3] = 0
    assert np.array_equal(y, b)


@pytest.mark.parametrize("fence", ["release", "acquire"])
def test_a_changed_map_needs_both_fences(fence):
    arguments = numbers(7, 32), numbers(2, 4, 32), numbers(2, 4, 32)
    finding = the_finding(kernels.row_pairs(**{fence: False}), *arguments)
    assert (finding.kind, finding.rule) == ("missing-fence", "tensormap-fence")
    assert f"no {fence} between" in finding.message


def test_a_cluster_has_at_most_16_ctas():
    x, y = numbers(32, 32), np.zeros((32, 32), np.float32)
    assert not run(kernels.ring_of(16), x, y).findings
    assert np.array_equal(y, np.roll(x.reshape(2, 16, 32), -1, axis=1).reshape(32, 32))
    assert the_finding(kernels.ring_of(17), numbers(34, 32), numbers(34, 32)).kind == "resources"


def test_lane_masks():
    @T.prim_func
    def kernel(Y: T.Buffer((2, 32), "uint32")):
        T.device_entry()
        t = T.thread_id([32])
        Y[0, t] = T.Cast("uint32", T.cuda.mov_sreg(32, "lanemask_lt"))
        Y[1, t] = T.Cast("uint32", T.cuda.mov_sreg(32, "lanemask_ge"))

    y = np.zeros((2, 32), np.uint32)
    assert not run(kernel, y).findings
    assert y.tolist() == [[2**t - 1 for t in range(32)], [2**32 - 2**t for t in range(32)]]


@pytest.mark.parametrize("half", ["acquire", "release"])
def test_the_half_that_the_ticket_lacks_is_named(half):
    finding = the_finding(kernels.last_cta_sums(4, **{half: False}), numbers(4, 64), numbers(1))
    assert finding.kind == "race"
    assert f"{half} is missing" in finding.message


def test_a_64_bit_size_sizes_the_grid_through_a_cast():
    def doubling(extent):
        @T.prim_func
        def kernel(x: T.handle):
            n = T.int64()
            X = T.match_buffer(x, (n, 32), "float32")
            T.device_entry()
            cta = T.cta_id([extent(n)])
            t = T.thread_id([32])
            X[cta, t] = 2 * X[cta, t]

        return kernel

    x = np.ones((3, 32), np.float32)
    assert '`T.Cast("int32", n)`' in simulate(doubling(lambda n: n), x).findings[0].message
    assert not run(doubling(lambda n: T.Cast("int32", n)), x).findings
    assert (x == 2).all()


@pytest.mark.parametrize("other", [1, 2])
def test_lanes_may_meet_at_one_unaligned_barrier_from_two_branches(other):
    @T.prim_func
    def kernel(Y: T.Buffer((2, 32), "int32")):
        T.device_entry()
        t = T.thread_id([64])
        if t >= 32:
            Y[0, t - 32] = t
            T.ptx["barrier.sync"](T.uint32(1), T.uint32(64))
        elif t == 0:
            T.ptx["barrier.sync"](T.uint32(1), T.uint32(64))
            Y[1, 0] = Y[0, 0]
        else:
            T.ptx["barrier.sync"](T.uint32(other), T.uint32(64))
            Y[1, t] = Y[0, t]

    y = np.zeros((2, 32), np.int32)
    kinds = [finding.kind for finding in run(kernel, y).findings]
    assert kinds == ["divergent-collective"] * (other != 1)
    assert other != 1 or y[1].tolist() == list(range(32, 64))
