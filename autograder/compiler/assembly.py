"""TIRx to CUDA to a cubin, with no toolkit, C compiler or GPU."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from autograder.compiler import nvrtc
from autograder.compiler.planning import read_plan
from autograder.core.findings import KernelError, fault
from autograder.core.launch_plan import LaunchPlan


@dataclass(frozen=True)
class Assembly:
    arch: str
    registers: int  # per thread, at launch
    spill_bytes: int  # per thread, stored
    stack_bytes: int  # per thread: spills, and local arrays indexed at run time
    shared_bytes: int  # per CTA, static and dynamic
    notes: tuple[str, ...]  # ptxas's remarks on speed, such as MMAs that it had to serialise
    plan: LaunchPlan = field(repr=False)
    cuda: str = field(repr=False)
    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)


def can_assemble() -> bool:
    return nvrtc.include_folder() is not None and nvrtc.version() is not None


def assemble(func: Any, arch: str) -> Assembly:
    """Assemble a PrimFunc, or a loaded `Kernel`. TVM can crash on a slip, so isolate the call."""
    if not can_assemble():
        raise fault(
            "unsupported",
            "Assembling needs NVRTC, which this machine lacks. `tirx-course doctor` says more.",
        )
    cuda, plan = generate(func, arch)
    compiled = nvrtc.compile_cuda(cuda, arch)

    def reported(pattern: str) -> int:
        return max(map(int, re.findall(pattern, compiled.log)), default=0)

    return Assembly(
        arch=arch,
        registers=reported(r"Used (\d+) registers"),
        spill_bytes=reported(r"(\d+) bytes spill stores"),
        stack_bytes=reported(r"(\d+) bytes stack frame"),
        shared_bytes=reported(r"(\d+) bytes smem") + plan.dynamic_shared_bytes,
        notes=tuple(dict.fromkeys(re.findall(r"\(C75\d\d\) (.+)", compiled.log))),
        plan=plan,
        cuda=cuda,
        ptx=compiled.ptx,
        cubin=compiled.cubin,
    )


def generate(kernel: Any, arch: str) -> tuple[str, LaunchPlan]:
    """The kernel's CUDA text, and how to launch it."""
    import tvm

    from autograder.compiler.errors import explain

    func = getattr(kernel, "func", kernel)
    if not isinstance(func, tvm.tirx.PrimFunc):
        raise fault("build-error", f"Expected a `@T.prim_func`, not {type(func).__name__}.")
    if int(re.sub(r"\D", "", arch) or 0) < 100 and _directs_rounding(tvm, func):
        message = f"TVM would ignore `rounding_mode` on {arch}: it needs Blackwell's packed floats."
        raise fault("compile-error", message)
    try:
        return _generate(tvm, func, arch)
    except Exception as error:
        sources = getattr(kernel, "sources", None)
        raise KernelError(explain(error, sources, kind="compile-error")) from None


def _directs_rounding(tvm: Any, func: Any) -> bool:
    import tvm_ffi

    calls: list[Any] = []
    tvm_ffi.structural_walk(func.body, (tvm.tirx.TilePrimitiveCall, calls.append))
    return any(call.config.get("rounding_mode", "rn") != "rn" for call in calls)


def _generate(tvm: Any, func: Any, arch: str) -> tuple[str, LaunchPlan]:
    split = []

    @tvm.instrument.pass_instrument
    class KeepHostCode:
        # Later passes bury the launch in argument checks.
        def run_after_pass(self, module: Any, info: Any) -> None:
            if info.name == "tirx.SplitHostDevice":
                split.append(module[entry])

    target = tvm.target.Target({"kind": "cuda", "arch": arch})
    pipeline, _, finalise = tvm.tirx.get_tir_pipeline("tirx")
    module = tvm.IRModule.from_expr(func)
    entry = module.get_global_vars()[0].name_hint
    with tvm.transform.PassContext(instruments=[KeepHostCode()]):
        module = pipeline(tvm.tirx.transform.BindTarget(target.with_host("c"))(module))
    plan = read_plan(split[0])
    device = finalise()(tvm.IRModule({plan.symbol: module[plan.symbol]}))
    with _text_only():
        built = tvm.get_global_func("target.build.cuda")(device, target)
    return str(built.inspect_source("cuda")), plan


@contextmanager
def _text_only() -> Iterator[None]:
    """Stop a TVM that finds a CUDA runtime from assembling the text itself."""
    switch = "TVM_COMPILE_FORCE_FALLBACK"
    was_set = switch in os.environ
    os.environ.setdefault(switch, "1")
    try:
        yield
    finally:
        if not was_set:
            del os.environ[switch]
