"""Reads a kernel's host code as a list of launches, for the simulator and for a card alike.

Host code is never executed. What it computes is kept as formulas over the arguments.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tvm

from autograder.compiler.reader import dtype_of
from autograder.compiler.signature import Signature
from autograder.core.findings import Finding, KernelError, Location, fault
from autograder.core.formulas import OPERATIONS, Formula, evaluate, names_in
from autograder.core.launch_plan import Encoding, LaunchPlan, Operand
from autograder.core.tensor_map import map_dtype

MAX_LAUNCHES = 64
MAX_HOST_TRIPS = 1024
_AXES = {"blockIdx": "grid", "threadIdx": "block", "clusterCtaIdx": "cluster"}
_FLAGS = {
    "use_cooperative_launch": "cooperative",
    "use_programtic_dependent_launch": "dependent",
    "use_required_block_dimension": "required_block",
}
_ENCODERS = ("runtime.cuTensorMapEncodeTiled", "runtime.cuTensorMapInit")


def read_launches(
    hosts: Sequence[Any],
    locate: Callable[[Any], Location | None],
    refused: Callable[[Finding], None] | None = None,
) -> list[LaunchPlan]:
    """`hosts` are host functions as `SplitHostDevice` leaves them, in the order that they run."""
    reader = _Reader(locate, refused)
    signature = Signature(hosts, reader.values, reader.formula)
    for host in hosts:
        reader.statement(host.body, signature)
    if not reader.plans:
        raise fault(
            "unsupported",
            "The function launches nothing. Call `T.device_entry()` before the device code, and "
            "declare its threads with `T.thread_id`.",
        )
    shared: dict[str, Any] = {"workspace": signature.workspace, "zeroed": signature.zeroed}
    return [
        replace(plan, parameters=signature.parameters, assertions=reader.assertions, **shared)
        for plan in reader.plans
    ]


def _operation(node: Any) -> str:
    return str(getattr(getattr(node, "op", None), "name", "")).removeprefix("tirx.")


class _Reader:
    def __init__(
        self, locate: Callable[[Any], Location | None], refused: Callable[[Finding], None] | None
    ) -> None:
        self.plans: list[LaunchPlan] = []
        self.assertions: list[list[Any]] = []
        self.values: dict[Any, Operand] = {}
        self._cells: dict[Any, dict[int, Formula]] = {}  # the host's own small arrays
        self._condition: Formula = 1
        self._locate, self._refused = locate, refused
        self._location: Location | None = None

    def _refusal(self, what: str, advice: str = "") -> KernelError:
        line = f" on line {self._location.line}" if self._location else ""
        return fault(
            "unsupported",
            f"The code before `T.device_entry()` runs on the host, and holds {what}{line}. "
            + (advice or "Only tensor-map set-up, arithmetic and launches may run there."),
            self._location,
        )

    def statement(self, node: Any, signature: Signature) -> None:
        try:
            self._statement(node, signature)
        except KernelError as error:
            if not self._refused or _operation(getattr(node, "value", None)) == "call_ffi_kernel":
                raise
            self._refused(error.finding)
            if type(node).__name__ == "Bind":
                self.values[node.var] = Operand(0, str(getattr(node.var.ty, "dtype", "")))

    def _statement(self, node: Any, signature: Signature) -> None:
        kind = type(node).__name__
        value: Any = getattr(node, "value", None)
        if kind not in ("SeqStmt", "AttrStmt", "NoneType"):
            self._location = self._locate(node.span or getattr(value, "span", None))
        match kind, _operation(value):
            case "SeqStmt", _:
                for statement in node.seq:
                    self.statement(statement, signature)
            case "AttrStmt", _:
                self.statement(node.body, signature)
            case "AllocBuffer", _ if node.buffer.scope() == "global":
                signature.allocate(node.buffer)
            case "AllocBuffer", _ if node.buffer.scope() == "local":
                self._cells[node.buffer] = {}
            case "BufferStore", _ if node.buffer in self._cells:
                self._store(self._cells[node.buffer], self._constant(node.indices[0]), value)
            case "DeclBuffer", _:
                self.values[node.buffer] = self._operand(node.data)
            case "Bind", "tvm_stack_alloca":
                pass
            case "Bind", _:
                self.values[node.var] = self._operand(value)
            case "IfThenElse", _:
                self._branch(node, signature)
            case "For", _:
                self._loop(node, signature)
            case "AssertStmt", _:
                holds = ["Select", self._condition, self.formula(node.condition), 1]
                self.assertions.append([holds, "".join(str(p.value) for p in node.message_parts)])
            case "Evaluate", "tensormap_encode_tiled":
                self._encode_from_attributes(value)
            case "Evaluate", "tvm_call_packed" if str(value.args[0].value) in _ENCODERS:
                self._encode_from_arguments(*value.args[1:])
            case "Evaluate", "call_ffi_kernel":
                self._launch(value)
            case ("Evaluate", "" | "assume") | ("NoneType", _):
                pass
            case "Evaluate", "tvm_call_packed":
                raise self._refusal(f"a call of `{value.args[0].value}`")
            case "Evaluate", operation:
                raise self._refusal(f"a call of `{operation}`")
            case _:
                raise self._refusal(f"a {kind} statement")

    def _store(self, cells: dict[int, Formula], index: int, value: Any) -> None:
        new = self.formula(value)
        always = self._condition == 1
        cells[index] = new if always else ["Select", self._condition, new, cells.get(index, 0)]

    def _branch(self, node: Any, signature: Signature) -> None:
        outer, test = self._condition, self.formula(node.condition)
        for side, taken in ((node.then_case, test), (node.else_case, _folded(["Not", test]))):
            self._condition = _folded(["Select", outer, taken, 0])
            if self._condition:
                self.statement(side, signature)
        self._condition = outer

    def _loop(self, node: Any, signature: Signature) -> None:
        first, step = self._constant(node.min), self._constant(node.step) if node.step else 1
        trips = range(first, first + self._constant(node.extent), step)
        if len(trips) > MAX_HOST_TRIPS:
            raise self._refusal(f"a loop of over {MAX_HOST_TRIPS:,} trips")
        for index in trips:
            self.values[node.loop_var] = Operand(index, str(node.loop_var.ty.dtype))
            self.statement(node.body, signature)

    def _constant(self, node: Any) -> int:
        value = self.formula(node)
        if names_in(value):
            raise self._refusal(f"`{str(node)[:80]}`", "That must be a compile-time constant.")
        return int(evaluate(value, {}))

    def formula(self, node: Any) -> Formula:
        kind, read = type(node).__name__, self.formula
        operation = _operation(node)
        match kind:
            case "IntImm" | "FloatImm":
                return node.value
            case "Var" if node in self.values and self.values[node].dtype:
                return self.values[node].value
            case "Var":
                raise self._refusal(
                    f"`{node.name}`, which is neither set nor a parameter,",
                    "A size must be a scalar parameter, or by itself an extent of a buffer's.",
                )
            case "TensorLoad" if node.source in self._cells:
                return self._cells[node.source].get(self._constant(node.indices[0]), 0)
            case "TensorLoad" if node.source.scope() == "local":
                raise self._needs_let(node.source)
            case "Cast" if str(node.ty.dtype) == "int64" and "int" in str(node.value.ty.dtype):
                return read(node.value)
            case "Cast" if str(node.ty.dtype) in OPERATIONS:
                return _folded([str(node.ty.dtype), read(node.value)])
            case "Select":
                parts = node.condition, node.true_value, node.false_value
                return _folded(["Select", *map(read, parts)])
            case "And":
                return _folded(["Select", read(node.a), read(node.b), 0])
            case "Or":
                return _folded(["Select", read(node.a), 1, read(node.b)])
            case "Not" | "BitwiseNot":
                return _folded([kind, read(node.a)])
            case "Let":
                self.values[node.var] = self._operand(node.value)
                return read(node.body)
            case "Call" if operation == "if_then_else":
                return _folded(["Select", *map(read, node.args)])
            case "Call" if operation in OPERATIONS:
                return _folded([operation, *map(read, node.args)])
            case _ if kind in OPERATIONS:
                return _folded([kind, read(node.a), read(node.b)])
        raise self._refusal(f"`{str(node)[:80]}`")

    def _needs_let(self, buffer: Any) -> KernelError:
        name = buffer.name
        return fault(
            "compile-error",
            f"`{name}` is a variable that can change, so it can neither size the launch nor pass "
            f"from the host to the device. Write `{name}: T.let = ...` before `T.device_entry()`.",
            self._locate(buffer.span) or self._location,
        )

    def _operand(self, node: Any) -> Operand:
        if node in self.values:
            return self.values[node]
        if node in self._cells:
            raise self._needs_let(node)
        if type(node.ty).__name__ == "PrimType" and _operation(node) != "reinterpret":
            return Operand(self.formula(node), str(node.ty.dtype))
        match _operation(node), getattr(node, "args", ()):
            case "reinterpret", [zero] if getattr(zero, "value", None) == 0:
                return Operand()
            case "address_of", [place] if type(place).__name__ == "TensorLoad":
                return self._element(place.source, place.indices[0], place.source.ty)
            case "buffer_data" | "reinterpret" | "address_of", [inner]:
                return self._operand(inner)
            case "handle_add_byte_offset", [base, offset]:
                return self._moved(self._operand(base), self.formula(offset))
            case "tvm_access_ptr", [like, base, offset, *_]:
                return self._element(base, offset, like.ty)
        if type(node).__name__ == "Cast":
            return self._operand(node.value)
        raise self._refusal(f"`{str(node)[:80]}`, which is not one of the kernel's arguments,")

    def _element(self, base: Any, index: Any, ty: Any) -> Operand:
        dtype = tvm.DataType(dtype_of(ty))
        bits = dtype.bits * dtype.lanes
        offset = _folded(["FloorDiv", _folded(["Mul", self.formula(index), bits]), 8])
        return self._moved(self._operand(base), offset)

    def _moved(self, base: Operand, offset: Formula) -> Operand:
        return Operand(_folded(["Add", base.value, offset]), parameter=base.parameter)

    def _encode_from_attributes(self, call: Any) -> None:
        (target, pointer, *sizes), attrs = call.args, call.attrs
        dtype = map_dtype(str(attrs.descriptor_dtype), attrs.force_cu_dtype)
        options = attrs.interleave, attrs.swizzle, attrs.l2_promotion, attrs.oob_fill
        self._encode(target, pointer, dtype, attrs.rank, sizes, options)

    def _encode_from_arguments(
        self, target: Any, dtype: Any, dimensions: Any, pointer: Any, *rest: Any
    ) -> None:
        """The packed call: dims, strides, box and steps, four options, and perhaps a type."""
        rank = self._constant(dimensions)
        sizes, options = rest[: 4 * rank - 1], [self._constant(n) for n in rest[4 * rank - 1 :]]
        if len(options) not in (4, 5):
            what = f"a tensor map of rank {rank} with {len(rest)} numbers"
            raise self._refusal(what, f"It takes {4 * rank + 3}.")
        kind = map_dtype(str(dtype.value), *options[4:])
        self._encode(target, pointer, kind, rank, sizes, options[:4])

    def _encode(
        self, target: Any, pointer: Any, dtype: str, rank: int, sizes: Any, options: Any
    ) -> None:
        numbers, base = [self.formula(size) for size in sizes], self._operand(pointer)
        if base.parameter < 0 or base.encoding:
            raise self._refusal("a tensor map over anything but an argument or a workspace")
        while _operation(target) in ("reinterpret", "address_of"):
            target = target.args[0]
        if target in self.values and self._condition != 1:
            raise self._refusal("a tensor map that one of several branches encodes")
        dims, strides = numbers[:rank], numbers[rank : 2 * rank - 1]
        box, steps = numbers[2 * rank - 1 : 3 * rank - 1], numbers[3 * rank - 1 :]
        encoding = Encoding(dtype, dims, strides, box, steps, *options)
        self.values[target] = replace(base, encoding=encoding)

    def _launch(self, call: Any) -> None:
        if len(self.plans) == MAX_LAUNCHES:
            raise fault("limit", f"A kernel may have at most {MAX_LAUNCHES} launches.")
        symbol, *arguments = call.args
        fields: dict[str, Any] = {field: [1, 1, 1] for field in _AXES.values()}
        # The launch's own numbers follow the device function's operands.
        for tag in map(str, reversed(call.attrs.launch_params)):
            scope, _, axis = tag.partition(".")
            if scope in _AXES:
                fields[_AXES[scope]]["xyz".index(axis)] = self.formula(arguments.pop())
            elif scope == "preferredClusterCtaIdx":
                arguments.pop()  # a preference, which the card may ignore too
            elif axis == "use_dyn_shared_memory":
                fields["dynamic_shared_bytes"] = self.formula(arguments.pop())
            elif axis in _FLAGS:
                fields[_FLAGS[axis]] = True
            else:
                raise fault("unsupported", f"The launch option `{tag}` is not supported.")
        operands = [self._operand(argument) for argument in arguments]
        self.plans.append(
            LaunchPlan(str(symbol.value), [], operands, condition=self._condition, **fields)
        )


def _folded(formula: list[Any]) -> Formula:
    operation, first, *rest = formula
    if operation == "Select" and not names_in(first):
        return rest[0] if first else rest[1]
    if operation == "Add" and first == 0:
        return rest[0]
    return formula if names_in(formula) else evaluate(formula, {})
