"""SwiGLU and its gradient, as kernels, as a differentiable function, and in a block."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from autograder.core.findings import fault
from autograder.exercises.memory.evidence import narrow
from autograder.exercises.spec import (
    KernelExercise,
    Shape,
    Technique,
    Tensors,
    Tolerance,
    ValueExercise,
)

STEP = 1e-6


def _arguments(
    inputs: tuple[str, ...], outputs: tuple[str, ...], shape: Shape, generator: torch.Generator
) -> Tensors:
    size = shape["rows"], shape["width"]
    given = {name: 2 * torch.randn(size, generator=generator) for name in inputs}
    given["G"].view(-1)[:2] = torch.tensor([-100, 100])
    return given | {name: torch.empty(size) for name in outputs}


def _swiglu(tensors: Tensors, shape: Shape, rows: Any) -> Tensors:
    return {"Y": nn.functional.silu(tensors["G"][rows].double()) * tensors["U"][rows]}


def _gradients(tensors: Tensors, shape: Shape, rows: Any) -> Tensors:
    g, u, dy = (tensors[name][rows].double() for name in ("G", "U", "dY"))
    return {"dG": torch.ops.aten.silu_backward(dy * u, g), "dU": dy * nn.functional.silu(g)}


def _overflows(tensors: Tensors, shape: Shape) -> str | None:
    outputs = [tensors[name].view(-1) for name in ("Y", "dG", "dU") if name in tensors]
    if all(out[2:].isfinite().all() for out in outputs) and outputs[0][:2].isnan().any():
        return "Where `G` is ±100, the sigmoid divided one infinity by another."
    return None


def _elementwise(inputs: tuple[str, ...], outputs: tuple[str, ...], **own: Any) -> KernelExercise:
    return KernelExercise(
        domain="any number of rows, and a width that is a multiple of 4",
        cases=[{"rows": 3, "width": 20}, {"rows": 37, "width": 132}, {"rows": 4, "width": 512}],
        draw=lambda random: {"rows": random.randint(1, 40), "width": 4 * random.randint(1, 60)},
        timed={"rows": 1024, "width": 2048},
        arguments=partial(_arguments, inputs, outputs),
        outputs=outputs,
        tolerance=lambda shape: Tolerance(absolute=2e-5, relative=2e-5),
        diagnose=_overflows,
        without_kit=True,
        result_points=3,
        techniques=[Technique("16-byte loads and stores", 1, narrow)],
        **own,
    )


def _stand_in(g: torch.Tensor, u: torch.Tensor, seed: int) -> torch.Tensor:
    """Not SwiGLU, so that an answer passes only by calling what it is given."""
    return torch.sin(g * (1 + seed % 7 / 10) + 1) * u


def _as_op(compute: Callable[..., tuple[torch.Tensor, ...]], names: str) -> Callable[..., None]:
    """With the habits of `to_torch`: contiguous matrices, and outputs written in place."""

    def op(*tensors: torch.Tensor) -> None:
        if len(tensors) != len(names.split()):
            listed = ", ".join(names.split())
            raise TypeError(f"The kernel takes {listed}, and was given {len(tensors)} arguments.")
        for name, tensor in zip(names.split(), tensors, strict=True):
            if tensor.ndim != 2 or tensor.shape != tensors[0].shape:
                raise ValueError(f"`{name}` must be (rows, width), and is {tuple(tensor.shape)}.")
            if tensor.shape[1] % 4:
                raise ValueError(f"The width of `{name}` is {tensor.shape[1]}, no multiple of 4.")
            if not tensor.is_contiguous():
                raise ValueError(f"`{name}` must be contiguous, but was given a strided view.")
        results = compute(*(tensor.detach() for tensor in tensors))
        for tensor, result in zip(tensors[-len(results) :], results, strict=True):
            tensor.detach().copy_(result)

    return op


def _pair(shape: Shape, seed: int) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(seed)
    pair = torch.randn(2, *shape["size"], generator=generator, dtype=torch.float64)
    return [x.mT.contiguous().mT if shape["strided"] else x.clone() for x in pair]


def _differentiated(answer: Callable[..., Any], shape: Shape, seed: int) -> Any:
    def backward(g: torch.Tensor, u: torch.Tensor, dy: torch.Tensor, *_: Any) -> Any:
        rate = 1 + seed % 7 / 10
        return dy * u * rate * torch.cos(g * rate + 1), _stand_in(g, dy, seed)

    forward = _as_op(lambda g, u, _: (_stand_in(g, u, seed),), "G U Y")
    function = answer(forward, _as_op(backward, "G U dY dG dU"))
    if not callable(function):
        raise fault("wrong-result", "Return the function, such as your class's `apply`.")
    g, u = (x.requires_grad_() for x in _pair(shape, seed))
    y = function(g, u)
    if not getattr(y, "requires_grad", False):
        raise fault("wrong-result", "The result has no gradient. Use a `torch.autograd.Function`.")
    function(u, g)  # a model has other calls between a forward pass and its backward pass
    _loss(y, shape).backward()
    return {"Y": y.detach(), "dG": g.grad, "dU": u.grad}


def _loss(y: torch.Tensor, shape: Shape) -> torch.Tensor:
    return y.sum() if shape["strided"] else y.square().sum()


def _wrong_gradient(observed: Any, shape: Shape, seed: int) -> str | None:
    g, u = _pair(shape, seed)

    def slope(dg: float, du: float) -> torch.Tensor:
        above, below = (_stand_in(g + s * dg, u + s * du, seed) for s in (STEP, -STEP))
        return (above - below if shape["strided"] else above**2 - below**2) / (2 * STEP)

    expected = {"Y": _stand_in(g, u, seed), "dG": slope(1, 0), "dU": slope(0, 1)}
    for name, values in expected.items():
        if not _close(observed[name], values):
            if name == "Y":
                return "The result is not what `forward` wrote. Did it write into a copy?"
            return (
                f"The gradient `{name}` differs from finite differences. Pass `G, U, dY, dG, dU` "
                "in that order, from this call's own saved tensors, and return `dG, dU`."
            )
    return None


def _close(observed: Any, expected: torch.Tensor) -> bool:
    got = torch.tensor(observed or [], dtype=torch.float64)
    return got.shape == expected.shape and torch.allclose(got, expected, atol=1e-6)


class _FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, activation: Callable[..., Any]) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, 2 * hidden), nn.Linear(hidden, width)
        self._activation = activation

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        halves = self.up(x).chunk(2, dim=-1)
        return self.down(self._activation(halves[1], halves[0]))


class _Block(nn.Module):
    """The lesson's block, with seeded weights and any activation."""

    def __init__(self, shape: Shape, seed: int, activation: Callable[..., Any]) -> None:
        super().__init__()
        width, generator = shape["width"], torch.Generator().manual_seed(seed)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.feed_forward = _FeedForward(width, shape["hidden"], activation)
        for parameter in self.double().parameters():
            nn.init.normal_(parameter, std=0.3, generator=generator)
        self.tokens = torch.randn(2, 3, width, generator=generator, dtype=torch.float64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(*[self.norms[0](x)] * 3)[0]
        return x + self.feed_forward(self.norms[1](x))


def _swapped(answer: Callable[..., Any], shape: Shape, seed: int) -> Any:
    block = _Block(shape, seed, lambda g, u: nn.functional.silu(g) * u)
    tokens, before = block.tokens, dict(block.named_parameters())
    swapped = answer(block, partial(_stand_in, seed=seed))
    if not isinstance(swapped, nn.Module):
        raise fault("wrong-result", "Return the block.")
    after = dict(swapped.named_parameters())
    lost = [name for name in before | after if after.get(name) is not before.get(name)]
    return {"lost": lost, "output": None if lost else swapped(tokens).detach()}


def _wrong_block(observed: Any, shape: Shape, seed: int) -> str | None:
    if observed["lost"]:
        name = str(observed["lost"][0])[:80]
        return f"The parameter `{name}` is new, renamed or gone. Reuse the block's own layers."
    activations: dict[str | None, Callable[..., Any]] = {
        None: partial(_stand_in, seed=seed),
        "The gate and the value are exchanged.": lambda g, u: _stand_in(u, g, seed),
        "The block still computes its own activation.": lambda g, u: nn.functional.silu(g) * u,
    }
    for words, activation in activations.items():
        block = _Block(shape, seed, activation)
        if _close(observed["output"], block(block.tokens).detach()):
            return words
    return "The block's output is wrong. Only `silu(gate) * value` should change."


EXERCISES = [
    _elementwise(("G", "U"), ("Y",), id="project.swiglu", title="SwiGLU", oracle=_swiglu),
    _elementwise(
        ("G", "U", "dY"),
        ("dG", "dU"),
        id="project.swiglu_backward",
        title="SwiGLU's gradient",
        oracle=_gradients,
    ),
    ValueExercise(
        id="project.gradient",
        title="A gradient check",
        domain="tensors of one shape, with any axes and strides; the last axis a multiple of 4",
        cases=[
            {"size": [3, 4], "strided": False},
            {"size": [2, 3, 8], "strided": False},
            {"size": [5, 4], "strided": True},
            {"size": [2, 3, 4], "strided": True},
        ],
        draw=lambda random: {
            "size": [2, random.randint(2, 5), 4],
            "strided": random.random() < 0.5,
        },
        observe=_differentiated,
        fault=_wrong_gradient,
        result_points=4,
    ),
    ValueExercise(
        id="project.block",
        title="Into a block",
        domain="a block of any width",
        cases=[{"width": 16, "hidden": 32}, {"width": 8, "hidden": 12}],
        draw=lambda random: {"width": 4 * random.randint(1, 6), "hidden": 4 * random.randint(1, 9)},
        observe=_swapped,
        fault=_wrong_block,
        result_points=2,
    ),
]
