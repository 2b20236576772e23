"""A job is a bundle with its arguments, in a file small enough to carry to another machine."""

from dataclasses import asdict, dataclass, field
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from autograder.core.arguments import as_numpy
from autograder.gpu.bundle import MAX_BYTES, BadFile, Bundle, pack, unpack

KEPT_ELEMENTS = 2**16


@dataclass(frozen=True)
class Random:
    """An input made where it is used: standard normal, or integers in [0, `high`)."""

    shape: tuple[int, ...]
    dtype: str
    seed: int = 0
    high: int = 100

    @lru_cache(maxsize=6)  # noqa: B019  (neighbouring jobs tend to share their inputs)
    def array(self) -> np.ndarray:
        generator = np.random.default_rng(self.seed)
        if "int" in self.dtype:
            return generator.integers(self.high, size=self.shape).astype(self.dtype)
        return generator.standard_normal(self.shape, np.float32).astype(self.dtype)


@dataclass(frozen=True)
class Output:
    """An output. It starts with every bit set, which is NaN or -1, and comes back."""

    shape: tuple[int, ...]
    dtype: str

    def array(self) -> np.ndarray:
        size = prod(self.shape) * np.dtype(self.dtype).itemsize
        return np.full(size, 0xFF, np.uint8).view(self.dtype).reshape(self.shape)

    def kept(self) -> np.ndarray:
        """The flat positions that come back: all, or a fixed sample of a large output."""
        size = prod(self.shape)
        if size <= KEPT_ELEMENTS:
            return np.arange(size)
        return np.sort(np.random.default_rng(0).integers(size, size=KEPT_ELEMENTS // 8))


@dataclass(frozen=True)
class Job:
    """`arguments` are `Random`s, `Output`s, scalars, and arrays or tensors to carry whole.

    With `exercise`, its spec makes the arguments for `shape` and checks the outputs instead.
    `rivals` name routines in `autograder.gpu.rivals`, timed in the same rounds.
    """

    bundle: Bundle
    arguments: list[Any] = field(default_factory=list)
    cache: str = "cold"
    rivals: list[str] = field(default_factory=list)
    exercise: str = ""
    shape: dict[str, Any] = field(default_factory=dict)

    def save(self, path: str | Path) -> None:
        files = {"kernel.bundle": self.bundle.to_bytes()}
        arguments: list[Any] = []
        for index, argument in enumerate(map(as_numpy, self.arguments)):
            if isinstance(argument, np.ndarray):
                files[f"{index}.bin"] = argument.tobytes()
                argument = {"kind": "array", "shape": argument.shape, "dtype": argument.dtype.name}
            elif isinstance(argument, Random | Output):
                argument = {"kind": type(argument).__name__, **asdict(argument)}
            elif isinstance(argument, np.generic):
                argument = argument.item()
            arguments.append(argument)
        if sum(map(len, files.values())) > MAX_BYTES:
            raise ValueError(f"A job holds at most {MAX_BYTES // 2**20} MiB: use `Random` inputs")
        manifest = {name: value for name, value in vars(self).items() if name != "bundle"}
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(pack("job", manifest | {"arguments": arguments}, files))

    @classmethod
    def load(cls, path: str | Path) -> "Job":
        manifest, files = unpack("job", Path(path).read_bytes(), str(path))

        def argument(index: int, data: Any) -> Any:
            if not isinstance(data, dict):
                return data
            kind, shape = data.pop("kind"), tuple(data.pop("shape"))
            if kind == "array":
                return np.frombuffer(files[f"{index}.bin"], data["dtype"]).reshape(shape)
            return {"Random": Random, "Output": Output}[kind](shape, **data)

        try:
            bundle = Bundle.from_bytes(files["kernel.bundle"], str(path))
            arguments = [argument(*pair) for pair in enumerate(manifest["arguments"])]
            options = {name: manifest[name] for name in ("cache", "rivals", "exercise", "shape")}
            return cls(bundle, arguments, **options)
        except (KeyError, TypeError, ValueError) as error:
            raise BadFile(f"{path} is a damaged job ({error}).") from None

    def values(self) -> list[Any]:
        """The arguments as the kernel receives them."""
        return [a.array() if isinstance(a, Random | Output) else a for a in self.arguments]
