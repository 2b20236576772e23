"""Compare the simulator with the TIRx makers' NumSim, Synccheck and Racecheck.

    python -m tests.evidence.second_opinion [WORD ...]

It needs `tirx-harness` and Rust. Words choose among the kernels; verdicts are added to
docs/results/second_opinion.json as they come. It fails on a disagreement that has no explanation.
With `--outputs`, it only prints how NumSim's outputs differ, and needs no build of the checkers.
"""

import json
import math
import sys
from functools import partial, reduce

import numpy as np
import torch
import tvm_ffi
from tirx_harness import numsim, racecheck, synccheck
from tvm import tirx

from autograder import simulate
from autograder.compiler.chaining import ARGUMENTS, WORKSPACE, ZEROED, functions_of
from autograder.compiler.quick_parser import speed_up_parser
from autograder.core.arguments import as_numpy
from autograder.exercises import all_exercises
from autograder.exercises.spec import KernelExercise
from tests.evidence import RECORDED, tensor_memory_forms
from tests.simulator.cases import FAULTS, STYLES
from tools.bench import DOCS
from tools.bench.second_opinion import EXPLAINED, agrees
from tools.timing.published import reference_kernel

RESULT = DOCS / "results" / "second_opinion.json"
# Faults of a launch or of the simulator's reach, which the other tools are not asked about
NOT_COMPARED = ("resources", "limit", "unsupported")
TOPICS = ("engines", "gemm", "clinic", "attention", "precision", "backward")


def reference(exercise):
    shape = exercise.cases[0]
    tensors = exercise.arguments(shape, torch.Generator().manual_seed(0))
    outputs = [position for position, name in enumerate(tensors) if name in exercise.outputs]
    kernel = reference_kernel(exercise.id, shape)
    arguments = [as_numpy(tensor) for tensor in tensors.values()]
    if len(functions_of(kernel)) > 1:
        return main_launch(kernel, dict(zip(tensors, arguments, strict=True)), exercise.outputs)
    return kernel, arguments, outputs


def main_launch(chain, named, outputs):
    """NumSim takes one function: that with the most parameters, after the launches before it."""
    launches = [
        reduce(tirx.PrimFunc.without_attr, (ARGUMENTS, WORKSPACE, ZEROED), function)
        for function in functions_of(chain)
    ]
    main, results = max(launches, key=lambda launch: len(launch.params)), {*outputs}
    for launch in launches:
        for new in (parameter for parameter in launch.params if parameter.name not in named):
            named[new.name] = np.zeros([int(extent) for extent in new.shape], str(new.dtype))
            results.add(new.name)
        names = [parameter.name for parameter in launch.params]
        if launch is main:
            break
        simulate(launch, *map(named.get, names))
    return main, [*map(named.get, names)], [at for at, name in enumerate(names) if name in results]


def edited(case):
    kernel, _, arguments, _ = case.load()
    return kernel, arguments, [len(arguments) - 1]


def form(name):
    """NumSim's output is also kept as test data, for machines without Rust."""
    kernel, (x, y) = tensor_memory_forms.FORMS[name](), tensor_memory_forms.arguments(name)
    run = numsim.Engine().run(numsim.transpile(kernel), inputs={"X": x, "Y": y}, outputs=("Y",))
    path = RECORDED / "numsim.npz"
    kept = dict(np.load(path)) if path.exists() else {}
    np.savez_compressed(path, **kept | {name: np.asarray(run.outputs["Y"])})
    return kernel, tensor_memory_forms.arguments(name), [1]


def respelt(kernel):
    """The same kernel without two forms that NumSim refuses: vectorised loops and `T.exp2`."""

    def loop(node):
        if node.kind != tirx.ForKind.VECTORIZED:
            return node
        return tirx.For(node.loop_var, node.min, node.extent, tirx.ForKind.SERIAL, node.body)

    def call(node):
        is_exp2 = getattr(node.op, "name", "") == "tirx.exp2"
        return tirx.exp(node.args[0] * math.log(2)) if is_exp2 else node

    call_type = type(tirx.exp2(tirx.Var("x", "float32")))
    return kernel.with_body(
        tvm_ffi.structural_map(kernel.body, [(tirx.For, loop), (call_type, call)])
    )


def compare(make, checkers):
    kernel, arguments, outputs = make()
    names = [str(parameter.name) for parameter in kernel.params]

    def inputs():
        return {name: array.copy() for name, array in zip(names, arguments, strict=True)}

    ours = inputs()
    findings = simulate(kernel, *ours.values()).findings
    row = {"ours": findings[0].kind if findings else "clean"}
    kernel = respelt(kernel)
    try:
        if not findings:
            wanted = tuple(names[position] for position in outputs)
            run = numsim.Engine().run(numsim.transpile(kernel), inputs=inputs(), outputs=wanted)
            row["difference"] = max(_difference(ours[name], run.outputs[name]) for name in wanted)
        for tool in checkers:
            report = tool(kernel, inputs())
            row["theirs"] = report.findings[0].kind if report.findings else str(report.verdict)
            if report.findings:
                print(str(report.findings[0])[:1500], file=sys.stderr)
                break
    except Exception as error:
        print(error, file=sys.stderr)
        row["theirs"] = "refused"
    return row


def _difference(ours, theirs):
    """The largest difference, as a share of the largest value."""
    theirs = np.asarray(theirs).view(ours.dtype).reshape(ours.shape).astype(np.float64)
    return float(np.abs(ours.astype(np.float64) - theirs).max() / max(np.abs(theirs).max(), 1e-30))


def subjects():
    for exercise in all_exercises():
        compared = exercise.id.startswith(TOPICS)
        if compared and isinstance(exercise, KernelExercise) and exercise.arch == "sm_100a":
            yield f"reference {exercise.id}", partial(reference, exercise)
    for name in tensor_memory_forms.FORMS:
        yield f"style tcgen05 {name}", partial(form, name)
    for case in STYLES + FAULTS:
        if case.base != "hopper" and case.kind not in NOT_COMPARED:
            yield f"{'fault' if case.kind else 'style'} {case.id}", partial(edited, case)


if __name__ == "__main__":
    speed_up_parser()
    unexplained = []
    for name, make in subjects():
        if any(word in name for word in sys.argv[1:] or [""]):
            if "--outputs" in sys.argv:
                print(name, compare(make, ()), flush=True)
                continue
            row = compare(make, (synccheck, racecheck))
            unexplained += [] if agrees(row) or name in EXPLAINED else [name]
            print(name, row, flush=True)
            rows = json.loads(RESULT.read_bytes())["rows"] if RESULT.exists() else {}
            rows = dict(sorted((rows | {name: row}).items()))
            RESULT.write_text(json.dumps({"version": 1, "rows": rows}, indent=1) + "\n")
    if unexplained:
        sys.exit(f"No explanation for: {', '.join(unexplained)}")
