"""From a PrimFunc to the program that the simulator runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm.tirx import transform

from autograder.compiler import (  # noqa: F401 (registers)
    calls,
    collectives,
    descriptor_calls,
    errors,
    fast_math,
    passes,
    printing,
)
from autograder.compiler.chaining import distinctly_named, functions_of
from autograder.compiler.emitter import split_constant
from autograder.compiler.expressions import Evaluator, Result
from autograder.compiler.guarding import after_rehearsal
from autograder.compiler.planning import read_launches
from autograder.compiler.pointers import Pointer
from autograder.compiler.program import (
    RESERVED_SHARED,
    Instruction,
    Program,
    Region,
    Value,
    argument_address,
    walk,
)
from autograder.compiler.quick_parser import speed_up_parser
from autograder.compiler.reader import LINE_MARKER, Node, Reader, Variable, dtype_of
from autograder.compiler.serialise import Kernel
from autograder.compiler.statements import Flattener, negative_size
from autograder.compiler.unrolling import refuse_huge_unrolls
from autograder.core.findings import Finding, KernelError, Location, fault
from autograder.core.formulas import names_in
from autograder.core.launch_plan import LaunchPlan
from autograder.isa import synchronisation

_BARRIER_USE = re.compile(r"(\w+)\.(?:init|wait|arrive)\((?!\w+\.ptr_to)|(\w+) = [\w.]*Pipeline\(")


@dataclass
class DeviceCode:
    """What one launch runs, read out of TVM's IR."""

    plan: LaunchPlan
    parameters: list[Variable]  # one for each of the plan's operands
    body: list[Node]
    pool: list[Region]
    min_blocks_per_sm: int


def lower(kernel: Any, arch: str) -> Program:
    """Lower a `Kernel`, a PrimFunc or a chain. TVM can crash on slips, so call this in a child."""
    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
    first, *later = (flatten(code, arch) for code in read(kernel, arch))
    first.later, callers = later, kernel.callers()
    for program in (first, *later):
        program.callers = callers
    return first


def read(
    kernel: Any, arch: str, refused: Callable[[Finding], None] | None = None
) -> list[DeviceCode]:
    """With `refused`, host statements that cannot be read are given to it and left out."""
    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
    functions = distinctly_named(functions_of(kernel))
    if not functions:
        kind = type(kernel.func).__name__
        advice = " Its functions have no order: pass them to `chain`." * (kind == "IRModule")
        message = f"Expected a kernel (a PrimFunc), but this is a {kind}.{advice}"
        raise fault("bad-arguments", message)
    speed_up_parser()
    markers: list[Location | None] = []
    hosts, devices = [], dict[str, Any]()
    for function in functions:
        refuse_huge_unrolls(kernel, function)
        try:
            marked = _mark_tile_primitives(kernel, function, markers)
            module = after_rehearsal(partial(_run_passes, marked, arch), "Lowering the kernel")
        except Exception as error:
            finding = errors.explain(error, kernel.all_sources(), kind="compile-error")
            raise KernelError(finding) from None
        hosts.append(module["main"])
        names = (name.name_hint for name in module.get_global_vars() if name.name_hint != "main")
        # TVM numbers a function's device regions in their order.
        symbols, entries = sorted(names, key=lambda name: (len(name), name)), _entries(function)
        if len(entries) != len(symbols):
            entries = [function.body] * len(symbols)
        devices |= {s: (module[s], entry) for s, entry in zip(symbols, entries, strict=True)}
    launches = []
    for plan in read_launches(hosts, kernel.locate, refused):
        (device, entry), reader = devices[plan.symbol], Reader(kernel, markers)
        parameters = [reader.variable(parameter) for parameter in device.params]
        body = reader.block(device.body)
        promised = int(device.attrs.get("tirx.launch_bounds_min_blocks_per_sm", 0))
        pool = _pool_regions(kernel, entry)
        launches.append(DeviceCode(plan, parameters, body, pool, promised))
    return launches


def flatten(
    code: DeviceCode,
    arch: str,
    flattener: type[Flattener] = Flattener,
    evaluator_type: type[Evaluator] = Evaluator,
) -> Program:
    plan = code.plan
    program = Program(arch, plan.parameters, shared_bytes=RESERVED_SHARED, plan=plan)
    program.min_blocks_per_sm = code.min_blocks_per_sm
    evaluator = evaluator_type(program, calls.call)
    for position, variable in enumerate(code.parameters):
        evaluator.bound[variable] = _operand(evaluator, position, variable)
    body = flattener(evaluator, code.pool).flatten(code.body)
    body = passes.prune(body)[0]
    fast_math.fuse_products(body)
    program.body = passes.mark_consumed_loads(passes.merge_shared_accesses(passes.prune(body)[0]))
    program.shared_bytes -= RESERVED_SHARED
    _name_regions(program)
    fixed = not any(map(names_in, plan.sizes))
    return program.sized({}) if fixed else program


def _mark_tile_primitives(kernel: Kernel, function: Any, markers: list[Location | None]) -> Any:
    """What a tile primitive expands to has no source span, so wrap it in a marker that survives."""

    def mark(call: Any) -> Any:
        markers.append(kernel.locate(call.span))
        return tvm.tirx.AttrStmt(0, LINE_MARKER, tvm.tirx.IntImm("int32", len(markers) - 1), call)

    body = tvm_ffi.structural_map(function.body, (tvm.tirx.TilePrimitiveCall, mark))
    return function.with_body(body)


def _run_passes(func: Any, arch: str) -> Any:
    """TVM's `tirx` pipeline, as far as `VectorizeLoop`, and then its split from the host."""
    target = tvm.target.Target({"kind": "cuda", "arch": arch}, host="c")
    module = tvm.IRModule({"main": func})
    with target:
        for step in (
            transform.BindTarget(target),
            transform.LowerTIRx(),
            tvm.s_tir.transform.UnifyThreadBinding(),
            transform.StmtSimplify(),
            transform.LowerTIRxOpaque(),
            transform.FlattenBuffer(),
            transform.BF16ComputeLegalize(),
            transform.NarrowDataType(32),
            transform.VectorizeLoop(True),
            transform.SplitHostDevice(),
        ):
            module = step(module)
    return module


def _entries(function: Any) -> list[Any]:
    attributes: list[Any] = []
    tvm_ffi.structural_walk(function.body, (tvm.tirx.AttrStmt, attributes.append))
    return [node for node in attributes if node.attr_key == "tirx.device_entry"]


def _operand(evaluator: Evaluator, position: int, variable: Variable) -> Result:
    """What the device function's parameter holds. `Arguments` has the scalars and the slots."""
    emit, plan = evaluator.emit, evaluator.program.plan
    operand = plan.operands[position]

    def number(dtype: str) -> Value:
        if isinstance(operand.value, str | list):
            return emit.special(f"argument:{position}")
        return emit.const(operand.value, dtype)

    if operand.dtype:
        return [number(operand.dtype)]
    if operand.parameter < 0:
        return Pointer(emit.const(0), variable.dtype, "global")
    if operand.encoding:
        slot = len(plan.parameters) + len(plan.workspace) + plan.maps.index(operand)
        return Pointer(emit.const(argument_address(slot)), "tensor_map", "global", slot)
    address = emit.op("add", "int64", number("int64"), argument_address(operand.parameter))
    if [*plan.parameters, *plan.workspace][operand.parameter].kind == "pointer":
        address = emit.special(f"argument:{position}")  # it may be given None
    return Pointer(address, variable.dtype, "global", operand.parameter)


def _pool_regions(kernel: Kernel, body: Any) -> list[Region]:
    """The buffers in dynamic shared memory. Lowering folds their offsets into the indices."""
    regions: list[Region] = []
    nodes: list[Any] = []
    tvm_ffi.structural_walk(body, ((tvm.tirx.DeclBuffer, tvm.tirx.AllocBuffer), nodes.append))
    for node in nodes:
        buffer = node.buffer
        if buffer.scope() != "shared.dyn":
            continue
        try:
            dtype = tvm.DataType(dtype_of(buffer.ty))
            bits = 4 if dtype.bits * dtype.lanes == 4 else 8 * dtype.itemsize
            start = int(buffer.elem_offset) * bits // 8
            elements = int(buffer.layout.span()) if buffer.layout else prod(map(int, buffer.shape))
        except (TypeError, ValueError):
            continue  # a view at a place known only at run time
        if min((n.value for n in buffer.shape if isinstance(n, tvm.tirx.IntImm)), default=0) < 0:
            raise negative_size(str(buffer.name), kernel.locate(node.span))
        if elements:
            regions.append(Region(str(buffer.name), start, start + -(-elements * bits // 8)))
    return regions


def _name_regions(program: Program) -> None:
    """Call buffers what the source does. TVM writes `cta_A` for `cta.A`, and names few barriers."""
    spellings: dict[Region, Counter[str]] = defaultdict(Counter)
    lines = set()
    for statement in walk(program.body):
        if isinstance(statement, Instruction) and statement.location:
            lines.add(statement.location.text)
            found = _BARRIER_USE.search(statement.location.text)
            if found and statement.record in synchronisation.MBARRIERS:
                region = program.region_at(split_constant(next(statement.inputs()))[1])
                if region:
                    spellings[region][found[1] or found[2]] += 1
    dotted = {name.replace(".", "_"): name for name in re.findall(r"\w+\.\w+", " ".join(lines))}
    owners = {name.partition(".")[0] for name in dotted.values()}
    for region in program.regions:
        name = region.name.removesuffix("_buf")
        owner, _, field = name.partition("_")
        if field and owner in owners:  # only helpers may name it
            dotted[name] = dotted.get(name, f"{owner}.{field}") if name == region.name else field
        used = [spelling for spelling, _ in spellings[region].most_common()]
        region.name = next(
            (s for s in used if not name or name.endswith(s)), dotted.get(name, name)
        )
