from types import SimpleNamespace

import numpy as np
import pytest
from tvm.backend.cuda.lang.pipeline import MBarrier
from tvm.script import tirx as T

from autograder import estimate, simulate
from autograder.compiler.lowering import lower
from autograder.core.cards import NAMES, Facts, entries
from autograder.timing.card import Figures, Pipeline
from tests.evidence import timed_kernels as kernels
from tests.evidence.access_patterns import PATTERNS
from tests.simulator.cases import Case

LEAN = SimpleNamespace(registers=32, spill_bytes=0)


def modelled(kernel, *args, gpu="H200", resources=LEAN):
    result = estimate(lower(kernel, "sm_90a"), *args, gpu=gpu, resources=resources)
    assert not result.findings, result
    return result


def looping(step, trips=lambda cta: 256, ctas=132):
    @T.prim_func
    def kernel(A: T.Buffer((256,), "float32"), Out: T.Buffer((ctas, 256), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        a: T.let = A[t]
        x: T.float32 = 0.0
        for _ in T.serial(trips(cta), unroll=False):
            x = step(x, a)
        Out[cta, t] = x

    return kernel


def test_an_estimate_is_the_same_every_time_and_says_what_it_is():
    first, second = (estimate(kernels.copy(1 << 20, 4), gpu="h100") for _ in range(2))
    assert first.seconds == second.seconds
    assert first.timeline == second.timeline
    assert "modelled on H100" in repr(first)


def test_constant_repeated_and_invariant_arithmetic_is_free():
    plain = modelled(looping(lambda x, a: T.exp2(x) + T.exp2(x) * a)).seconds
    invariant = modelled(
        looping(lambda x, a: T.exp2(x) + T.exp2(x) * T.exp2(T.sqrt(a * a)))
    ).seconds
    varying = modelled(looping(lambda x, a: T.exp2(x) + T.exp2(x + a) * T.exp2(T.sqrt(x)))).seconds
    assert invariant == pytest.approx(plain, rel=0.02)
    assert varying > 1.5 * plain


def test_spellings_of_one_instruction_take_the_same_time():
    merged, vector = (modelled(PATTERNS[name]()) for name in ("merged-vectors", "16-bytes"))
    assert merged.counters["shared_load_wavefronts"] == vector.counters["shared_load_wavefronts"]
    fused = modelled(looping(lambda x, a: T.fma(x, a, a))).seconds
    assert modelled(looping(lambda x, a: x * a + a)).seconds == pytest.approx(fused, rel=0.02)


def test_ctas_are_scheduled_in_launch_order():
    def with_long_cta(which):
        trips = lambda cta: T.Select(cta == which, 3500, 200)  # noqa: E731
        return modelled(looping(lambda x, a: T.exp2(x), trips, ctas=4736)).seconds

    assert with_long_cta(4735) > 1.15 * with_long_cta(0)


def test_a_chase_follows_the_real_pointers_and_leaves_them_unchanged():
    kernel, (ring, out) = kernels.chase(256, 256)
    round_the_ring = modelled(kernel, ring, out)
    on_the_spot = modelled(kernel, np.zeros_like(ring), out)
    assert round_the_ring.hbm_bytes > 256 * 64  # no read of HBM is smaller
    assert on_the_spot.hbm_bytes == 64 + 32  # one read, and the sector of the result
    assert round_the_ring.seconds > 1.5 * on_the_spot.seconds
    assert not out.any()


def test_a_branch_on_data_in_shared_memory_is_timed_as_it_goes():
    @T.prim_func
    def kernel(A: T.Buffer((32,), "float32"), Out: T.Buffer((32,), "float32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        flags = T.alloc_shared((32,), "float32")
        flags[t] = A[t]
        T.cuda.cta_sync()
        x: T.float32 = 0.0
        for i in T.serial(500, unroll=False):
            if flags[i % 32] > 0:
                x = T.exp2(x)
        Out[t] = x

    out = np.zeros(32, np.float32)
    counts = [modelled(kernel, out + sign, out).counters["exp2_results"] for sign in (1, -1)]
    assert counts == [500 * 32, 0]
    assert not out.any()


def test_bank_conflicts_cost_time_and_are_named():
    padded, conflicted = (modelled(kernels.tiled_transpose(2048, 32, pad)) for pad in (1, 0))
    assert conflicted.seconds > 1.5 * padded.seconds
    assert "32-way bank conflicts on `tile`" in conflicted.limit


def test_pipelining_and_occupancy_both_hide_latency():
    def gemm(stages, registers):
        resources = SimpleNamespace(registers=registers, spill_bytes=0)
        return modelled(kernels.wgmma_gemm(2048, 2048, 1024, 128, 128, stages), resources=resources)

    alone, sharing, pipelined = gemm(1, 168), gemm(1, 96), gemm(4, 168)
    assert (alone.ctas_per_sm, sharing.ctas_per_sm) == (1, 2)
    assert alone.seconds > 1.3 * max(sharing.seconds, pipelined.seconds)
    assert "waiting on `loaded`" in alone.limit
    assert {"TMA load", "tensor core", "warp 8"} <= {span.row for span in alone.timeline}


def test_l2_serves_what_other_ctas_fetched_only_while_it_fits():
    small, large = (modelled(kernels.read(size << 20, 256, laps=2)) for size in (1, 32))
    assert small.l2_hit_rate == pytest.approx(0.5, abs=0.02)
    assert large.l2_hit_rate < 0.02


def test_one_skipped_cta_shows_in_the_coverage():
    @T.prim_func
    def kernel(Out: T.Buffer((1000, 32), "float32")):
        T.device_entry()
        cta = T.cta_id([1000])
        t = T.thread_id([32])
        if cta != 777:
            Out[cta, t] = 1.0

    assert modelled(kernel).written_share == {"Out": 0.999}


@pytest.mark.parametrize("base", ["blackwell", "threads", "hopper", "cluster"])
def test_the_model_counts_what_the_simulator_counts(base):
    kernel, arch, arguments, _ = Case(base, "as it is", {}).load()
    program = lower(kernel, arch)
    result = estimate(program, *arguments, gpu="H100" if arch == "sm_90a" else "B200")
    counters = simulate(program, *arguments).counters
    assert {name: result.counters[name] for name in counters} == counters
    assert result.written_share["D"] == 1


@pytest.mark.parametrize(("size", "room"), [(2, 66), (4, 30), (8, 15)])
def test_as_many_clusters_run_at_once_as_the_driver_has_room_for(size, room):
    def seconds(clusters):
        @T.prim_func
        def kernel(Out: T.Buffer((clusters * size, 1024), "float32")):
            T.device_entry()
            T.cta_id_in_cluster([size])
            cta = T.cta_id([clusters * size])
            t = T.thread_id([1024])
            total: T.float32 = T.float32(t)
            for _ in range(4096):
                total = total * total + 0.5
            Out[cta, t] = total

        return modelled(kernel, resources=SimpleNamespace(registers=64, spill_bytes=0)).seconds

    assert seconds(room + 1) > 1.5 * seconds(room)


def test_faults_at_the_timed_shape_are_findings():
    @T.prim_func
    def kernel(Out: T.Buffer((64, 32), "float32"), last: T.int32):
        T.device_entry()
        cta = T.cta_id([64])
        t = T.thread_id([32])
        pool = T.SMEMPool()
        never = MBarrier(pool, 1)
        pool.commit()
        never.init(1)
        T.cuda.cta_sync()
        if cta == last:
            never.wait(0, 0)
        Out[cta + last // 64, t] = 1.0

    program, out = lower(kernel, "sm_100a"), np.zeros((64, 32), np.float32)
    kinds = [estimate(program, *args).findings[0].kind for args in [(out, 63), (out, 64), ()]]
    assert kinds == ["deadlock", "out-of-bounds", "bad-arguments"]


def test_an_unknown_card_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="B200, H100, H200"):
        estimate(kernels.empty(1, 32), gpu="A100")


@pytest.mark.parametrize("card", NAMES)
def test_every_figure_has_a_source(card):
    data, names = entries(card), Facts._fields[2:] + Figures._fields + Pipeline._fields
    assert data.keys() == {"arch", *names}
    assert all(data[name]["source"] for name in names)
