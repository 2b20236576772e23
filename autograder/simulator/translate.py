"""Translates a program, once, into a Python generator that runs one warp."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autograder.compiler import arithmetic
from autograder.compiler.program import (
    Branch,
    Instruction,
    Loop,
    Note,
    Op,
    Read,
    Register,
    Statement,
    Value,
    Write,
    walk,
)
from autograder.core.findings import KernelError, Location, fault

Handler = Callable[..., Any]
INSTRUCTION_STEPS = 30  # roughly its cost beside a pure operation's, which is one step

# A NaN that arithmetic passes on, so that a store can tell that it came from an unset register.
POISON_BITS = {"float32": 0x7FEA0000, "float16": 0x7F50, "bfloat16": 0x7FEA}


def poison(dtype: str) -> Any:
    if dtype in POISON_BITS:
        bits = np.array(POISON_BITS[dtype], f"uint{arithmetic.BITS[dtype]}")
        return bits.view(arithmetic.numpy_type(dtype))[()]
    if dtype in arithmetic.FLOATS:
        return arithmetic.FLOATS[dtype](np.nan)
    return False if dtype == "bool" else 0x5A5A5A5A & (1 << arithmetic.BITS[dtype] - 1) - 1


class Translation:
    """`run(warp)` gives the generator. It yields whatever its blocking handlers yield.

    `handler_for(instruction)` is called as `handler(warp, instruction, **operands)`. Operands that
    `body` no longer computes are left out. An instruction that `pauses_before` picks is itself
    yielded before it runs, and so is every `Note`.
    """

    def __init__(
        self,
        body: list[Statement],
        handler_for: Callable[[Instruction], Handler],
        pauses_before: Callable[[Instruction], bool] | None = None,
    ) -> None:
        self._handler_for, self._pauses_before = handler_for, pauses_before
        self._names: dict[str, Any] = dict(arithmetic.NAMESPACE)
        self._lines = ["def run(w):"]
        self._locations: list[Location | None] = [None]
        self._defined: set[Value] = set()
        self._location: Location | None = None
        registers = {s.register for s in walk(body) if isinstance(s, Read | Write)}
        for register in sorted(registers, key=lambda r: r.id):
            self._line(1, f"r{register.id} = {self._name(poison(register.dtype))}")
        self._block(body, 1)
        self._line(1, "yield from ()")
        try:
            code = compile("\n".join(self._lines), "<kernel>", "exec")
        except (SyntaxError, RecursionError, MemoryError):
            raise fault("limit", "The kernel's loops or branches nest too deeply.") from None
        exec(code, self._names)
        self.run: Callable[[Any], Iterator[Any]] = self._names["run"]

    def division_by_zero(self, error: ZeroDivisionError) -> KernelError:
        frame, location = error.__traceback__, None
        while frame:
            if frame.tb_frame.f_code.co_filename == "<kernel>":
                location = self._locations[frame.tb_lineno - 1]
            frame = frame.tb_next
        near = f" near line {location.line}" if location else ""
        return fault("trap", f"An integer is divided by zero{near}.", location)

    def _line(self, depth: int, text: str) -> None:
        self._lines.append(" " * depth + text)
        self._locations.append(self._location)

    def _name(self, thing: Any) -> str:
        name = f"k{len(self._names)}"
        self._names[name] = thing
        return name

    def _value(self, value: Value) -> str:
        if value.constant is None:
            return f"v{value.id}"
        if type(value.constant) in (int, bool):
            return f"({value.constant})"
        self._names[f"c{value.id}"] = value.constant
        return f"c{value.id}"

    def _block(self, block: list[Statement], depth: int) -> None:
        for statement in block:
            match statement:
                case Op(out, name, types, args):
                    self._defined.add(out)
                    is_choice = "{where}" in str(arithmetic.template(name, types))
                    where = self._name(statement.location) if is_choice else ""
                    text = arithmetic.expression(name, types, [*map(self._value, args)], where)
                    self._line(depth, f"v{out.id} = {text}")
                case Read(out, register):
                    self._defined.add(out)
                    self._line(depth, f"v{out.id} = r{register.id}")
                case Write(register, value):
                    self._line(depth, f"r{register.id} = {self._value(value)}")
                case Instruction():
                    self._instruction(statement, depth)
                case Branch():
                    self._branch(statement, depth)
                case Loop():
                    self._loop(statement, depth)
                case Note(values=values):
                    noted = "".join(f"{self._value(value)}, " for value in values)
                    self._line(depth, f"w.noted = ({noted}); yield {self._name(statement)}")

    def _instruction(self, instruction: Instruction, depth: int) -> None:
        self._location = instruction.location
        handler = self._handler_for(instruction)
        arguments = ["w", self._name(instruction)]
        if self._pauses_before and self._pauses_before(instruction):
            self._line(depth, f"yield {arguments[1]}")
        wanted = inspect.signature(handler).parameters
        for name, operand in instruction.operands.items():
            values = operand if isinstance(operand, list) else [operand]
            if name not in wanted and "operands" not in wanted:
                continue
            if all(v.constant is not None or v in self._defined for v in values):
                text = ", ".join(map(self._value, values))
                arguments.append(f"{name}=[{text}]" if values is operand else f"{name}={text}")
        call = f"{self._name(handler)}({', '.join(arguments)})"
        call = f"yield from {call}" if inspect.isgeneratorfunction(handler) else call
        targets = "".join(f"v{out.id}, " for out in instruction.outs)
        self._defined.update(instruction.outs)
        self._line(depth, f"{targets}= {call}" if targets else call)

    def _branch(self, branch: Branch, depth: int) -> None:
        self._location = branch.location
        fork, condition = f"f{len(self._lines)}", self._value(branch.condition)
        registers = _tuple(branch.merged)
        self._line(depth, f"{fork} = {condition}")
        self._line(depth, f"if type({fork}) is not bool: {fork} = w.fork({fork}, {registers})")
        self._line(depth, f"if {fork} is not False:")
        self._block(branch.then, depth + 1)
        self._line(depth + 1, f"if {fork} is not True: {registers} = {fork}.switch({registers})")
        self._line(depth, f"if {fork} is not True:")
        self._block(branch.otherwise, depth + 1)
        self._line(depth + 1, f"if {fork} is not False: {registers} = {fork}.join({registers})")

    def _loop(self, loop: Loop, depth: int) -> None:
        left, condition = f"l{len(self._lines)}", self._value(loop.condition)
        registers, name = _tuple(loop.merged), self._name(loop)
        self._line(depth, f"{left} = []")
        self._line(depth, "while True:")
        self._block(loop.head, depth + 1)
        again = f"w.go_round({left}, {condition}, {registers})"
        self._line(depth + 1, f"if {condition} is not True and not {again}: break")
        self._block(loop.body, depth + 1)
        if _never_ends(loop):
            self._line(depth + 1, f"w.endless({name})")
        self._line(
            depth + 1, f"w.steps += {straight_steps(loop.head) + straight_steps(loop.body) + 5}"
        )
        self._line(depth + 1, f"if w.steps > w.step_limit: w.out_of_steps({name})")
        self._line(depth, f"if {left}: {registers} = w.regroup({left}, {registers})")


def _tuple(registers: tuple[Register, ...]) -> str:
    return f"({''.join(f'r{register.id}, ' for register in registers)})"


def straight_steps(block: list[Statement]) -> int:
    """The cost of one pass, with half of each branch's. Inner loops count their own."""
    total = 0
    for statement in block:
        if isinstance(statement, Branch):
            total += 2 + (straight_steps(statement.then) + straight_steps(statement.otherwise)) // 2
        elif not isinstance(statement, Loop | Note):
            total += INSTRUCTION_STEPS if isinstance(statement, Instruction) else 1
    return total


def _never_ends(loop: Loop) -> bool:
    """Whether nothing that the condition reads can change inside the loop."""
    if any(not isinstance(statement, Op | Read) for statement in loop.head):
        return False
    read = {statement.register for statement in loop.head if isinstance(statement, Read)}
    return not any(isinstance(s, Write) and s.register in read for s in walk(loop.body))
