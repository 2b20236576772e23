"""From a PrimFunc to the program that the simulator runs."""

import re
from collections import Counter, defaultdict
from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm.tirx import transform

from autograder.compiler import calls, collectives, errors, passes  # noqa: F401 (registers)
from autograder.compiler.emitter import split_constant
from autograder.compiler.expressions import Evaluator
from autograder.compiler.pointers import Pointer
from autograder.compiler.program import (
    RESERVED_SHARED,
    Instruction,
    Parameter,
    Program,
    Region,
    argument_address,
    walk,
)
from autograder.compiler.quick_parser import speed_up_parser
from autograder.compiler.reader import LINE_MARKER, Reader, dtype_of
from autograder.compiler.serialise import Kernel
from autograder.compiler.statements import Flattener
from autograder.core.findings import KernelError, Location, fault

_BARRIER_USE = re.compile(r"(\w+)\.(?:init|wait|arrive)\((?!\w+\.ptr_to)|(\w+) = [\w.]*Pipeline\(")


def lower(kernel: Any, arch: str) -> Program:
    """Lower a `Kernel` or a PrimFunc. TVM can crash on ordinary slips, so call this in a child."""
    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
    if not isinstance(kernel.func, tvm.tirx.PrimFunc):
        kind = type(kernel.func).__name__
        raise fault("bad-arguments", f"Expected a kernel (a PrimFunc), but this is a {kind}.")
    speed_up_parser()
    markers: list[Location | None] = []
    marked = _mark_tile_primitives(kernel, markers)
    try:
        lowered = _run_passes(marked, arch)
    except Exception as error:
        raise KernelError(errors.explain(error, kernel.sources, kind="compile-error")) from None

    reader = Reader(kernel, markers)
    program = Program(arch, [], shared_bytes=RESERVED_SHARED)
    evaluator = Evaluator(program, calls.call)
    for parameter in lowered.params:
        _declare(evaluator, reader, parameter)
    body = Flattener(evaluator, _pool_regions(kernel.func)).flatten(reader.block(lowered.body))
    if None in program.maps:
        raise evaluator.emit.unsupported("a tensor map that is allocated but never encoded")
    program.body = passes.mark_consumed_loads(passes.merge_shared_accesses(passes.prune(body)[0]))
    program.shared_bytes -= RESERVED_SHARED
    _name_regions(program)
    return program


def _mark_tile_primitives(kernel: Kernel, markers: list[Location | None]) -> Any:
    """What a tile primitive expands to has no source span, so wrap it in a marker that survives."""

    def mark(call: Any) -> Any:
        markers.append(kernel.locate(call.span))
        return tvm.tirx.AttrStmt(0, LINE_MARKER, tvm.tirx.IntImm("int32", len(markers) - 1), call)

    body = tvm_ffi.structural_map(kernel.func.body, (tvm.tirx.TilePrimitiveCall, mark))
    return kernel.func.with_body(body)


def _run_passes(func: Any, arch: str) -> Any:
    """TVM's `tirx` pipeline, as far as `VectorizeLoop`."""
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
        ):
            module = step(module)
    return module["main"]


def _declare(evaluator: Evaluator, reader: Reader, node: Any) -> None:
    emit, params, variable = evaluator.emit, evaluator.program.params, reader.variable(node)
    index, kind = len(params), type(node.ty).__name__
    if kind == "PrimType":
        params.append(Parameter(variable.name, "scalar", variable.dtype))
        evaluator.bound[variable] = [emit.special(f"argument:{variable.name}")]
        return
    shape: list[int | str] = []
    for extent in node.ty.shape if kind == "BufferType" else ():
        if type(extent).__name__ == "Var":
            symbol = reader.variable(extent)
            evaluator.bound[symbol] = [emit.special(f"argument:{symbol.name}")]
            shape.append(symbol.name)
        else:
            shape.append(evaluator.integer(reader.expression(extent)))
    kind = {"BufferType": "buffer"}.get(kind, "pointer")
    kind = "tensor_map" if variable.dtype == "tensor_map" else kind
    params.append(Parameter(variable.name, kind, variable.dtype, tuple(shape)))
    address = emit.const(argument_address(index))
    evaluator.bound[variable] = Pointer(address, variable.dtype, "global", index)


def _pool_regions(func: Any) -> list[Region]:
    """The buffers in dynamic shared memory. Lowering folds their offsets into the indices."""
    regions: list[Region] = []

    def visit(node: Any) -> None:
        buffer = node.buffer
        if buffer.scope() != "shared.dyn":
            return
        try:
            size = tvm.DataType(dtype_of(buffer.ty)).itemsize
            start = int(buffer.elem_offset) * size
            elements = int(buffer.layout.span()) if buffer.layout else prod(map(int, buffer.shape))
        except (TypeError, ValueError):
            return  # a view at a place known only at run time
        if elements:
            regions.append(Region(str(buffer.name), start, start + elements * size))

    tvm_ffi.structural_walk(func.body, ((tvm.tirx.DeclBuffer, tvm.tirx.AllocBuffer), visit))
    return regions


def _name_regions(program: Program) -> None:
    """Call buffers what the source does. TVM writes `cta_A` for `cta.A`, and names few barriers."""
    spellings: dict[Region, Counter[str]] = defaultdict(Counter)
    lines = set()
    for statement in walk(program.body):
        if isinstance(statement, Instruction) and statement.location:
            lines.add(statement.location.text)
            found = _BARRIER_USE.search(statement.location.text)
            if found and statement.name.startswith("mbarrier"):
                region = program.region_at(split_constant(next(statement.inputs()))[1])
                if region:
                    spellings[region][found[1] or found[2]] += 1
    dotted = {name.replace(".", "_"): name for name in re.findall(r"\w+\.\w+", " ".join(lines))}
    for region in program.regions:
        name = region.name.removesuffix("_buf")
        used = [spelling for spelling, _ in spellings[region].most_common()]
        region.name = next(
            (s for s in used if not name or name.endswith(s)), dotted.get(name, name)
        )
