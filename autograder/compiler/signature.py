"""The parameters of a kernel. Where it has several functions, one name is one argument."""

from collections.abc import Callable, Sequence
from typing import Any

from autograder.compiler.chaining import ARGUMENTS, WORKSPACE, ZEROED
from autograder.compiler.reader import dtype_of
from autograder.core.findings import fault
from autograder.core.formulas import Formula, names_in
from autograder.core.launch_plan import Operand, Parameter


class Signature:
    """Fills `values` with what each parameter, and each size that one decides, stands for."""

    def __init__(
        self, hosts: Sequence[Any], values: dict[Any, Operand], formula: Callable[[Any], Formula]
    ) -> None:
        self._values, self._formula = values, formula
        named = {key: [str(n) for n in hosts[0].attrs.get(key, ())] for key in _LISTS}
        self.zeroed = named[ZEROED]
        scratch = [*named[WORKSPACE], *self.zeroed]
        declared: dict[str, list[Any]] = {}
        for host in hosts:
            own = list[str]()
            for variable in host.params:
                own.append(_unused(str(variable.name), own))
                declared.setdefault(own[-1], []).append(variable)
        order = named[ARGUMENTS] or [name for name in declared if name not in scratch]
        self._sizes = list(declared)
        # Sizes first: one buffer's shape may be a formula over a later one's.
        for name in order:
            self._name_sizes(name, declared[name])
        for name in scratch:
            self._match_sizes(declared[name])
        every = [self._declare(i, name, declared[name]) for i, name in enumerate(order + scratch)]
        self.parameters, self.workspace = every[: len(order)], every[len(order) :]

    def allocate(self, buffer: Any) -> None:
        """A buffer that host code allocates in global memory."""
        if buffer not in self._values:
            every = [*self.parameters, *self.workspace]
            name = _unused(str(buffer.name), [parameter.name for parameter in every])
            self.workspace.append(self._declare(len(every), name, [buffer]))

    def _name_sizes(self, name: str, variables: list[Any]) -> None:
        first = variables[0]
        if _kind(first) == "scalar":
            self._values |= {v: Operand(name, str(v.ty.dtype)) for v in variables}
            return
        for size in _sizes(first):
            if type(size).__name__ == "Var" and size not in self._values:
                self._sizes.append(_unused(str(size.name), self._sizes))
                self._values[size] = Operand(self._sizes[-1], str(size.ty.dtype))
        self._match_sizes(variables)

    def _match_sizes(self, variables: list[Any]) -> None:
        """A size that one function leaves open is what another function declares."""
        for sizes in zip(*map(_sizes, variables), strict=False):
            free = [s for s in sizes if type(s).__name__ == "Var" and s not in self._values]
            given = [s for s in sizes if not any(s is size for size in free)]
            for size in free if given else ():
                self._values[size] = Operand(self._formula(given[0]), str(size.ty.dtype))

    def _declare(self, index: int, name: str, variables: list[Any]) -> Parameter:
        first, *others = [self._parameter(name, variable) for variable in variables]
        if first.kind != "scalar":
            self._values |= dict.fromkeys(variables, Operand(parameter=index))
        for other in others:
            _require_alike(first, other)
        return first

    def _parameter(self, name: str, variable: Any) -> Parameter:
        kind, ty = _kind(variable), variable.ty
        if kind != "buffer":
            return Parameter(name, kind, dtype_of(ty))
        shape, strides = ([self._formula(n) for n in sizes] for sizes in (ty.shape, ty.strides))
        return Parameter(name, kind, str(ty.dtype), shape, strides)


_LISTS = (ARGUMENTS, WORKSPACE, ZEROED)


def _kind(variable: Any) -> Any:
    kinds = {"PrimType": "scalar", "BufferType": "buffer"}
    other = "tensor_map" if dtype_of(variable.ty) == "tensor_map" else "pointer"
    return kinds.get(type(variable.ty).__name__, other)


def _sizes(variable: Any) -> list[Any]:
    return [*variable.ty.shape, *variable.ty.strides] if _kind(variable) == "buffer" else []


def _unused(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "'"
    return name


def _require_alike(first: Parameter, other: Parameter) -> None:
    """Sizes that the arguments decide are left to the checks on each access."""
    fixed = not any(map(names_in, (*first.shape, *other.shape)))
    differ = (first.kind, first.dtype, len(first.shape)) != (
        other.kind,
        other.dtype,
        len(other.shape),
    )
    if differ or fixed and first.shape != other.shape:
        one, two = (
            f"{p.dtype} {p.kind}" + f" of shape {p.shape}" * bool(p.shape) for p in (first, other)
        )
        raise fault(
            "bad-arguments",
            f"`{first.name}` is a {one} in one launch and a {two} in another. Launches share an "
            "argument by its name, so declare it alike or rename one.",
        )
