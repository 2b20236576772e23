"""How quick the simulator and the model are: python -m tests.evidence.speed"""

import json
import resource
from functools import partial
from time import process_time

import numpy as np

from autograder import estimate, simulate
from autograder.core.isolation import isolated
from autograder.simulator import program_of
from autograder.timing import warm_up
from tests.evidence.validation import makers_attention, makers_gemm, reference_kernel
from tools.bench import DOCS


def gemm(m, n, k):
    generator = np.random.default_rng(0)
    shapes = (m, k), (n, k), (m, n)
    arguments = [generator.standard_normal(shape).astype(np.float16) for shape in shapes]
    return reference_kernel("gemm.deep_ring", {"M": m, "N": n, "K": k}), arguments


def cube(size):
    return reference_kernel("gemm.deep_ring", dict.fromkeys("MNK", size)), []


RUNS = {
    "`simulate`, warp-specialised GEMM, 512³": (simulate, partial(gemm, 512, 512, 512)),
    "`simulate`, the same at 5120 x 512 x 512": (simulate, partial(gemm, 5120, 512, 512)),
    "`simulate`, tirx-kernels' FA4, 512 tokens, 2 heads": (
        simulate,
        partial(makers_attention, 512, 2, 2, False),
    ),
    "`simulate`, the same with 20 heads": (simulate, partial(makers_attention, 512, 20, 20, False)),
    "`estimate`, warp-specialised GEMM, 4096³": (estimate, partial(cube, 4096)),
    "`estimate`, the same at 8192³": (estimate, partial(cube, 8192)),
    "`estimate`, tirx-kernels' GEMM, 8192³": (estimate, partial(makers_gemm, "fp16", 8192)),
    "`estimate`, tirx-kernels' FA4, 8192 tokens, 32 heads": (
        estimate,
        partial(makers_attention, 8192, 32, 32, False),
    ),
}


def timed(function, make):
    kernel, arguments = make()
    program = program_of(kernel, "sm_100a")
    start = process_time()
    assert not function(program, *arguments).findings
    seconds, peak = process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": round(seconds, 2), "megabytes": peak // 1024}


if __name__ == "__main__":
    warm_up()
    rows = {name: isolated(partial(timed, *run), name, 900) for name, run in RUNS.items()}
    text = json.dumps({"version": 1, "rows": rows}, indent=1)
    (DOCS / "results" / "speed.json").write_text(text + "\n")
    print(text)
