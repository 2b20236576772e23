"""Turn an exception from a builder or from TVM into a finding on the author's own line."""

import ast
import linecache
import re
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from types import FrameType
from typing import Any

from tvm.tirx.operator.tile_primitive import dispatcher

from autograder.compiler import advice
from autograder.compiler.respelling import advice_for
from autograder.compiler.serialise import _source
from autograder.core.blanks import NotStarted
from autograder.core.findings import Evidence, Finding, KernelError, Location

Sources = Mapping[str, tuple[str, list[str]]]  # file -> its name for people, and its lines
_LIBRARIES = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)
_LONGEST_REASON = 500
_REFUSED_AT = r"\nrefused at (.+):(\d+)"
_dispatch = dispatcher.run_dispatch


def _dispatch_with_lines(call: Any, context: Any) -> Any:
    """A refused tile primitive's error crosses C++, which keeps its text and drops its stack."""
    try:
        return _dispatch(call, context)
    except RuntimeError as error:
        spans = (getattr(call.span, "spans", None) or [call.span]) if call.span else []
        lines = (f"\nrefused at {s.source_name.name}:{s.line}" for s in spans if s.source_name)
        raise RuntimeError(f"{error}{''.join(lines)}") from None


dispatcher.run_dispatch = _dispatch_with_lines


def explain(
    exception: BaseException,
    sources: Sources | None = None,
    *,
    kind: str = "build-error",
) -> Finding:
    """`sources` are those of a loaded `Kernel`. Without them, lines are read in this process."""
    causes = list(_causes(exception))
    for cause in causes:
        if isinstance(cause, KernelError):
            return cause.finding
    places = _places(exception, sources, kind)
    if blank := next((cause for cause in causes if isinstance(cause, NotStarted)), None):
        size = f" ({blank})" if str(blank) else ""
        opening = f"Not started: write your answer{size} in place of `todo()`."
        return located("not-started", opening, places[:1])
    if any(isinstance(cause, MemoryError) for cause in causes):
        return located("limit", "This needs more memory than a check may use.", places)

    reason = _reason(exception, causes)
    if places and re.search(r"(^|:\s*)return\s*(#.*)?$", places[0].text) and "Assertion" in reason:
        reason = "TVM cannot parse a bare `return`."
    remedy = (advice_for(places[0].text) if places else None) or ""
    if remedy:
        reason = "This instruction has another name now."
    for slip in advice.SLIPS:
        match = None if remedy else re.search(slip.error, reason)
        seen = list(_suspects(slip, sources)) if match and sources and not places else []
        if match and (places or seen or not slip.line or not sources):
            remedy, places = match.expand(slip.advice), places or seen[:3]
    return located(kind, reason, places, remedy or _about_names(causes, reason))


def located(kind: str, opening: str, places: list[Location], closing: str = "") -> Finding:
    """A finding whose message quotes its lines between two sentences."""
    quoted = [f"  line {place.line}   {place.text}" for place in places]
    evidence = tuple(Evidence("", place) for place in places)
    return Finding(
        kind, "\n".join(filter(None, [opening, *quoted, closing])), tuple(places), evidence=evidence
    )


def place_at(file: str, line: int, sources: Sources | None = None) -> Location:
    name, lines = _source(file) if sources is None else sources.get(file, (file, []))
    return Location(name, line, lines[line - 1].strip() if 0 < line <= len(lines) else "")


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES) and "_shipped" not in file


def _causes(exception: BaseException | None) -> Iterator[BaseException]:
    for _ in range(50):
        if exception is None:
            return
        yield exception
        exception = exception.__cause__ or exception.__context__


def _frames(exception: BaseException) -> list[tuple[FrameType, int]]:
    return list(traceback.walk_tb(exception.__traceback__))


def _is_parser(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("tvm.script.parser", "tvm.tirx.script"))


def _places(exception: BaseException, sources: Sources | None, kind: str) -> list[Location]:
    """The author's lines that led to the exception, innermost first."""
    if isinstance(exception, SyntaxError) and exception.lineno:
        text = (exception.text or "").strip()
        return [Location(exception.filename or "", exception.lineno, text)]
    chain = _parsed_lines(exception) if kind == "build-error" else []
    chain += [(file, int(line)) for file, line in re.findall(_REFUSED_AT, str(exception))]
    own = [place for place in dict.fromkeys(chain[::-1]) if not is_library(place[0])]
    return [place_at(file, line, sources) for file, line in own[:3]]


def _parsed_lines(exception: BaseException) -> list[tuple[str, int]]:
    """The stack as its author sees it: Python's frames, and the statements being parsed."""
    chain: list[tuple[str, int]] = []
    source: Any = None  # of the kernel or inline function that the parser is in
    entered = False
    for frame, line in _frames(exception):
        names, function = frame.f_locals, frame.f_code.co_name
        if not _is_parser(frame):
            if linecache.getline(frame.f_code.co_filename, line):
                chain.append((frame.f_code.co_filename, line))
        elif found := _source_entered(frame):
            # The line of `@T.prim_func` only leads to the parser.
            chain = chain if source else []
            source, entered = found, True
        elif function == "visit" and source and _is_statement(names.get("node")):
            here = (source.source_name, source.location(names["node"])[0])
            chain = [*chain, here] if entered else [*chain[:-1], here]
            entered = False
    marked = re.search(r"^ --> (.+):(\d+):\d+$", str(exception), re.MULTILINE)
    # TVM's own mark is finer than the innermost statement, if it knows that kind of statement.
    if marked and "Visitor of AST node" not in str(exception):
        chain = [*(chain if entered else chain[:-1]), (marked[1], int(marked[2]))]
        if helper := _plain_helper(exception):
            chain.append(helper)
    return chain


def _is_statement(node: object) -> bool:
    return hasattr(node, "lineno") and type(node).__name__ != "FunctionDef"


def _source_entered(frame: FrameType) -> Any:
    names, function = frame.f_locals, frame.f_code.co_name
    if function == "parse":
        return names.get("source")
    return getattr(names.get("self"), "source", None) if function == "__call__" else None


def _plain_helper(exception: BaseException) -> tuple[str, int] | None:
    """The line in a plain `def` that raised, when the parser had called it."""
    for frame, line in reversed(_frames(exception)):
        file = frame.f_code.co_filename
        if frame.f_code.co_name == "visit" and _is_parser(frame):
            break
        if not is_library(file) and linecache.getline(file, line):
            return file, line
    return None


def _reason(exception: BaseException, causes: list[BaseException]) -> str:
    """The one part of TVM's message that says something."""
    text = str(exception)
    if "schedule dispatch failed" in text:
        return _refused_primitive(text)
    if isinstance(exception, SyntaxError):
        text = exception.msg
    text = re.split(r"\n --> |\nError in pass|\nStack trace", text)[0].removeprefix("error: ")
    text = text.rpartition("Traceback: ")[2].strip()
    text = re.sub(r"^Check failed:.*?(?:is false| vs\. [^)]*\)) ?: ", "", text)
    text = re.sub(r" for target \{.*|; known families:.*", "", text).replace("BufferVar ", "")
    text = "\n".join(text.splitlines()[:4])
    if len(text) > _LONGEST_REASON:
        text = text[:_LONGEST_REASON] + "…"
    name = type(causes[-1]).__name__
    if type(exception).__name__ in ("DiagnosticError", "InternalError"):
        return text or f"TVM cannot parse this line ({name})."
    return f"{type(exception).__name__}: {text}".removesuffix(": ")


def _refused_primitive(table: str) -> str:
    """Of TVM's table of ways to lower a tile primitive, the rows that came closest."""
    name = re.search(r"op=(?:\w+\.)*(\w+)", table)
    opening = f"TVM cannot lower this `{name[1] if name else 'primitive'}`"
    if missing := re.search(r"no variant named '.*'", table):
        return f"{opening}: it has {missing[0]}."
    rows = re.findall(r"^\| (\S+) \(prio=-?\d+\) *\| (.*?) *\|$", table, re.MULTILINE)
    # A variant that got past its preconditions knows best; then those that failed the fewest.
    fewest = min((why.count("rejected: ") for _, why in rows), default=0)
    closest = [
        f"  {variant}: {re.sub(r'^(declined|exception) — |rejected: ', '', why)[:_LONGEST_REASON]}"
        for variant, why in rows
        if why.count("rejected: ") == fewest
    ]
    return "\n".join([f"{opening}.", *closest[:3]])


def _suspects(slip: advice.Slip, sources: Sources) -> Iterator[Location]:
    for file, (_, text) in sources.items():
        if is_library(file):
            continue
        if slip.line:
            numbered = enumerate(text, 1)
            lines = [n for n, line in numbered if re.search(slip.line, line.partition("#")[0])]
        else:
            lines = _variable_as_constant("".join(text), slip.constant) if slip.constant else []
        yield from (place_at(file, line, sources) for line in lines)


def _variable_as_constant(text: str, callee: str) -> list[int]:
    """The lines of a call that was given a variable of its kernel, and of that variable."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    for kernel in (n for n in nodes if isinstance(n, ast.FunctionDef) and n.decorator_list):
        inner = list(ast.walk(kernel))
        variables = {
            node.targets[0].id: node.lineno
            for node in inner
            if isinstance(node, ast.Assign)
            and isinstance(node.targets[0], ast.Name)
            and "meta_var" not in ast.unparse(node.value)
        }
        for call in (node for node in inner if isinstance(node, ast.Call) and node.args):
            if re.search(callee, ast.unparse(call.func)):
                for name in ast.walk(call.args[0]):
                    if isinstance(name, ast.Name) and name.id in variables:
                        return [call.lineno, variables[name.id]]
    return []


def _about_names(causes: list[BaseException], reason: str) -> str:
    for cause in causes:
        if isinstance(cause, AttributeError) and cause.name:
            return _nearest(cause.name, dir(cause.obj)).replace("__", "::")
    undefined = re.match(r"Undefined variable: (\w+)", reason)
    if not undefined:
        return ""
    frames = [frame for cause in causes for frame, _ in _frames(cause) if _is_parser(frame)]
    tables = (getattr(frame.f_locals.get("self"), "value_table", ()) for frame in frames)
    known = [name for table in tables for name in table]
    if any(f.f_code.co_name == "__call__" and _source_entered(f) for f in frames):
        scope = "A `@T.inline` function cannot see its caller's variables: pass them as arguments."
    else:
        scope = "A variable made inside an `if` or a loop ends with that block."
    order = f"If another cell defines `{undefined[1]}`, run that cell and then this one again."
    return " ".join(filter(None, [_nearest(undefined[1], known), scope, order]))


def _nearest(name: str, known: list[str]) -> str:
    close = get_close_matches(name, known, n=1, cutoff=0.75)
    return f"Did you mean `{close[0]}`?" if close else ""
