"""Small edits to the solution regions of a master, each of which should cost an answer points."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from autograder.lessons import Lesson

SAME, SURVIVED = "same program", "full marks"  # verdicts on one that did not
_OPERATORS: dict[type, type] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv,
    ast.LShift: ast.RShift,
    ast.RShift: ast.LShift,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.BitXor: ast.BitOr,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.And: ast.Or,
    ast.Or: ast.And,
}
_PAIRS = [("max", "min"), ("maximum", "minimum"), ("add", "sub"), ("any", "all")]
_PAIRS += [("any_sync", "all_sync"), ("ceil", "floor"), ("exp2", "exp")]
_FUNCTIONS = dict(_PAIRS) | {b: a for a, b in _PAIRS} | {"sum": "max", "mul": "add"}
_COMMUTATIVE = (ast.Add, ast.Mult, ast.BitAnd, ast.BitOr, ast.BitXor)
_SYMMETRIC_FUNCTIONS = ("maximum", "minimum", "max", "min")
_REGION = re.compile(r"### BEGIN SOLUTION\n.*?### END SOLUTION", re.DOTALL)

Edit = tuple[str, ast.stmt | ast.expr, str]  # the kind, a node, and the text that replaces it


@dataclass(frozen=True)
class Mutant:
    """`name` holds no line number, so it lasts while its own statement is unchanged."""

    kind: str
    name: str
    line: int
    edit: tuple[str, str]  # the answer cell, before and after


def mutants_of(lesson: Lesson, exercise_id: str) -> list[Mutant]:
    cell = lesson.cell("answer", exercise_id)
    assert cell
    tree, lines = ast.parse(cell.source), cell.source.split("\n")
    solution = {
        1 + cell.source.count("\n", 0, region.start()) + offset
        for region in _REGION.finditer(cell.source)
        for offset in range(region[0].count("\n"))
    }
    statements = [n for n in ast.walk(tree) if isinstance(n, ast.stmt) and n.lineno in solution]
    mutants, names, texts = [], Counter[str](), {ast.dump(tree)}
    for statement in sorted(statements, key=lambda node: node.lineno):
        for kind, node, replacement in _edits(statement):
            source = _replaced(lines, node, replacement)
            edited = ast.parse(source)
            if (dump := ast.dump(edited)) in texts:
                continue
            texts.add(dump)
            twins = (n for n in ast.walk(edited) if isinstance(n, ast.stmt))
            twin = next(n for n in twins if n.lineno == statement.lineno)
            name = f"drop {_heading(statement)}" if kind == "drop" else _heading(twin)
            names[name] += 1
            name += f" #{names[name]}" * (names[name] > 1)
            line = cell.line + node.lineno - 1
            mutants.append(Mutant(kind, name, line, (cell.source, source)))
    return mutants


def _heading(statement: ast.stmt) -> str:
    return ast.unparse(statement).partition("\n")[0]


def _replaced(lines: list[str], node: ast.stmt | ast.expr, replacement: str) -> str:
    assert node.end_lineno
    before = lines[node.lineno - 1].encode()[: node.col_offset].decode()
    after = lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode()
    replacement = f"({replacement})" if isinstance(node, ast.BinOp | ast.BoolOp) else replacement
    edited = before + replacement + after
    return "\n".join([*lines[: node.lineno - 1], edited, *lines[node.end_lineno :]])


def _edits(statement: ast.stmt) -> Iterator[Edit]:
    if _can_drop(statement):
        yield "drop", statement, "pass"
    if isinstance(statement, ast.If):
        yield "guard", statement.test, "True"
    if isinstance(statement, ast.AugAssign) and type(statement.op) in _OPERATORS:
        other = ast.AugAssign(statement.target, _OPERATORS[type(statement.op)](), statement.value)
        yield "operator", statement, ast.unparse(other)
    for field, value in ast.iter_fields(statement):
        if field in ("decorator_list", "annotation"):
            continue
        for root in value if isinstance(value, list) else [value]:
            for node in ast.walk(root) if isinstance(root, ast.expr) else ():
                if isinstance(node, ast.expr):
                    yield from ((kind, node, text) for kind, text in _variations(node))


def _can_drop(statement: ast.stmt) -> bool:
    """Not a name's only definition, whose loss is a NameError and tests nothing."""
    if isinstance(statement, ast.Expr):
        return not isinstance(statement.value, ast.Constant)
    if isinstance(statement, ast.Assign):
        target = statement.targets[0]
        if not isinstance(target, ast.Name):
            return not isinstance(target, ast.Tuple)
        reads = (n.id for n in ast.walk(statement.value) if isinstance(n, ast.Name))
        return target.id in reads
    return isinstance(statement, ast.AugAssign)


def _variations(node: ast.expr) -> Iterator[tuple[str, str]]:
    def changed(**fields: object) -> str:
        return ast.unparse(type(node)(**dict(ast.iter_fields(node)) | fields))  # type: ignore[arg-type]

    match node:
        case ast.Constant(bool() as value):
            yield "constant", str(not value)
        case ast.Constant(int() as value):
            yield from (("constant", str(value + step)) for step in (1, -1) if value + step >= 0)
        case ast.Constant(float() as value):
            yield "constant", str(2 * value or 1.0)
        case ast.Attribute(attr="phase"):
            yield "phase", f"({ast.unparse(node)} ^ 1)"
        case ast.UnaryOp(ast.USub() | ast.Not(), operand):
            yield "operator", f"({ast.unparse(operand)})"
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            yield "operator", changed(op=_OPERATORS[type(op)]())
            if not isinstance(op, _COMMUTATIVE):
                yield "operands", changed(left=right, right=left)
        case ast.BoolOp(op):
            yield "operator", changed(op=_OPERATORS[type(op)]())
        case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            yield "operator", changed(ops=[_OPERATORS[type(op)]()])
            if not isinstance(op, ast.Eq | ast.NotEq):
                yield "operands", changed(left=right, comparators=[left])
        case ast.Subscript(value, ast.Tuple([*before, a, b]), ctx):
            swapped = ast.Tuple([*before, b, a], ctx)
            yield "operands", changed(slice=swapped)
        case ast.Call(function, arguments):
            name = getattr(function, "attr", getattr(function, "id", ""))
            if name in _FUNCTIONS:
                other = ast.unparse(function).removesuffix(name) + _FUNCTIONS[name]
                yield "function", changed(func=ast.Name(other))
            if len(arguments) > 1 and name not in _SYMMETRIC_FUNCTIONS:
                yield "operands", changed(args=[*arguments[:-2], arguments[-1], arguments[-2]])
            if name == "wait" and arguments and isinstance(arguments[-1], ast.BinOp):
                flipped = ast.BinOp(arguments[-1], ast.BitXor(), ast.Constant(1))
                yield "phase", changed(args=[*arguments[:-1], flipped])
