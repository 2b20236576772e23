"""The lesson "One token at memory speed"."""

from autograder.exercises.memory.evidence import SECTOR_BYTES, WASTE_ALLOWED, WIDE_BYTES
from autograder.exercises.serving.matmuls.layer import layer_exercise
from autograder.exercises.spec import Shape, Technique
from autograder.exercises.traces import described, own_name, used
from autograder.timing.results import Estimate


def _wasteful_loads(estimate: Estimate, shape: Shape) -> str | None:
    for load in used(estimate, "ld.global", "cp.async", buffer=own_name(estimate, "W")):
        if load.width < WIDE_BYTES:
            return f"Not 16 bytes wide: {described(load)} moves {load.width} bytes per thread."
        if load.sectors * SECTOR_BYTES > WASTE_ALLOWED * load.bytes:
            return (
                f"Not coalesced: {described(load)} uses only a part of each sector. Neighbouring "
                "lanes should take neighbouring pieces of one row."
            )
    return None


GEMV = layer_exercise(
    id="serving.gemv",
    title="A GEMV at memory speed",
    domain="any N, and K is a multiple of 256",
    cases=[{"N": 6, "K": 768}, {"N": 21, "K": 2048}, {"N": 1, "K": 1536}],
    draw=lambda random: {"N": random.randint(2, 40), "K": 256 * random.randint(1, 12)},
    timed={"N": 4096, "K": 4096},
    result_points=4,
    techniques=[Technique("Wide, coalesced loads of W", 1, _wasteful_loads)],
    speed_points=3,
)
