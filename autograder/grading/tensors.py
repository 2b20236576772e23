"""A case's arguments: made from its seed, poisoned, and compared with the oracle afterwards."""

import zlib
from collections.abc import Iterator
from random import Random
from typing import Any

import numpy as np
import torch

from autograder.core.findings import Finding
from autograder.exercises.spec import KernelExercise
from autograder.grading.cases import Case
from autograder.grading.patterns import Output, TileMap, pattern, tile_map

# As floats these are NaNs that no arithmetic makes, which tells "never written" from "NaN".
_POISON = {
    1: (torch.int8, 0x7F),
    2: (torch.int16, 0x7FDB),
    4: (torch.int32, 0x7FDB7FDB),
    8: (torch.int64, 0x7FFB7FDB7FDB7FDB),
}
_SAMPLED_ELEMENTS = 1 << 17


class Arguments:
    def __init__(self, exercise: KernelExercise, case: Case) -> None:
        self.exercise, self.case = exercise, case
        generator = torch.Generator().manual_seed(case.seed)
        self.named = dict(exercise.arguments(case.shape, generator))
        self._checksums = self._checksum_inputs()
        self.poison()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.named.values())

    def tensor(self, name: str) -> Any:
        """The argument, or the tensor under it if it is a tensor map."""
        return getattr(self.named[name], "tensor", self.named[name])

    @property
    def inputs(self) -> list[str]:
        tensors = [name for name in self.named if isinstance(self.tensor(name), torch.Tensor)]
        return [name for name in tensors if name not in self.exercise.outputs]

    def own_names(self, program: Any) -> dict[str, str]:
        """Arguments go by position, so a kernel's names for them may be its own."""
        return {name: own.name for name, own in zip(self.named, program.params, strict=True)}

    def poison(self, *names: str) -> None:
        for name in names or self.exercise.outputs:
            bits, poison = _POISON[self.tensor(name).itemsize]
            self.tensor(name).view(bits).fill_(poison)

    def unwritten(self, name: str) -> torch.Tensor:
        bits, poison = _POISON[self.tensor(name).itemsize]
        return self.tensor(name).view(bits) == poison

    def _checksum_inputs(self) -> dict[str, int]:
        raw = {name: self.tensor(name).reshape(-1).view(torch.uint8) for name in self.inputs}
        return {name: zlib.crc32(data.numpy().data) for name, data in raw.items()}

    def changed_input(self) -> Finding | None:
        now = self._checksum_inputs()
        return next((input_changed(n) for n in now if now[n] != self._checksums[n]), None)

    def outputs(self) -> Iterator[Output]:
        """Each output beside the oracle's, after a whole run."""
        expected = self.exercise.oracle(self.named, self.case.shape, slice(None))
        return (self._output(name, slice(None), expected[name]) for name in self.exercise.outputs)

    def mismatch(self) -> tuple[Finding, TileMap] | None:
        """The first output that differs from the oracle's, after a whole run."""
        for output in self.outputs():
            if output.wrong.any():
                opening = (
                    f"Wrong result: {output.wrong.sum():,} of {output.wrong.size:,} elements of "
                    f"`{output.name}` differ from torch's."
                )
                lines = [opening, self._example(output), pattern(output), self._diagnosis()]
                return Finding("wrong-result", "\n".join(filter(None, lines))), tile_map(output)
        return None

    def written_rows(self, name: str) -> tuple[torch.Tensor, Output]:
        """After a run of some clusters: the rows that they wrote in, beside the oracle's."""
        written = ~self.unwritten(name).reshape(len(self.tensor(name)), -1)
        rows = written.any(dim=1).nonzero().ravel()
        rows = rows if len(rows) else torch.tensor([0])
        expected = self.exercise.oracle(self.named, self.case.shape, rows)[name]
        return rows, self._output(name, rows, expected)

    def sampled_mismatch(self, random: Random) -> Finding | None:
        """After a run of some clusters: compare a sample of the rows that they wrote."""
        for name in self.exercise.outputs:
            written = ~self.unwritten(name).reshape(len(self.tensor(name)), -1)
            touched = written.any(dim=1).nonzero().ravel().tolist()
            count = min(len(touched), max(_SAMPLED_ELEMENTS // written.shape[1], 1))
            if not count:
                continue
            # A NaN is cheap to find anywhere, so its row is always compared.
            suspect = (written & self.tensor(name).isnan().reshape(written.shape)).any(dim=1)
            drawn = {*random.sample(touched, count), *suspect.nonzero().ravel()[:1].tolist()}
            rows = torch.tensor(sorted(drawn))
            expected = self.exercise.oracle(self.named, self.case.shape, rows)[name]
            output = self._output(name, rows, expected)
            output.wrong &= ~output.unwritten
            if output.wrong.any():
                opening = (
                    f"Wrong result at the timed shape: {output.wrong.sum():,} of the "
                    f"{(~output.unwritten).sum():,} elements of `{name}` that were sampled differ "
                    "from torch's, though smaller shapes are right."
                )
                return Finding("wrong-result", f"{opening}\n{self._example(output, rows)}")
        return None

    def fault_on_card(self, random: Random) -> Finding | None:
        """After a whole run that is too large to compare whole."""
        for name in self.exercise.outputs:
            if self.unwritten(name).any():
                return Finding("wrong-result", f"Part of `{name}` was never written.")
        return self.changed_input() or self.sampled_mismatch(random)

    def _output(self, name: str, rows: Any, expected: torch.Tensor) -> Output:
        got = self.tensor(name)[rows]
        folded = (-1, got.shape[-1])
        return Output(
            name,
            got.double().reshape(folded).numpy(),
            expected.double().reshape(got.shape).reshape(folded).numpy(),
            self.unwritten(name)[rows].reshape(folded).numpy(),
            self.exercise.tolerance(self.case.shape),
            in_bytes=got.itemsize == 1,
        )

    def _example(self, output: Output, rows: torch.Tensor | None = None) -> str:
        flat = int(output.wrong.argmax())
        index = [int(i) for i in np.unravel_index(flat, self.tensor(output.name).shape)]
        if rows is not None:
            index[0] = int(rows[index[0]])
        got = "unwritten" if output.unwritten.flat[flat] else f"{output.got.flat[flat]:.7g}"
        return f"  {output.name}{index} is {got}, and should be {output.expected.flat[flat]:.7g}"

    def _diagnosis(self) -> str | None:
        return (
            self.exercise.diagnose(self.named, self.case.shape) if self.exercise.diagnose else None
        )


def input_changed(name: str) -> Finding:
    return Finding(
        "input-changed",
        f"The kernel writes to `{name}`, which is an input. Inputs must come back unchanged.",
    )
