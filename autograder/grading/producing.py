"""The student's side of a check: run an answer, and give back text.

The text is one line of JSON, then the serialised kernel or the observed data. It may come from a
stranger, so `unpack` trusts none of it.
"""

import contextlib
import inspect
import io
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import tvm.script.tirx  # noqa: F401 (so that children start warm)

from autograder.compiler import serialise
from autograder.compiler.chaining import functions_of
from autograder.compiler.errors import explain
from autograder.compiler.parsing import explain_crash
from autograder.compiler.quick_parser import speed_up_parser
from autograder.core.findings import Evidence, Finding, KernelError, Location, fault
from autograder.exercises.numbers import parts_of
from autograder.exercises.spec import Exercise, KernelExercise, Shape, ValueExercise
from autograder.grading import children
from autograder.grading.cases import machine_size

FORMAT_VERSION = 1
MAX_PRINTED = 2_000
MAX_MESSAGE = 4_000
MAX_EVIDENCE = 16
_MAX_HEADER = 100_000

speed_up_parser()


@dataclass(frozen=True)
class Product:
    payload: str = ""
    finding: Finding | None = None
    printed: str = ""


def produce(exercise: Exercise, answer: Any, shape: Shape, seed: int) -> str:
    """What `answer` gives for one case. A fault in it is part of the text, not an exception."""

    work = partial(produce_here, exercise, answer, shape, seed)
    doing = "Building the kernel" if isinstance(exercise, KernelExercise) else "Your function"
    try:
        with children.start(work, doing) as child:
            return child.result(children.BUILD_SECONDS)
    except KernelError as error:
        if error.finding.kind != "crash":
            return refusal(error.finding)
        return refusal(explain_crash(work, error.finding, children.BUILD_SECONDS))


def produce_here(exercise: Exercise, answer: Any, shape: Shape, seed: int) -> str:
    """`produce` without the child, for a process that is watched from outside."""
    printed = _Printed()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            payload, finding = _payload(exercise, answer, shape, seed), None
        except (Exception, SystemExit) as error:
            payload, finding = "", explain(error)
    return _pack(Product(payload, finding, printed.getvalue()))


def refusal(finding: Finding) -> str:
    """The text for an answer that gave nothing, and why."""
    return _pack(Product(finding=finding))


def unpack(text: str) -> Product:
    try:
        end = text.index("\n", 0, _MAX_HEADER)
        header = json.loads(text[:end])
        if header["version"] != FORMAT_VERSION:
            raise ValueError(header["version"])
        finding = header["finding"] and finding_from({**header["finding"], "severity": "fault"})
        return Product(text[end + 1 :], finding or None, str(header["printed"])[:MAX_PRINTED])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        return Product(finding=Finding("build-error", "What the answer gave cannot be read."))


def finding_from(data: dict[str, Any]) -> Finding:
    def place(stored: dict[str, Any] | None) -> Any:
        if stored is None:
            return None
        return Location(str(stored["file"]), int(stored["line"]), str(stored["text"]))

    places = tuple(filter(None, map(place, data["locations"])))
    evidence = tuple(
        Evidence(str(row["who"]), place(row["location"]), str(row["what"]))
        for row in dict(data).get("evidence", ())
    )
    severity, rule = data.get("severity", "fault"), str(data.get("rule", ""))
    return Finding(data["kind"], str(data["message"]), places, severity, rule, evidence=evidence)


def shortened(finding: Finding) -> Finding:
    """A finding of bounded size, in text that can be saved as UTF-8."""

    def cut(text: str, most: int) -> str:
        return text[:most].encode(errors="replace").decode() + "…" * (len(text) > most)

    def place(whole: Location) -> Location:
        return Location(cut(whole.file, 300), whole.line, cut(whole.text, 300))

    evidence = tuple(
        Evidence(cut(row.who, 100), row.location and place(row.location), cut(row.what, 300))
        for row in finding.evidence[:MAX_EVIDENCE]
    )
    places = tuple(map(place, finding.locations[:8]))
    message = cut(finding.message, MAX_MESSAGE)
    return replace(finding, message=message, locations=places, evidence=evidence)


def _pack(product: Product) -> str:
    finding = product.finding and asdict(shortened(product.finding))
    header = {"version": FORMAT_VERSION, "finding": finding, "printed": product.printed}
    return f"{json.dumps(header)}\n{product.payload}"


class _Printed(io.StringIO):
    def write(self, text: str) -> int:
        super().write(text[: MAX_PRINTED - self.tell()])
        return len(text)


def _payload(exercise: Exercise, answer: Any, shape: Shape, seed: int) -> str:
    if isinstance(exercise, KernelExercise):
        return serialise.dump(_built(exercise, answer, shape))
    assert isinstance(exercise, ValueExercise)
    _require_function(answer)
    return json.dumps(exercise.observe(answer, shape, seed), default=_plain)


def _require_function(answer: Any) -> None:
    if not callable(answer):
        raise fault(
            "build-error",
            f"`check` takes your function, and got a value of type {type(answer).__name__}. "
            "Pass its name alone, without calling it.",
        )


def _built(exercise: KernelExercise, builder: Any, shape: Shape) -> Any:
    if functions_of(builder):
        raise fault(
            "build-error",
            "`check` takes the builder, and got a kernel. It builds your kernel for several "
            "shapes, so pass the builder's name alone, without calling it.",
        )
    _require_function(builder)
    name, signature = getattr(builder, "__name__", "build"), inspect.signature(builder)
    keywords = {key: v for key, v in shape.items() if not key.startswith("_") and key != "sms"}
    if "sms" in signature.parameters:
        keywords["sms"] = machine_size(exercise, shape)
    try:
        signature.bind(**keywords)
    except TypeError as error:
        raise fault(
            "build-error",
            f"{exercise.id} calls its builder with {', '.join(keywords) or 'no arguments'}, and "
            f"`{name}{signature}` does not fit: {error}. Is it this exercise's builder?",
        ) from None
    kernel = builder(**keywords)
    if not functions_of(kernel):
        remedy = "End it with `return kernel`" if kernel is None else "Mark it `@T.prim_func`"
        got = "nothing" if kernel is None else f"a {type(kernel).__name__}"
        raise fault("build-error", f"`{name}` must return a kernel, and returned {got}. {remedy}.")
    return kernel


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable):
        return parts_of(value)
    if hasattr(value, "__float__"):
        return float(value)
    raise fault("wrong-result", f"Expected numbers, and got a {type(value).__name__}.")
