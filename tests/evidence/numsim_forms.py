"""Record what NumSim gives for the instructions that only Blackwell has.

    python -m tests.evidence.numsim_forms

It needs `tirx-harness` and Rust. A form that NumSim refuses is named, and left out.
"""

from functools import cache

import numpy as np
from tirx_harness import numsim

from tests.evidence import RECORDED, blackwell_moves, expressions, tensor_core_forms


@cache
def _transpiled(builder, *settings):
    kernel = builder(*settings).with_attr("tirx.cuda_arch", "sm_100a")
    return numsim.transpile(kernel), [str(parameter.name) for parameter in kernel.params]


def last_argument(arguments, builder, *settings):
    module, names = _transpiled(builder, *settings)
    inputs = dict(zip(names, arguments, strict=True))
    run = numsim.Engine().run(module, inputs=inputs, outputs=(names[-1],))
    return np.asarray(run.outputs[names[-1]]).view(arguments[-1].dtype).reshape(arguments[-1].shape)


def subjects():
    for name, form in tensor_core_forms.FORMS.items():
        yield name, form.arguments(), tensor_core_forms.kernel_for, form.ctas
    batch = tuple(expressions.BLACKWELL_ONLY)
    yield "expressions", expressions.arguments_of(batch), expressions.kernel_of, batch
    for name, builder in blackwell_moves.FORMS.items():
        yield name, blackwell_moves.arguments(), builder


if __name__ == "__main__":
    outputs = {}
    for name, *subject in subjects():
        try:
            outputs[name] = last_argument(*subject)
        except Exception as error:
            print(f"NumSim refuses {name}: {str(error)[:400]}", flush=True)
    np.savez_compressed(RECORDED / "numsim_forms.npz", **outputs)
