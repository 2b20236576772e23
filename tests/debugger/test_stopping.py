import numpy as np
import pytest
import torch
from torch.testing import assert_close

from autograder import debug, simulate
from autograder.debugger import DebuggerError
from tests.debugger.kernels import debugging, softmax, softmax_problem
from tests.simulator.kernels import blackwell, cluster, hopper, threads


@pytest.fixture(scope="module")
def opened():
    a, b, _ = softmax_problem()
    return debug(softmax, a, b), torch.tensor(a)


@pytest.fixture
def d(opened):
    opened[0].go_to(opened[0].recording.steps[0])
    return opened[0]


def test_a_stop_is_for_a_cta_a_warp_and_an_iteration(d, opened):
    a = opened[1]
    stop = d.stop_at("add_to(total, powers", cta=1, warp=1, iteration=2)
    assert (stop.warp.cta, stop.warp.warp, stop.counters) == (1, 1, {"j": 2})
    assert_close(d["total"], a[1, 32:, :2].exp().sum(1))
    assert_close(d["powers"][:, :3], a[1, 32:, :3].exp())
    assert d["powers"][:, 3].isnan().all()
    assert d.variables()["t"].tolist() == list(range(32, 64))
    assert_close(d.by_thread("total"), a[1, :, :2].exp().sum(1))
    assert d.stop_at("add_to(total, powers", j=2) == stop
    d.stop_at("add_to(total, powers", iteration=-1, after=True)
    assert_close(d["total"], a[1, 32:].exp().sum(1))
    assert d.stop_at(stop.location.line, j=2) == stop


def test_going_back_undoes_registers_and_memory(d):
    d.stop_at("staged[t, j] =", j=3)
    seen = [(d.where(), d["staged"], d["B"])]
    for _ in range(6):
        seen.append((d.step(), d["staged"], d["B"]))
    assert seen[0][1].isnan().sum() == 256 - 96 and not seen[-1][1].isnan().any()
    assert not seen[0][2].any() and seen[-1][2].any()
    for stop, staged, b in reversed(seen[:-1]):
        assert d.back() == stop
        assert_close((d["staged"], d["B"]), (staged, b), equal_nan=True)
    assert d.step(1000).warp.state == "finished"
    assert d.back(1000).location.text == "total[0] = 0.0"


def test_only_the_lanes_that_ran_a_line_have_its_variable(d):
    assert d.stop_at("odd = ").lanes == list(range(1, 32, 2))
    d.step()
    assert d["odd"][:4].tolist() == [-1, 10, -1, 30]


def test_each_warp_shows_its_line_and_what_it_waits_for(d):
    d.stop_at("inverse: T.let", warp=1)
    first, second = d.warps()
    assert (first.state, first.location.text) == ("waiting", "T.cuda.cta_sync()")
    assert "32 of 64" in first.waits_for and second.state == "ready"
    assert [(b.phase, b.arrived, b.count) for b in d.barriers()] == [(0, 32, 64)]
    d.to_end()
    assert {warp.state for warp in d.warps()} == {"finished"} and d.barriers()[0].phase == 1


@pytest.mark.parametrize(
    ("ask", "says"),
    [
        (lambda d: d.stop_at("for j in range"), "Several lines"),
        (lambda d: d.stop_at(1), "Lines that ran include"),
        (lambda d: d.stop_at("odd =", cta=2), "CTAs 0-1, and no CTA 2"),
        (lambda d: d.stop_at("powers[j] = ", iteration=4), "iterations 0-3"),
        (lambda d: d.stop_at("powers[j] = ", k=1), "j is 0-3"),
        (lambda d: d["stagd"], "did you mean 'staged'"),
        (lambda d: d.follow("B", 2, 0, 0), "has shape (2, 64, 4)"),
        (lambda d: d.follow(), "expected="),
        (lambda d: d.to_finding(), "no findings"),
        (lambda d: debug(softmax_problem), "Give a kernel"),
        (lambda d: debug("gemm.dynamic"), "Check gemm.dynamic first"),
        (lambda d: debug("gemm.dynamic", print, case=99), "Its cases"),
    ],
)
def test_what_the_run_lacks_is_refused_with_what_it_has(d, ask, says):
    with pytest.raises(DebuggerError) as error:
        ask(d)
    assert says in str(error.value)


@pytest.mark.parametrize("module", [threads, cluster, hopper, blackwell])
def test_a_recorded_run_gives_the_same_bytes_as_a_plain_one(module):
    inputs, expected = module.problem(np.random.default_rng(0))
    dtype = str(module.kernel.params[-1].ty.dtype)
    plain, recorded = np.zeros((2, *expected.shape), dtype)
    run = simulate(module.kernel, *inputs, plain, arch=module.ARCH)
    d = debug(module.kernel, *inputs, recorded, arch=module.ARCH)
    assert d.findings == run.findings == [] and plain.any()
    *_, output = d.results
    assert not d[output].any()
    assert plain.tobytes() == recorded.tobytes() == d.results[output].numpy().tobytes()


def test_swizzled_tensor_and_register_tiles_come_out_as_declared():
    d = debugging("gemm.k_loop")
    a, b = d["A"], d["B"]
    d.stop_at("Tx.gemm_async", k=1)
    assert torch.equal(d["cta.A"][0], a[:, 64:128])
    assert_close(d["cta.sums"][:, :128], a[:, :64].float() @ b[:, :64].float().T)
    d.stop_at("write_sums(", warp=2)
    assert d.step().location.text == "cta.close()"
    assert d.back(into=True).location.text.startswith("write_sums(")
    assert torch.equal(d["values"], d.results["D"])


def test_it_opens_at_a_deadlock_with_each_barriers_books():
    d = debugging("clinic.narrow", ("arrive(0, (128 + 64) * 64 * 2)", "arrive(0, 32768)"))
    assert d.findings[0].kind == "barrier-bytes"
    assert d.warps()[0].location.text == "cta.loaded.wait(0, k & 1)"
    assert d.warps()[0].state == "waiting" and d["k"][0] == 0
    (loaded,) = (barrier for barrier in d.barriers() if barrier.name == "loaded[0]")
    assert loaded[2:7] == (0, 1, 1, 24576, 32768)
