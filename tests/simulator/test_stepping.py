import numpy as np

from autograder import simulate
from autograder.compiler.lowering import lower
from autograder.simulator.arguments import bind
from autograder.simulator.scheduler import Execution
from tests.simulator.kernels import threads


def test_a_run_paused_at_a_line_shows_its_buffers_and_resumes_to_the_same_result():
    program = lower(threads.kernel, threads.ARCH)
    (a,), expected = threads.problem(np.random.default_rng(0))
    d = np.zeros_like(a)
    execution = Execution(
        program,
        bind(program, [a, d]),
        pauses_before=lambda op: bool(op.location) and op.location.text.startswith("D[cta, at] ="),
    )

    pause = execution.resume(until=lambda pause: pause.warp.cta.number == 1)
    (row,) = (region for region in program.regions if region.name == "row")
    np.testing.assert_array_equal(pause.warp.cta.shared.data[row.start : row.end].view("f4"), a[1])
    np.testing.assert_array_equal(d, [expected[0], np.zeros(256)])
    assert execution.resume().warp is pause.warp

    run, unpaused = execution.finish(), simulate(program, a, np.zeros_like(a))
    np.testing.assert_array_equal(d, expected)
    assert (run.findings, run.counters) == ([], unpaused.counters)
    turns = [[(s.cta, s.warp, s.location) for s in each.trace] for each in (run, unpaused)]
    assert turns[0] == turns[1]
    assert execution.resume() is None
