"""Kernels whose outputs and times are recorded on a card. Each one's last argument comes back.

python -m tests.launches.on_card JOBS                 # anywhere
python -m autograder.gpu JOBS launches.json           # on a Hopper card
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from autograder.gpu.jobs import Job, Output
from autograder.grading.measuring import bundle
from tests.launches import kernels


def _numbers(*shape):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)


def _rows(kernel, *shape, result=None):
    return kernel, [_numbers(*shape), Output(result or shape, "float32")]


def _passes(count, option):
    return kernels.passes(count, 8, option), [Output((count + 1, 8, 64), "float32")]


def _maps(route):
    tiles = (2, 4, 32)
    return kernels.row_pairs(route), [_numbers(7, 32), _numbers(*tiles), Output(tiles, "float32")]


def _rotation(steps):
    return kernels.rotation(132, steps), [Output((2, 132, 64), "float32")]


RESULTS = {
    "sizes and a workspace": lambda: _rows(kernels.doubled_and_reversed, 70),
    "two launches": lambda: _rows(kernels.two_step_sum(40), 40, 32, result=(1,)),
    "a dependent launch": lambda: _rows(kernels.two_step_sum(40, True), 40, 32, result=(1,)),
    "the last CTA sums": lambda: _rows(kernels.last_cta_sums(40), 40, 64, result=(1,)),
    "waiting by load": lambda: _rows(kernels.suffix_sums(6, "load"), 6, 32),
    "waiting by wait_until": lambda: _rows(kernels.suffix_sums(6, "wait_until"), 6, 32),
    "a map changed in global memory": partial(_maps, "global"),
    "a map changed in shared memory": partial(_maps, "shared"),
    "9 launches triggered": partial(_passes, 9, "triggered"),
    "clusters of 16": lambda: _rows(kernels.ring_of(16), 32, 32),
}
TIMES = {
    "1 launch": partial(_passes, 1, ""),
    **{
        f"{count} launches {option}".strip(): partial(_passes, count, option)
        for count in (2, 9)
        for option in ("", "dependent", "triggered")
    },
    **{f"{steps} grid barriers": partial(_rotation, steps) for steps in (2, 22)},
}

if __name__ == "__main__":
    for name, make in (RESULTS | TIMES).items():
        kernel, arguments = make()
        Job(bundle(kernel, "sm_90a"), arguments).save(Path(sys.argv[1], f"{name}.job"))
