"""The clinic: eight small GEMMs to repair. The technique points are for keeping the design."""

from typing import Any

from autograder.exercises.gemm import evidence
from autograder.exercises.gemm.evidence import Missing, all_of
from autograder.exercises.gemm.product import draw_shape, oracle, product_exercise, shape
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors
from autograder.timing.results import Estimate


def _patient(
    name: str,
    title: str,
    design: Missing,
    hints: tuple[str, str, str],
    N: int = 128,
    rows: tuple[int, ...] = (128,),
    **particulars: Any,
) -> KernelExercise:
    heights = "M = 128" if len(rows) == 1 else "M is a multiple of 128"
    return product_exercise(
        id=f"clinic.{name}",
        title=title,
        hints=hints,
        domain=f"{heights}, N = {N}, and K is a multiple of 64",
        cases=[shape(rows[0], N, 448)],
        draw=lambda random: draw_shape(random, rows, (N,)),
        timed=shape(rows[0], N, 1024),
        result_points=2,
        techniques=[Technique("the design is kept", 1, design)],
        **particulars,
    )


def _rectified(tensors: Tensors, shape: Shape, rows: Any) -> Tensors:
    return oracle({**tensors, "A": tensors["A"].relu()}, shape, rows)


def _loads_by_threads(modelled: Estimate, shape: Shape) -> str | None:
    if modelled.counters["tma_load_bytes"]:
        return "TMA now loads the operands. Keep the threads' copies, and make them safe."
    return None


_RING = all_of(evidence.separate("tma.load", "tcgen05.mma"), evidence.loads_run_ahead)

EXERCISES = [
    _patient(
        "ring",
        "A ring of three",
        _RING,
        (
            "No barrier has had an arrival. Which of the waiting warps ought to move first?",
            "The loader waits for a stage to be free. At the start all are free, but nobody has "
            "arrived to say so.",
            "A fresh barrier lets a wait on parity 1 through. Start `feed` at that phase.",
        ),
    ),
    _patient(
        "narrow",
        "A narrow tile",
        evidence.loads_by_tma,
        (
            "The barrier has had its arrival. What else does its phase wait for?",
            "Add up the bytes in the two boxes that `start_loads` asks for when N is 64.",
            "The boxes are 128 x 64 and 64 x 64 halves. Expect that many bytes.",
        ),
        N=64,
    ),
    _patient(
        "relu",
        "ReLU on the way in",
        evidence.loads_by_tma,
        (
            "Do the books of `ready`: how many arrivals complete a phase, and how many come?",
            "In how many threads of a warpgroup is `cta.lane == 0` true?",
            "Four warps arrive for each block, so `ready` needs a count of 4.",
        ),
        oracle=_rectified,
        diagnose=None,
    ),
    _patient(
        "writer",
        "A writer of its own",
        all_of(evidence.separate("tcgen05.mma", "tcgen05.ld"), evidence.stores_by_tma),
        (
            "List who waits where. Which threads does the writer's barrier count?",
            "Only the 128 threads that fill the staging buffer need to meet before the store.",
            "Replace `T.cuda.cta_sync()` by `T.cuda.warpgroup_sync(1)`.",
        ),
        N=64,
        rows=(384, 128, 256, 512),
    ),
    _patient(
        "threads",
        "Copies by threads",
        _loads_by_threads,
        (
            "Threads write the operands, and an engine reads them. Is a barrier enough for that?",
            "The tensor core reads shared memory through the async proxy. Each writer must fence "
            "after its last write.",
            'Put `T.ptx["fence.proxy.async.shared::cta"]()` between the copies and `cta.sync()`.',
        ),
    ),
    _patient(
        "wide",
        "A wide tile",
        evidence.stores_by_tma,
        (
            "Follow the staging buffer from one piece to the next. Who is its last reader?",
            "`start_store` returns while TMA is still reading. No barrier between threads waits "
            "for that.",
            'After `start_store`, have that thread call `T.ptx["cp.async.bulk.wait_group.read"](0)`'
            ". The barrier at the top of the loop holds the others back.",
        ),
        N=256,
    ),
    _patient(
        "by_hand",
        "An epilogue by hand",
        evidence.stores_by_tma,
        (
            "Nothing races. Compare a wrong row with the right one: are the values new, or moved?",
            "The staging buffer has rows of 128 bytes and the 128-byte swizzle, which is how TMA "
            "reads it. Which swizzle does `place` compute?",
            "In the 128-byte swizzle, chunk `c` of row `r` is at `c ^ (r % 8)`.",
        ),
        N=64,
    ),
    _patient(
        "counted",
        "A ring without cursors",
        _RING,
        (
            "The phases are right. When exactly does `free` get its arrival?",
            "`start_mma` returns before the tensor core has read the stage. In the CUDA, compare "
            "the arrival on `free` with the one on `cta.summed`.",
            "Make `free` a `TCGen05Bar`, whose `arrive` is a `tcgen05.commit`.",
        ),
    ),
]
