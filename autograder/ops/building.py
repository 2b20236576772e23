"""Calls a builder in a child, since a slip can crash TVM, and finds its sizes from tensors."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from autograder.compiler import serialise
from autograder.compiler.chaining import functions_of
from autograder.compiler.errors import explain
from autograder.compiler.lowering import lower
from autograder.compiler.program import Instruction, Program, walk
from autograder.core.cards import nearest_card
from autograder.core.findings import KernelError, fault
from autograder.core.isolation import isolated
from autograder.core.launch_plan import Parameter
from autograder.isa import matrix

Result = TypeVar("Result")
Places = dict[str, tuple[int, int]]  # a builder's parameter -> an argument and one of its axes


def with_kernel(
    source: Any, keywords: Mapping[str, Any], work: Callable[[Any], Result], doing: str
) -> Result:
    """`work` on a kernel, or on what a builder gives for `keywords`."""

    def guarded() -> Result:
        try:
            kernel = source if functions_of(source) else source(**keywords)
        except Exception as error:
            raise KernelError(explain(error)) from None
        if not functions_of(kernel):
            got = "nothing" if kernel is None else f"a {type(kernel).__name__}"
            raise fault("build-error", f"The builder must return a kernel, and returned {got}.")
        return work(kernel)

    return isolated(guarded, doing)


def stored(source: Any, keywords: Mapping[str, Any]) -> str:
    return with_kernel(source, keywords, serialise.dump, "Building the kernel")


def program_for(source: Any, keywords: Mapping[str, Any], arch: str | None) -> Program:
    """Without an `arch`, it is Hopper's for a kernel with `wgmma`, and otherwise Blackwell's."""

    def lowered(kernel: Any) -> Program:
        program = lower(kernel, arch or "sm_100a")
        statements = (s for launch in (program, *program.later) for s in walk(launch.body))
        records = {s.record for s in statements if isinstance(s, Instruction)}
        return lower(kernel, "sm_90a") if not arch and records & set(matrix.WGMMA) else program

    return with_kernel(source, keywords, lowered, "Building the kernel")


def keywords_for(builder: Any, given: Mapping[str, Any], sms: int) -> dict[str, Any]:
    takes_sms = not functions_of(builder) and "sms" in inspect.signature(builder).parameters
    return ({"sms": sms} if takes_sms else {}) | dict(given)


def open_parameters(builder: Any, given: Mapping[str, Any]) -> list[str]:
    """Those that the builder needs and is not given."""
    signature = inspect.signature(builder)
    try:
        signature.bind_partial(**given)
    except TypeError as error:
        raise TypeError(f"The builder takes {signature}: {error}.") from None
    return [
        p.name
        for p in signature.parameters.values()
        if p.default is p.empty
        and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        and p.name not in (*given, "sms")
    ]


def places_of(
    builder: Any, given: Mapping[str, Any], names: Sequence[str]
) -> tuple[list[Parameter], Places]:
    """Builds once with a different size for each name, to see which extent each becomes."""
    # Each divides the one before, as heads and tiles usually must, and none is a product of others.
    # Three large ones together would overflow an index.
    least = 3072 if len(names) < 3 else 768
    trial = {name: least << power for power, name in enumerate(reversed(names))}
    advice = "Give it as a keyword of `to_torch`, or give `sizes`."
    try:
        keywords = keywords_for(builder, {**given, **trial}, nearest_card("sm_100a").sms)
        parameters = program_for(builder, keywords, None).params
    except KernelError as error:
        if error.finding.kind == "not-started":
            raise
        raise fault(
            "bad-arguments",
            f"To see which extent is which, the builder was called with {trial}, and failed. Give "
            f"what is no extent as a keyword of `to_torch`, or give `sizes`.\n{error.finding}",
            *error.finding.locations,
        ) from None
    extents = [
        (extent, (index, axis))
        for index, parameter in enumerate(parameters)
        for axis, extent in enumerate(parameter.shape)
    ]
    places = {}
    for name, size in trial.items():
        if not (found := [place for extent, place in extents if extent == size]):
            raise fault("bad-arguments", f"The builder's `{name}` is no buffer's extent. {advice}")
        places[name] = found[0]
    return parameters, places


def sizes_at(places: Places, arguments: Sequence[Any]) -> dict[str, int]:
    sizes = {}
    for name, (index, axis) in places.items():
        shape = getattr(arguments[index], "shape", ()) if index < len(arguments) else ()
        if axis >= len(shape):
            message = f"Argument {index + 1} must be a tensor with `{name}` as its axis {axis}."
            raise fault("bad-arguments", message)
        sizes[name] = shape[axis]
    return sizes
