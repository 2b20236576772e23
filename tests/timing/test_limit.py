"""The sentence names what the time depends on: without it, the modelled kernel is quicker."""

import dataclasses

import pytest

from autograder.commands.confirming import Trial
from autograder.compiler.lowering import lower
from autograder.exercises import find
from autograder.grading.cases import Case
from autograder.grading.tensors import Arguments
from autograder.timing import model
from autograder.timing import script as columns
from autograder.timing.card import load_card
from autograder.timing.results import Cause
from tests.evidence import timed_kernels, unit_probes
from tests.evidence.everyday import rows

ENDLESS = 1e9
HBM = {"hbm_rate": ENDLESS}
SM_PORTS = {"sm_load_rate": ENDLESS, "sm_store_rate": ENDLESS, "sm_request_cycles": 0}
GLOBAL_LATENCY = "hbm_latency hbm_spread hbm_queueing l2_latency tma_latency tma_l2_latency"
GLOBAL_LATENCY = dict.fromkeys([*GLOBAL_LATENCY.split(), "tma_issue_cycles", "l1_latency"], 0)
BARRIERS = "barrier_warp_cycles mbarrier_latency mbarrier_test_cycles cluster_latency"
NO_WAIT_FOR_LOADS = GLOBAL_LATENCY | HBM | {"l2_rate": ENDLESS, "sm_load_rate": ENDLESS}
WITHOUT = {
    "launch": {"launch_cycles": 0},
    "tensor core": {"tensor_rate": ENDLESS, "wavefront_cycles": 0},
    "HBM": HBM,
    "L2": {"l2_rate": ENDLESS},
    "loads into the SM": SM_PORTS,
    "stores from the SM": SM_PORTS,
    "shared memory": {"wavefront_cycles": 0},
    "exp2": {"special_cycles": 0},
    "loads": GLOBAL_LATENCY,
    "stores": GLOBAL_LATENCY | SM_PORTS,
    "atomics": {"atomic_cycles": 0, "float_atomic_cycles": 0},
    "shared accesses": {"shared_latency": 0, "wavefront_cycles": 0},
    "tensor memory": {"tmem_rate": ENDLESS, "tmem_latency": 0},
    "fences": {"fence_cycles": 0},
    "barriers": dict.fromkeys(BARRIERS.split(), 0),
    "CTA starts": {"cta_start_cycles": 0, "cta_dispatch_cycles": 0},
}
COLUMNS = {"issue": columns.ISSUE, "FMA": columns.FMA, "integer and logic": columns.ALU}


def with_and_without_its_cause(program, arguments, gpu):
    card = load_card(gpu)
    surveyed = model.survey_launch(program, arguments, card.facts.sms)
    estimate, survey = model.play(surveyed, card, None), surveyed.survey
    cause, script = estimate.cause, survey.script()
    if cause.kind == "arithmetic":
        for place in range(script.ctas * script.warps):
            if place % script.warps in cause.warps:
                script.work[script.starts[place] : script.starts[place + 1]] = 0
    elif cause.kind in COLUMNS:
        script.work[:, COLUMNS[cause.kind]] = 0
    else:
        without = WITHOUT[cause.kind]
        if cause.kind == "loads" and "waiting on" in estimate.limit:
            without = NO_WAIT_FOR_LOADS
        changed = {name: float(value) for name, value in without.items()}
        card = card._replace(figures=card.figures._replace(**changed))
    survey.script = lambda: script
    return estimate, model.play(dataclasses.replace(surveyed), card, None)


def reference(exercise_id):
    exercise = find(exercise_id)
    kernel = Trial("", exercise, exercise.timed).kernel(load_card(exercise.gpu).facts.sms)
    arguments = list(Arguments(exercise, Case(exercise.timed, 0)))
    return with_and_without_its_cause(lower(kernel, exercise.arch), arguments, exercise.gpu)


REFERENCES = """memory.vector_add memory.transpose memory.tuned_copy memory.rmsnorm
memory.chase_global memory.chase_shared layout.transpose engines.ring engines.multicast gemm.tma
gemm.pipeline gemm.specialise gemm.deep_ring gemm.consumers gemm.capstone attention.key_loop
attention.roles attention.ping_pong attention.causal attention.grouped attention.persistent
hopper.pipeline hopper.attention hopper.ping_pong"""


@pytest.mark.slow
@pytest.mark.parametrize("exercise_id", REFERENCES.split())
def test_a_reference_is_quicker_without_what_its_sentence_names(exercise_id):
    estimate, relieved = reference(exercise_id)
    assert relieved.seconds < 0.98 * estimate.seconds, estimate.limit
    assert "cluster.wait" not in estimate.limit and "`corrected`" not in estimate.limit


@pytest.mark.parametrize(
    ("build", "cause", "words"),
    [
        (lambda: rows.column_sums(256, 1024, 256), "loads", "`A`, line"),
        (lambda: unit_probes.adds("float32", 32, 1, 0, 32, 1), "atomics", "turns on `Out`"),
        (lambda: unit_probes.fences(1, 50), "fences", "Only 1 of the 132 SMs has"),
        (lambda: timed_kernels.empty(16384, 32), "CTA starts", "starting CTAs"),
    ],
)
def test_the_sentence_names_the_cause(build, cause, words):
    estimate, relieved = with_and_without_its_cause(lower(build(), "sm_90a"), (), "H100")
    assert estimate.cause == Cause(cause) and words in estimate.limit
    assert relieved.seconds < 0.6 * estimate.seconds


def test_a_lone_cta_s_tensor_core_is_judged_on_its_own_sm():
    program = lower(timed_kernels.wgmma_gemm(128, 256, 8192, 128, 256, 1), "sm_90a")
    estimate, _ = with_and_without_its_cause(program, (), "H100")
    busy = sum(span.end - span.start for span in estimate.timeline if span.row == "tensor core")
    idle = int(estimate.limit.partition("idles ")[2].partition("%")[0]) / 100
    assert idle == pytest.approx(1 - busy / estimate.seconds, abs=0.02)
