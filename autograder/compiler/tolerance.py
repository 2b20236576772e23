"""Lowering that notes what it cannot model and goes on, so that all of it can be listed."""

from contextlib import suppress
from functools import partial
from typing import Any

from autograder.compiler.expressions import Evaluator, Result
from autograder.compiler.lowering import flatten, read
from autograder.compiler.pointers import Pointer
from autograder.compiler.program import Program
from autograder.compiler.reader import Node, Variable, split_lanes
from autograder.compiler.statements import Flattener
from autograder.core.findings import Finding, KernelError


def lower_what_can_be(kernel: Any, arch: str) -> tuple[list[Program], list[Finding]]:
    """Each launch with the unmodelled parts left out, which makes it unfit to run, and those."""
    refused: list[Finding] = []
    evaluator: Any = partial(_Evaluator, refused)
    codes = read(kernel, arch, refused.append)
    return [flatten(code, arch, _Flattener, evaluator) for code in codes], refused


class _Evaluator(Evaluator):
    def __init__(self, refused: list[Finding], *rest: Any) -> None:
        super().__init__(*rest)
        self._refused = refused

    def note(self, error: KernelError) -> None:
        if error.finding.kind != "unsupported":
            raise error
        self._refused.append(error.finding)

    def evaluate(self, node: Node) -> Result:
        try:
            return super().evaluate(node)
        except KernelError as error:
            self.note(error)
        for argument in node[3] if node[0] == "call" else ():
            if argument[0] == "call":
                with suppress(KernelError):
                    self.evaluate(argument)
        if node[1].startswith("*"):
            return Pointer(self.emit.fresh(), node[1][1:])
        return [self.emit.fresh() for _ in range(split_lanes(node[1])[1])]


class _Flattener(Flattener):
    evaluator: _Evaluator

    def run(self, node: Node) -> None:
        try:
            super().run(node)
        except KernelError as error:
            self.evaluator.note(error)
            for declared in node[2:3]:
                if isinstance(declared, Variable):
                    stand_in = Pointer(self.emit.fresh(), declared.dtype)
                    self.evaluator.bound.setdefault(declared, stand_in)
