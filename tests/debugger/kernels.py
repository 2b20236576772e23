"""Small kernels to stop in, and the course's answers with edits."""

import numpy as np
from tvm.script import tirx as T

from autograder import debug
from autograder.lessons import lesson_of, load_answers


def debugging(exercise, *edits, **options):
    return debug(exercise, load_answers(lesson_of(exercise).path, edits=edits)[exercise], **options)


@T.inline
def add_to(total, value):
    total[0] = total[0] + value


@T.prim_func
def softmax(A: T.Buffer((2, 64, 4), "float32"), B: T.Buffer((2, 64, 4), "float32")):
    """Thread t works on row t, and writes it where its mirror image would."""
    T.device_entry()
    cta = T.cta_id([2])
    t = T.thread_id([64])
    staged = T.alloc_shared((64, 4), "float32")
    powers = T.alloc_local((4,), "float32")
    total = T.alloc_local((1,), "float32")
    total[0] = 0.0
    for j in range(4):
        powers[j] = T.exp(A[cta, t, j])
        add_to(total, powers[j])
    inverse: T.let = 1 / total[0]
    if t % 2 == 1:
        odd = t * 10
    for j in range(4):
        staged[t, j] = powers[j] * inverse
    T.cuda.cta_sync()
    for j in range(4):
        B[cta, t, j] = staged[63 - t, j]


def softmax_problem():
    a = np.random.default_rng(0).normal(size=(2, 64, 4)).astype(np.float32)
    return a, np.zeros_like(a), (np.exp(a) / np.exp(a).sum(2, keepdims=True))[:, ::-1]
