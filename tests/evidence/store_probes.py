"""Stores that each fill part of a sector, which other stores complete sooner or later."""

from functools import partial

from tvm.script import tirx as T

from tests.evidence.timed_kernels import MI
from tests.evidence.timed_sets import named


def thread_runs(dtype, run, work, ctas=2048, rounds=4):
    """A thread stores `run` neighbours one by one, with `work` multiply-adds before each."""

    @T.prim_func
    def kernel(A: T.Buffer((256,), "float32"), Out: T.Buffer((rounds * ctas * 256 * run,), dtype)):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        x: T.float32 = A[t]
        for turn in T.serial(rounds, unroll=False):
            for k in T.unroll(run):
                for _ in T.unroll(work):
                    x = x * x + T.float32(0.25)
                Out[((turn * ctas + cta) * 256 + t) * run + k] = T.Cast(dtype, x + k)

    return kernel


def warp_runs(dtype, run, ctas, loads):
    """Lanes are `run` apart, and the CTA's other warps fill the gaps. Each may load first."""

    @T.prim_func
    def kernel(A: T.Buffer((ctas * 256,), dtype), Out: T.Buffer((ctas * 256,), dtype)):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        at: T.let = cta * 256 + t // (32 * run) * 32 * run + t % 32 * run + t // 32 % run
        if loads == "same":
            Out[at] = A[at]
        elif loads == "own":
            Out[at] = A[cta * 256 + t]
        else:
            Out[at] = T.Cast(dtype, 1)

    return kernel


def sweeps(run, lines):
    """A thread comes back to a sector after storing to `lines` others."""
    ctas = 16384 // run // lines

    @T.prim_func
    def kernel(Out: T.Buffer((4 * MI,), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        for k in T.unroll(run):
            for i in T.unroll(lines):
                Out[((cta * lines + i) * 256 + t) * run + k] = T.Cast("float32", k + i)

    return kernel


def copied_runs(dtype, run, depth):
    """A copy in which a thread loads `depth` runs, and then stores them element by element."""
    ctas = 32768 // run // depth

    @T.prim_func
    def kernel(A: T.Buffer((8 * MI,), dtype), Out: T.Buffer((8 * MI,), dtype)):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        held = T.alloc_local((depth, run), dtype)
        for i in T.unroll(depth):
            for k in T.unroll(run):
                held[i, k] = A[((cta * depth + i) * 256 + t) * run + k]
        for i in T.unroll(depth):
            for k in T.unroll(run):
                Out[((cta * depth + i) * 256 + t) * run + k] = held[i, k]

    return kernel


STORE_PROBES = named(
    *(partial(thread_runs, "float32", run, 0, 4096 // run) for run in (1, 2, 3, 4, 8, 16, 32)),
    *(partial(thread_runs, "float16", run, 0, 8192 // run) for run in (2, 4, 8, 16)),
    *(partial(thread_runs, "float32", 4, work, 1024) for work in (2, 8, 32)),
    *(partial(thread_runs, "float32", run, 0, 16, 256 // run) for run in (1, 2, 4, 8)),
    *(partial(thread_runs, "float32", 4, work, 16, 64) for work in (8, 32)),
    *(
        partial(warp_runs, "float32", run, 16384, loads)
        for run in (2, 4, 8)
        for loads in ("none", "same", "own")
    ),
    *(partial(sweeps, run, lines) for run in (4, 8) for lines in (1, 2, 8)),
    *(partial(copied_runs, "float32", run, depth) for run in (2, 4, 8) for depth in (1, 4)),
    *(partial(copied_runs, "float16", 8, depth) for depth in (1, 2)),
)
