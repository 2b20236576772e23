"""TIRx to CUDA to a cubin, with no toolkit, C compiler or GPU."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field
from typing import Any

from autograder.compiler import nvrtc
from autograder.core.findings import KernelError, Location, fault
from autograder.core.launch_plan import LaunchPlan

_DEFAULT_GROUP = re.compile(r"(cp\.async\.bulk\.tensor\S*)\.cta_group::1")


@dataclass(frozen=True)
class LaunchResources:
    registers: int
    spill_bytes: int
    stack_bytes: int
    shared_bytes: int


@dataclass(frozen=True)
class Assembly:
    """Of several launches, `plan` is the first's, and each resource is the most that one needs."""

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
    later: tuple[LaunchPlan, ...] = field(default=(), repr=False)
    by_symbol: dict[str, LaunchResources] = field(default_factory=dict, repr=False)


def can_assemble() -> bool:
    return nvrtc.include_folder() is not None and nvrtc.version() is not None


def assemble(func: Any, arch: str) -> Assembly:
    """Assemble a PrimFunc, a chain or a `Kernel`. TVM can crash on a slip, so isolate the call."""
    if not can_assemble():
        raise fault(
            "unsupported",
            "Assembling needs NVRTC, which this machine lacks. `tirx-course doctor` says more.",
        )
    cuda, plans = _generate_all(func, arch)
    try:
        compiled = nvrtc.compile_cuda(cuda, arch)
    except KernelError as error:
        if error.finding.kind != "compile-error":
            raise
        # A variable may be called `new`, `half` or `max`. No list has all the names that are taken.
        cuda, plans = _generate_all(func, arch, renamed=True)
        compiled = nvrtc.compile_cuda(cuda, arch)
    by_symbol = {plan.symbol: _resources(compiled.log, plan) for plan in plans}
    return Assembly(
        arch,
        *(max(column) for column in zip(*map(astuple, by_symbol.values()), strict=True)),
        notes=tuple(dict.fromkeys(re.findall(r"\(C75\d\d\) (.+)", compiled.log))),
        plan=plans[0],
        cuda=cuda,
        ptx=compiled.ptx,
        cubin=compiled.cubin,
        later=tuple(plans[1:]),
        by_symbol=by_symbol,
    )  # type: ignore[misc]


def _resources(log: str, plan: LaunchPlan) -> LaunchResources:
    entries = log.split("Compiling entry function ")
    own = next(entry for entry in entries if entry.startswith(f"'{plan.symbol}'"))

    def reported(pattern: str) -> int:
        return max(map(int, re.findall(pattern, own)), default=0)

    pool = plan.dynamic_shared_bytes
    return LaunchResources(
        registers=reported(r"Used (\d+) registers"),
        spill_bytes=reported(r"(\d+) bytes spill stores"),
        stack_bytes=reported(r"(\d+) bytes stack frame"),
        shared_bytes=reported(r"(\d+) bytes smem") + (pool if isinstance(pool, int) else 0),
    )


def generate(kernel: Any, arch: str) -> tuple[str, LaunchPlan]:
    """The kernel's CUDA text, and its first launch."""
    cuda, plans = _generate_all(kernel, arch)
    return cuda, plans[0]


def _generate_all(kernel: Any, arch: str, renamed: bool = False) -> tuple[str, list[LaunchPlan]]:
    import tvm

    from autograder.compiler.chaining import distinctly_named, functions_of
    from autograder.compiler.errors import explain
    from autograder.compiler.serialise import Kernel
    from autograder.compiler.unrolling import refuse_huge_unrolls

    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
    functions = distinctly_named(functions_of(kernel))
    if not functions:
        raise fault("build-error", f"Expected a `@T.prim_func`, not {type(kernel.func).__name__}.")
    for function in functions:
        refuse_huge_unrolls(kernel, function)
    older = int(re.sub(r"\D", "", arch) or 0) < 100
    if older and any(_directs_rounding(tvm, function) for function in functions):
        message = f"TVM would ignore `rounding_mode` on {arch}: it needs Blackwell's packed floats."
        raise fault("compile-error", message)
    try:
        return _generate(tvm, functions, arch, kernel.locate, renamed)
    except Exception as error:
        raise KernelError(explain(error, kernel.all_sources(), kind="compile-error")) from None


def _directs_rounding(tvm: Any, func: Any) -> bool:
    import tvm_ffi

    calls: list[Any] = []
    tvm_ffi.structural_walk(func.body, (tvm.tirx.TilePrimitiveCall, calls.append))
    return any(call.config.get("rounding_mode", "rn") != "rn" for call in calls)


def _generate(
    tvm: Any,
    functions: list[Any],
    arch: str,
    locate: Callable[[Any], Location | None],
    renamed: bool,
) -> tuple[str, list[LaunchPlan]]:
    from autograder.compiler.planning import read_launches
    from autograder.compiler.renaming import with_safe_names

    hosts, devices = [], dict[str, Any]()

    @tvm.instrument.pass_instrument
    class KeepHostCode:
        # Later passes bury the launches in argument checks.
        def run_after_pass(self, module: Any, info: Any) -> None:
            if info.name == "tirx.SplitHostDevice":
                hosts.append(module[entry])

    target = tvm.target.Target({"kind": "cuda", "arch": arch})
    pipeline, _, finalise = tvm.tirx.get_tir_pipeline("tirx")
    for function in functions:
        module = tvm.IRModule.from_expr(function)
        entry = module.get_global_vars()[0].name_hint
        with tvm.transform.PassContext(instruments=[KeepHostCode()]):
            module = pipeline(tvm.tirx.transform.BindTarget(target.with_host("c"))(module))
        devices |= {name.name_hint: made for name, made in module.functions.items()}
    plans = read_launches(hosts, locate)
    device = finalise()(tvm.IRModule({plan.symbol: devices[plan.symbol] for plan in plans}))
    device = with_safe_names(device) if renamed else device
    with _text_only():
        built = tvm.get_global_func("target.build.cuda")(device, target)
    cuda = str(built.inspect_source("cuda"))
    if arch.startswith("sm_12"):
        # From sm_100 on, TVM spells out a TMA load's default group. These cards have no groups.
        cuda = _DEFAULT_GROUP.sub(r"\1", cuda)
    return cuda, plans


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
