"""Run a lesson's cells, outside Jupyter, to get the answers that its tests would check."""

import ast
import contextlib
import functools
import hashlib
import io
import linecache
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from autograder.core.blanks import NotStarted
from autograder.lessons.cells import Cell, LessonError
from autograder.lessons.masters import Lesson, checked_names, parse, starter_of
from autograder.lessons.needs import as_python, with_needed_exploration
from autograder.lessons.notebooks import read_notebook

Namespace = dict[str, Any]
_INTERACTIVE = {"check", "hint", "solution", "reset", "review", "measure"}


def load_answers(
    path: Path | str, starter: bool = False, edits: Iterable[tuple[str, str]] = ()
) -> dict[str, Any]:
    """Exercise id -> answer, from a master or a student's notebook. The code runs in this process.

    Each of `edits` replaces text that occurs exactly once in a master. An answer whose cell
    failed is a function that raises that failure.
    """
    path, edits = Path(path).resolve(), list(edits)
    if path.suffix == ".ipynb":
        if starter or edits:
            raise ValueError("Starters and edits apply to masters, not to notebooks.")
        notebook = read_notebook(path)
        return run_notebook(with_needed_exploration(notebook.cells), notebook.exercises)
    original = text = Lesson(path).text
    for old, new in edits:
        if (count := text.count(old)) != 1:
            raise LessonError(f"{path.name} holds {old!r} {count} times, and an edit needs one.")
        text = text.replace(old, new)
    text = starter_of(text) if starter else text
    file = str(path)
    if text != original:
        file += f" (version {hashlib.sha256(text.encode()).hexdigest()[:6]})"
    _remember(file, text)
    cells = parse(text, file)[1]
    return _run(cells, checked_names(cells), _run_master_cell)


def run_notebook(cells: Iterable[Cell], exercises: Mapping[str, str]) -> dict[str, Any]:
    """The answers in a student's cells. Each cell is run before the next is drawn from `cells`."""
    return _run(cells, exercises, _run_student_cell)


def _run(
    cells: Iterable[Cell],
    exercises: Mapping[str, str],
    run_cell: Callable[[Cell, Namespace], BaseException | None],
) -> dict[str, Any]:
    namespace: Namespace = {"__name__": "__main__", "display": lambda *_, **__: None}
    namespace["get_ipython"] = lambda: _Shell(namespace)
    # An answer is checked as things stood at its test or its last definition, whichever is later.
    seen: dict[str, Namespace] = {}
    failures: dict[str, BaseException | None] = {}
    with contextlib.redirect_stdout(_Discarded()):
        for cell in cells:
            if cell.kind != "code" or cell.role == "explore":
                continue
            if cell.role == "test":
                seen[cell.subject] = dict(namespace)
                continue
            failure = run_cell(cell, namespace)
            if cell.role == "answer":
                failures[cell.subject] = failure
                seen.pop(cell.subject, None)
    return {
        exercise: _answer(name, seen.get(exercise, namespace), namespace, failures.get(exercise))
        for exercise, name in exercises.items()
    }


class _Shell:
    """What IPython's lines call. Only `%time` runs anything."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace

    def run_line_magic(self, name: str, line: str) -> Any:
        if name == "time":
            try:
                code = compile(line, "%time", "eval")
            except SyntaxError:
                code = compile(line, "%time", "exec")
            return eval(code, self._namespace, sys._getframe(1).f_locals)
        return None

    def __getattr__(self, name: str) -> Callable[..., list[str]]:
        return lambda *_, **__: []


class _Discarded(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


def _answer(name: str, then: Namespace, now: Namespace, failure: BaseException | None) -> Any:
    if isinstance(failure, NotStarted | SyntaxError) or name not in then | now:
        return _raising(failure or NameError(f"No cell defines `{name}`."))
    answer: Any = then.get(name, now.get(name))
    rebound = {key: value for key, value in then.items() if now.get(key) is not value}
    if not rebound or not hasattr(answer, "__code__"):
        return answer

    @functools.wraps(answer)
    def as_it_was(*args: Any, **kwargs: Any) -> Any:
        later = dict(now)
        now.update(rebound)
        try:
            return answer(*args, **kwargs)
        finally:
            now.update(later)

    return as_it_was


def _raising(failure: BaseException) -> Callable[..., NoReturn]:
    def failed(*args: Any, **kwargs: Any) -> NoReturn:
        raise failure

    return failed


def _remember(file: str, text: str) -> None:
    # TVM's parser reads a kernel's source text. With no modification time, the entry stays.
    linecache.cache[file] = (len(text), None, (text + "\n").splitlines(keepends=True), file)


def _run_master_cell(cell: Cell, namespace: Namespace) -> BaseException | None:
    try:
        exec(compile("\n" * (cell.line - 1) + cell.source, cell.file, "exec"), namespace)
    except Exception as failure:
        if cell.role != "answer":
            raise
        return failure
    return None


def _run_student_cell(cell: Cell, namespace: Namespace) -> BaseException | None:
    """Statement by statement: one that needs the student's screen or files costs only itself."""
    try:
        statements = _statements(cell)
    except (SyntaxError, ValueError, RecursionError) as failure:
        return failure
    first: BaseException | None = None
    for statement in _without_interaction(statements, namespace):
        try:
            exec(compile(ast.Module([statement], []), cell.file, "exec"), namespace)
        except (Exception, SystemExit) as failure:
            first = first or failure
    return first


def _statements(cell: Cell) -> list[ast.stmt]:
    plain = as_python(cell.source)
    _remember(cell.file, plain)
    return ast.parse(plain, cell.file).body


def _without_interaction(statements: Sequence[ast.stmt], names: Namespace) -> Iterator[ast.stmt]:
    for statement in statements:
        calls = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
        if isinstance(statement, ast.FunctionDef | ast.ClassDef) or not any(
            _is_interactive(call, names) for call in calls
        ):
            yield statement


def _is_interactive(function: ast.expr, names: Namespace) -> bool:
    if isinstance(function, ast.Attribute):
        return function.attr in _INTERACTIVE and ast.unparse(function.value) == "autograder"
    if not isinstance(function, ast.Name) or function.id not in _INTERACTIVE:
        return False
    return getattr(names.get(function.id), "__module__", "").startswith("autograder")
