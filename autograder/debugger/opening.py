"""Records a kernel on given arguments, or an answer on one of its exercise's cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from autograder.compiler.chaining import functions_of
from autograder.compiler.program import Instruction, Program, walk
from autograder.compiler.serialise import load
from autograder.core.arguments import as_numpy
from autograder.core.findings import Finding, KernelError
from autograder.core.isolation import isolated
from autograder.debugger import reading
from autograder.debugger.annotating import Annotated, annotate
from autograder.debugger.declarations import Declaration
from autograder.debugger.reading import Tensor
from autograder.debugger.recorder import record
from autograder.debugger.recording import Recording
from autograder.debugger.session import Comparison, Debugger
from autograder.debugger.stops import DebuggerError
from autograder.exercises import find
from autograder.exercises.spec import KernelExercise
from autograder.grading import Report, last_report
from autograder.grading.cases import machine_size, plan
from autograder.grading.producing import produce, unpack
from autograder.grading.tensors import Arguments
from autograder.isa import matrix
from autograder.simulator import LOWERING_SECONDS
from autograder.simulator.arguments import BoundMap, launches_of
from autograder.simulator.scheduler import Execution
from autograder.simulator.wording import plural

_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_CUT_SHORT = " The run is too long to record whole. Choose a smaller shape, or a few `clusters=`."


def debug(
    subject: Any,
    *args: Any,
    case: int | None = None,
    arch: str = "sm_100a",
    sms: int | None = None,
    clusters: Sequence[int] | None = None,
    expected: Mapping[str, Any] | None = None,
) -> Debugger:
    """Record a run, and open it at its first finding.

    `debug("gemm.tile")` or `debug(report)` takes the answer and the case of the last check, or
    case number `case`. `debug("gemm.tile", builder)` takes that builder instead.
    `debug(kernel, *arguments)` takes what `simulate` takes, and `expected` outputs by name.
    """
    if isinstance(subject, str | Report):
        debugger = _debug_answer(subject, args, case, clusters)
    elif callable(subject) and not functions_of(subject):
        raise DebuggerError(
            "Give a kernel and its arguments, as in `debug(build(256), a, b)`, or an exercise: "
            '`debug("topic.name")`.'
        )
    else:
        annotated = isolated(
            lambda: annotate(subject, arch), "Lowering the kernel", LOWERING_SECONDS
        )
        recording, tensors = _record(annotated, args, sms, clusters)
        comparisons = {
            name: _compared(recording, tensors, name, values)
            for name, values in (expected or {}).items()
        }
        debugger = _opened(recording, annotated, tensors, comparisons, f"A run on {arch}.")
    if debugger.findings:
        debugger.to_finding()
    return debugger


def _debug_answer(
    subject: str | Report, args: Sequence[Any], number: int | None, clusters: Sequence[int] | None
) -> Debugger:
    exercise = find(subject if isinstance(subject, str) else subject.id)
    report = last_report(subject) if isinstance(subject, str) else subject
    if not isinstance(exercise, KernelExercise):
        raise DebuggerError(f"{exercise.id} has no kernel. It is plain Python, so `print` works.")
    answer = args[0] if args else report and report.answer
    if answer is None:
        raise DebuggerError(f"Check {exercise.id} first, or give its builder after the id.")
    cases = plan(exercise)  # the timed one is last
    failed = report.failed_clusters if report and not args else []
    if number is None:
        shapes = (n for n, c in enumerate(cases) if report and c.shape == report.shape)
        number = len(cases) - 1 if failed else next(shapes, 0)
    if number not in range(len(cases)):
        listed = "".join(f"\n  {n}: {case}" for n, case in enumerate(cases))
        raise DebuggerError(f"{exercise.id} has no case {number!r}. Its cases:{listed}")
    case = cases[number]
    if case.timed and clusters is None:
        clusters = failed or [0]
    checked = report.products.get(case.seed) if report and not args else None
    product = unpack(checked or produce(exercise, answer, case.shape, case.seed))
    if product.finding:
        raise KernelError(product.finding)
    annotated = isolated(
        lambda: annotate(load(product.payload), exercise.arch),
        "Lowering the kernel",
        LOWERING_SECONDS,
    )
    arguments, sms = Arguments(exercise, case), machine_size(exercise, case.shape)
    recording, tensors = _record(annotated, list(arguments), sms, clusters)
    names = arguments.own_names(annotated.program)
    comparisons = {
        names[name]: comparison for name, comparison in _comparisons(arguments, clusters is None)
    }
    if recording.complete and clusters is None and not _has_fault(recording):
        mismatch = any(each.wrong.any() for each in comparisons.values()) and arguments.mismatch()
        found = arguments.changed_input() or (mismatch or [None])[0]
        recording.run.findings[:0] = filter(None, [found])
    only = f", {plural('cluster', clusters)} only" if isinstance(clusters, Sequence) else ""
    title = f"{exercise.id}, case {number}: {case}{only}."
    faulty = recording.run.findings or any(each.wrong.any() for each in comparisons.values())
    if report and not (args or report.correct or faulty):
        title += f" This run is right: the check {report.parts[0].remark}."
    return _opened(recording, annotated, tensors, comparisons, title)


def _comparisons(arguments: Arguments, whole: bool) -> Iterator[tuple[str, Comparison]]:
    """After part of a grid, what it did not write is not wrong, and other rows expect NaN."""
    if whole:
        for output in arguments.outputs():
            shape = arguments.tensor(output.name).shape
            yield (
                output.name,
                Comparison(output.expected.reshape(shape), output.wrong.reshape(shape)),
            )
        return
    for name in arguments.exercise.outputs:
        (rows, output), shape = arguments.written_rows(name), arguments.tensor(name).shape
        expected, wrong = np.full(shape, np.nan, np.float32), np.zeros(shape, bool)
        expected[rows.numpy()] = output.expected.reshape(-1, *shape[1:])
        wrong[rows.numpy()] = (output.wrong & ~output.unwritten).reshape(-1, *shape[1:])
        yield name, Comparison(expected, wrong)


def _has_fault(recording: Recording) -> bool:
    return any(finding.severity == "fault" for finding in recording.run.findings)


def _opened(
    recording: Recording,
    annotated: Annotated,
    tensors: dict[str, Tensor],
    comparisons: dict[str, Comparison],
    title: str,
) -> Debugger:
    findings = recording.run.findings
    if not recording.steps:
        raise KernelError(findings[0]) if findings else DebuggerError("No warp ran.")
    for name, comparison in comparisons.items():
        if recording.complete and comparison.wrong.any() and not _has_fault(recording):
            count = comparison.wrong.sum()
            message = f"Wrong result: `{name}` is not as expected in {count:,} of its elements."
            findings.insert(0, Finding("wrong-result", message))
    title += _CUT_SHORT * (not recording.complete)
    return Debugger(recording, annotated.sources, tensors, comparisons, title)


def _record(
    annotated: Annotated, args: Sequence[Any], sms: int | None, clusters: Sequence[int] | None
) -> tuple[Recording, dict[str, Tensor]]:
    program = annotated.program
    launches = launches_of(program, args)
    if not launches:
        raise DebuggerError("These arguments bring about no launch.")
    execution = Execution(*launches[0], sms, clusters, later=launches[1:])
    recording = record(execution, _uses_tensor_memory(program))
    tensors = {}
    parameters = [*program.params, *program.plan.workspace]
    arrays = [as_numpy(getattr(each, "tensor", each)) for each in args]
    for number, (parameter, slot) in enumerate(zip(parameters, launches[0][1].slots, strict=False)):
        buffer = slot.buffer if isinstance(slot, BoundMap) else slot
        if buffer in recording.arguments:
            assert buffer
            shape = (buffer.data.size // buffer.itemsize,)
            declaration = Declaration(parameter.name, "global", buffer.dtype, shape)
            if number < len(arrays):
                array = arrays[number]
                declaration.shape = array.shape
                if not array.flags.c_contiguous:
                    steps = zip(array.shape, array.strides, strict=True)
                    declaration.digits = tuple((n, s // array.itemsize, "m") for n, s in steps)
            elif all(isinstance(extent, int) for extent in parameter.shape):
                declaration.shape = cast(tuple[int, ...], tuple(parameter.shape))
            tensors[parameter.name] = Tensor(declaration, 0, recording.arguments[buffer])
    return recording, tensors


def _uses_tensor_memory(program: Program) -> bool:
    statements = (s for launch in (program, *program.later) for s in walk(launch.body))
    return any(isinstance(s, Instruction) and s.record in matrix.TMEM_ALLOCATE for s in statements)


def _compared(
    recording: Recording, tensors: dict[str, Tensor], name: str, expected: Any
) -> Comparison:
    """Within a few roundings of the output's type, at the size of its typical element."""
    if name not in tensors:
        raise DebuggerError(f"`expected` names {name!r}, and the kernel has {', '.join(tensors)}.")
    got = reading.read(tensors[name], recording.ctas[0].warps[0], recording.end).data
    wanted = np.asarray(as_numpy(expected)).astype(np.float64)
    if wanted.shape != got.shape:
        raise DebuggerError(f"`{name}` has shape {got.shape}, and `expected` has {wanted.shape}.")
    relative = _TOLERANCES.get(got.dtype.name, 0)
    typical = np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)).mean()
    right = np.isclose(got.astype(np.float64), wanted, relative, relative * typical, equal_nan=True)
    return Comparison(wanted, ~right)
