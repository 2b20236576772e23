"""Read a kernel's host code as a launch plan. Host code is never executed."""

from typing import Any

from autograder.core.findings import KernelError, fault
from autograder.core.launch_plan import (
    OPERATIONS,
    Encoding,
    Formula,
    LaunchPlan,
    Operand,
    Parameter,
)

_AXES = {"blockIdx": "grid", "threadIdx": "block", "clusterCtaIdx": "cluster"}
_FORCED_DTYPES = {11: "tfloat32"}


def read_plan(host: Any) -> LaunchPlan:
    """`host` is the host function as `SplitHostDevice` leaves it."""
    reader = _Reader(host)
    reader.statement(host.body)
    if len(reader.plans) != 1:
        raise fault(
            "unsupported",
            f"The function launches {len(reader.plans)} kernels. It must launch exactly one: "
            "call `T.device_entry()` once, before the device code.",
        )
    return reader.plans[0]


def _refusal(what: str) -> KernelError:
    return fault(
        "unsupported",
        f"The code before `T.device_entry()` runs on the host, and holds {what}. "
        "Only tensor-map set-up may run there.",
    )


def _operation(node: Any) -> str:
    return str(getattr(getattr(node, "op", None), "name", "")).removeprefix("tirx.")


class _Reader:
    def __init__(self, host: Any) -> None:
        self.plans: list[LaunchPlan] = []
        self._values: dict[Any, Operand] = {}
        self._parameters = [self._parameter(i, var) for i, var in enumerate(host.params)]

    def _parameter(self, index: int, var: Any) -> Parameter:
        kind = type(var.ty).__name__
        if kind == "PrimType":
            return Parameter(var.name, "scalar", str(var.ty.dtype))
        self._values[var] = Operand(parameter=index)
        if kind == "BufferType":
            shape = [self._formula(extent) for extent in var.shape]
            return Parameter(var.name, "buffer", str(var.dtype), shape)
        if type(var.ty.element_type).__name__ == "TensorMapType":
            return Parameter(var.name, "tensor_map")
        return Parameter(var.name, "buffer")

    def statement(self, node: Any) -> None:
        match type(node).__name__, _operation(getattr(node, "value", None)):
            case "SeqStmt", _:
                for statement in node.seq:
                    self.statement(statement)
            case "AttrStmt", _:
                self.statement(node.body)
            case "DeclBuffer", _:
                self._values[node.buffer] = self._operand(node.data)
            case "Bind", "tvm_stack_alloca":
                pass
            case "Bind", _:
                self._values[node.var] = self._operand(node.value)
            case "Evaluate", "tensormap_encode_tiled":
                self._encode(node.value)
            case "Evaluate", "call_ffi_kernel":
                self.plans.append(self._launch(node.value))
            case "Evaluate", "":
                pass
            case kind, operation:
                raise _refusal(f"a call of `{operation}`" if operation else f"a {kind} statement")

    def _formula(self, node: Any) -> Formula:
        kind = type(node).__name__
        if kind in ("IntImm", "FloatImm"):
            return node.value
        if kind == "Var":
            return self._values[node].value if node in self._values else node.name
        if kind == "Cast" and "int" in str(node.ty.dtype) and "int" in str(node.value.ty.dtype):
            return self._formula(node.value)
        if kind in OPERATIONS:
            return [kind, self._formula(node.a), self._formula(node.b)]
        raise _refusal(f"`{str(node)[:80]}`")

    def _operand(self, node: Any) -> Operand:
        if node in self._values:
            return self._values[node]
        if _operation(node) in ("buffer_data", "reinterpret"):
            return self._operand(node.args[0])
        if _operation(node) == "handle_add_byte_offset":
            base = self._operand(node.args[0])
            offset: Formula = ["Add", base.value, self._formula(node.args[1])]
            return Operand(offset, parameter=base.parameter)
        if type(node.ty).__name__ != "PrimType":
            raise _refusal(f"`{str(node)[:80]}`, which is not one of the kernel's arguments")
        return Operand(self._formula(node), str(node.ty.dtype))

    def _encode(self, call: Any) -> None:
        target, pointer, *rest = call.args
        numbers, attrs, rank = [self._formula(n) for n in rest], call.attrs, call.attrs.rank
        encoding = Encoding(
            dtype=_FORCED_DTYPES.get(attrs.force_cu_dtype, str(attrs.descriptor_dtype)),
            dims=numbers[:rank],
            strides=numbers[rank : 2 * rank - 1],
            box=numbers[2 * rank - 1 : 3 * rank - 1],
            element_strides=numbers[3 * rank - 1 :],
            interleave=attrs.interleave,
            swizzle=attrs.swizzle,
            l2_promotion=attrs.l2_promotion,
            oob_fill=attrs.oob_fill,
        )
        base = self._operand(pointer)
        self._values[target] = Operand(base.value, parameter=base.parameter, encoding=encoding)

    def _launch(self, call: Any) -> LaunchPlan:
        symbol, *arguments = call.args
        fields: dict[str, Any] = {field: [1, 1, 1] for field in _AXES.values()}
        # The launch's own numbers follow the device function's operands.
        for tag in map(str, reversed(call.attrs.launch_params)):
            scope, _, axis = tag.partition(".")
            if scope in _AXES:
                fields[_AXES[scope]]["xyz".index(axis)] = self._formula(arguments.pop())
            elif scope == "preferredClusterCtaIdx":
                arguments.pop()  # a preference, which the card may ignore too
            elif axis == "use_dyn_shared_memory":
                fields["dynamic_shared_bytes"] = int(arguments.pop())
            elif axis == "use_cooperative_launch":
                fields["cooperative"] = True
            elif axis != "use_programtic_dependent_launch":  # a lone kernel depends on nothing
                raise fault("unsupported", f"The launch option `{tag}` is not supported.")
        operands = [self._operand(argument) for argument in arguments]
        return LaunchPlan(str(symbol.value), self._parameters, operands, **fields)
