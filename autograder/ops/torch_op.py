"""`to_torch`: a kernel as a function of torch's tensors."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from keyword import iskeyword
from typing import Any

import torch

from autograder.core.arguments import bind
from autograder.core.cards import nearest_card
from autograder.core.findings import KernelError, fault
from autograder.core.launch_plan import Parameter
from autograder.gpu import Bundle
from autograder.ops.tensors import ALIGNMENT, described, device_of, misaligned, outline, tensor_of

MOST_PREPARED = 1024  # descriptions of arguments that an op remembers
Sizes = Callable[..., Mapping[str, Any]]


def to_torch(
    kernel: Any, *, sizes: Sizes | None = None, arch: str | None = None, **keywords: Any
) -> "Op":
    """A PrimFunc, a chain, a builder or a `Bundle` as a function whose outputs are arguments.

    A builder gets `keywords`, and its other parameters from the tensors' extents, or from
    `sizes(*arguments)`. `arch` is what CPU tensors are simulated as.
    """
    return Op(kernel, sizes, arch, keywords)


class Op:
    """Runs in place on CUDA tensors, on torch's current stream, and simulates on CPU tensors."""

    def __init__(
        self, source: Any, sizes: Sizes | None, arch: str | None, keywords: dict[str, Any]
    ) -> None:
        self._source, self._sizes, self._arch, self._keywords = source, sizes, arch, keywords
        self._parameters: Sequence[Parameter] = ()
        self._built: dict[Hashable, Any] = {}  # by device and keywords: a `Loaded` or a `Program`
        self._prepared: dict[Hashable, Callable[[Sequence[Any]], None]] = {}
        self._registered: Any = None
        self._outputs: Sequence[str] | None = None
        if isinstance(source, Bundle):
            self._parameters = source.plan.parameters
        elif _is_builder(source):
            self._find_sizes()
            return
        if keywords or sizes:
            raise TypeError("Only a builder takes keywords or `sizes`, and this is built already.")

    def __call__(self, *arguments: Any) -> None:
        if not torch.compiler.is_compiling():
            self._run(*arguments)
        elif self._registered:
            self._registered(*arguments)
        else:  # torch cannot know what it changes, so the graph breaks here
            torch.compiler.disable(self._run)(*arguments)

    def register(self, name: str, outputs: Sequence[str], example: Sequence[Any] = ()) -> Any:
        """Make it `torch.ops.<namespace>.<op>`, which `torch.compile` keeps in its graph.

        `name` is "namespace::op", and `outputs` names the parameters that the kernel writes. A
        builder that has `sizes` and has not been called yet needs `example` arguments.
        """
        outputs = [outputs] if isinstance(outputs, str) else list(outputs)
        parameters = self._parameters or self._parameters_for(example)
        tensors = [p.name for p in parameters if p.kind in ("buffer", "pointer")]
        if not outputs or not set(outputs) <= set(tensors):
            raise ValueError(f"`outputs` must name some of {', '.join(tensors)}, not {outputs}.")
        fields = [_schema_field(index, p, outputs) for index, p in enumerate(parameters)]
        written = [field.split()[-1] for field in fields if "!" in field]
        define = torch.library.custom_op(
            name, mutates_args=written, schema=f"({', '.join(fields)}) -> ()"
        )
        self._registered, self._outputs = define(self._run), outputs
        self._registered.register_fake(lambda *arguments: None)
        return self._registered

    def _run(self, *arguments: Any) -> None:
        key = tuple(map(described, arguments))
        if (prepared := self._prepared.get(key)) is None:
            if len(self._prepared) >= MOST_PREPARED:
                self._prepared.clear()
            prepared = self._prepared[key] = self._prepare(arguments)
        prepared(arguments)

    def _prepare(self, arguments: Sequence[Any]) -> Callable[[Sequence[Any]], None]:
        device = device_of(arguments)
        keywords = self._keywords | dict(self._sizes(*arguments) if self._sizes else {})
        key = device, repr(keywords)
        if key not in self._built:
            build = self._program if device.type == "cpu" else partial(self._loaded, device)
            self._built[key] = build(keywords)
        if device.type == "cpu":
            bind(self._built[key].plan, list(map(outline, arguments)))
            return partial(self._simulate, self._built[key])
        from autograder.ops.cuda_calls import Call

        return Call(self._built[key], arguments)

    def _loaded(self, device: torch.device, keywords: dict[str, Any]) -> Any:
        from autograder.ops.cuda_calls import Loaded, card_at

        if isinstance(self._source, Bundle):  # which needs no compiler
            return Loaded(self._source, device)
        from autograder.compiler.assembly import assemble
        from autograder.ops.building import keywords_for, with_kernel

        card, _ = card_at(device.index)
        bundle = with_kernel(
            self._source,
            keywords_for(self._source, keywords, card.sms),
            lambda kernel: Bundle.of(assemble(kernel, card.arch)),
            "Assembling the kernel",
        )
        self._parameters = bundle.plan.parameters
        return Loaded(bundle, device)

    def _program(self, keywords: dict[str, Any]) -> Any:
        if isinstance(self._source, Bundle):
            message = "A bundle is machine code. Give it CUDA tensors, or wrap the kernel itself."
            raise fault("bad-arguments", message)
        from autograder.ops.building import keywords_for, program_for

        sms = nearest_card(self._arch or "sm_100a").sms
        program = program_for(self._source, keywords_for(self._source, keywords, sms), self._arch)
        self._parameters = program.params
        return program

    def _simulate(self, program: Any, arguments: Sequence[Any]) -> None:
        from autograder.simulator import simulate

        device_of(arguments)  # a call's description tells only cards apart
        pairs = zip(program.params, map(tensor_of, arguments), strict=True)
        tensors = [(parameter, tensor) for parameter, tensor in pairs if tensor is not None]
        for parameter, tensor in tensors:
            if tensor.data_ptr() % ALIGNMENT:
                raise misaligned(parameter, tensor.data_ptr())
        inputs = [(p, t, _bits(t)) for p, t in tensors if p.name not in (self._outputs or [p.name])]
        run = simulate(program, *arguments, arch=program.arch)
        print(run.printed, end="")
        for finding in run.findings:
            if finding.severity == "fault":
                raise KernelError(finding)
            warnings.warn(f"A hazard in the kernel: {finding}", RuntimeWarning, stacklevel=4)
        outputs = {t.data_ptr() for p, t in tensors if p.name in (self._outputs or ())}
        for parameter, tensor, before in inputs:
            if tensor.data_ptr() not in outputs and not torch.equal(_bits(tensor), before):
                message = f"The kernel changed `{parameter.name}`, which is not among `outputs`."
                raise fault("input-changed", message)

    def _find_sizes(self) -> None:
        from autograder.ops.building import open_parameters, places_of, sizes_at

        names = open_parameters(self._source, self._keywords)
        if names and not self._sizes:
            self._parameters, places = places_of(self._source, self._keywords, names)
            self._sizes = lambda *arguments: sizes_at(places, arguments)

    def _parameters_for(self, example: Sequence[Any]) -> Sequence[Parameter]:
        if self._sizes and not example:
            raise TypeError("Give `example` arguments, so that the builder can be called.")
        self._program(self._keywords | dict(self._sizes(*example) if self._sizes else {}))
        return self._parameters


def _is_builder(source: Any) -> bool:
    from autograder.compiler.chaining import functions_of

    if not (functions_of(source) or callable(source)):
        kind = type(source).__name__
        raise TypeError(f"`to_torch` takes a kernel, a builder or a bundle, not a {kind}.")
    return not functions_of(source)


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().view(getattr(torch, f"int{8 * tensor.itemsize}")).clone()


def _schema_field(index: int, parameter: Parameter, outputs: Sequence[str]) -> str:
    name = parameter.name
    name = name if name.isascii() and name.isidentifier() and not iskeyword(name) else f"p{index}"
    if parameter.kind == "tensor_map":
        raise TypeError(
            f"torch's ops cannot take a `TensorMap`, as `{name}` is. Take a buffer, and let the "
            "kernel's host code or a tile primitive make the map."
        )
    if parameter.kind == "scalar":
        kind = "float" if "float" in parameter.dtype else "SymInt"
        return f"{'bool' if parameter.dtype == 'bool' else kind} {name}"
    optional = "?" * (parameter.kind == "pointer")
    return f"Tensor{f'(a{index}!)' * (parameter.name in outputs)}{optional} {name}"
