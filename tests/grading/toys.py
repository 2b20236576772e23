"""Small exercises of the tests' own, and kernels made from text."""

import hashlib
import linecache
import textwrap
from dataclasses import replace

import torch

from autograder.exercises.spec import KernelExercise, ValueExercise
from autograder.grading import judge, produce

SQUARE = ValueExercise(
    id="memory.toy_square",
    title="Square",
    hints=("", "", ""),
    domain="n below 10,000",
    cases=[{"n": 2}, {"n": 3}],
    draw=lambda random: {"n": random.randint(7000, 7999)},
    result_points=2,
    observe=lambda answer, shape, seed: answer(**shape),
    fault=lambda got, shape, seed: None if got - shape["n"] ** 2 == 0 else f"{shape} gave {got}",
)

DOUBLE = KernelExercise(
    id="memory.toy_double",
    title="Double",
    hints=("", "", ""),
    domain="n is a multiple of 128",
    cases=[{"n": 128}, {"n": 256}],
    draw=lambda random: {"n": 128 * random.randint(11, 19)},
    arguments=lambda shape, generator: {
        "A": torch.rand(shape["n"], generator=generator) + 1,
        "B": torch.empty(shape["n"]),
    },
    outputs=("B",),
    oracle=lambda tensors, shape, rows: {"B": 2 * tensors["A"][rows]},
    timed={"n": 8192},
    result_points=3,
)
RIGHT = "B[i] = 2 * A[i]"

_CELL = """\
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TCol, TileLayout, TLane, tid_in_wg
from autograder import todo
{helpers}
def build(n):
    @T.prim_func
    def kernel(A: T.Buffer((n,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([n // 128])
        group = T.warpgroup_id([1])
        thread = T.thread_id([128])
        i = cta * 128 + thread
{body}
    return kernel
"""


def cell(body, helpers=""):
    return _CELL.format(body=textwrap.indent(body, " " * 8), helpers=helpers)


def run_cell(text, namespace):
    name = f"cell-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), namespace)
    return namespace


def builder(body, helpers=""):
    return run_cell(cell(body, helpers), {"__name__": "cell"})["build"]


def master(folder, body=RIGHT):
    path = folder / "toy.py"
    answer = f'# %% answer="{DOUBLE.id}"\n{cell(body)}'
    path.write_text(f'{answer}\n# %% test="{DOUBLE.id}"\ncheck("{DOUBLE.id}", build)\n')
    return path


def judged(exercise, answer, changes=(), **options):
    exercise = replace(exercise, **dict(changes))
    return judge(exercise, lambda case: produce(exercise, answer, case.shape, case.seed), **options)
