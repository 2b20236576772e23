"""Rewrites source text from TVM 0.26's spellings to 0.27's, and leaves the rest as it is."""

import ast
import contextlib
import re
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from asttokens import ASTText

from autograder.compiler import spellings
from autograder.compiler.spellings import ByHand, Site

_OLD_CALL = re.compile(r"([\w.]+)\.ptx\.([\w.]+)")
_IPYTHON_LINE = re.compile(r"(?m)^([ \t]*)((?:\w+ *= *)?[%!][^\r\n]*|[\w.]+\?+)")
# A statement that is put ahead of these would run too seldom, or too often.
_DEFERRED = (ast.While, ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp)


@dataclass(frozen=True)
class Respelt:
    text: str
    left: list[tuple[int, str]]  # each line that still needs a person, and why


def respell(source: str) -> Respelt:
    """Raises `SyntaxError` for text that is neither Python nor an IPython cell."""
    rewriter = _Rewriter(source)
    return Respelt(rewriter.text_of(rewriter.tree), sorted(set(rewriter.left)))


def advice_for(line: str) -> str | None:
    """The working form for a line that calls an instruction by its 0.26 name."""
    for call in re.finditer(_OLD_CALL.pattern + r"\((\s*\))?", line):
        name, bare = call[2], bool(call[3])
        opening = f"`T.ptx.{name}` is the spelling of TVM 0.26."
        if name in spellings.NAMED_BARRIERS or (bare and name in spellings.SAME_IF_BARE):
            continue
        if name in spellings.RULES:
            working = "\n  ".join(spellings.working_form(name))
            return (
                f"{opening} In 0.27, write\n  {working}\n"
                "`tirx-course respell FILE` rewrites a whole script or notebook."
            )
        if re.fullmatch(spellings.REARRANGED, name):
            return f"{opening} {spellings.OWN_NAME}"
    return None


def _parsed(source: str) -> ast.Module:
    with contextlib.suppress(SyntaxError):
        return ast.parse(source)
    # Each of IPython's lines becomes a statement that is no longer, so that positions hold.
    return ast.parse(_IPYTHON_LINE.sub(lambda line: line[1] + "0".ljust(len(line[2])), source))


class _Rewriter:
    def __init__(self, source: str) -> None:
        self.source, self.tree = source, _parsed(source)
        self.left: list[tuple[int, str]] = []
        self._positions = ASTText(source, self.tree)
        self._parents = {c: p for p in ast.walk(self.tree) for c in ast.iter_child_nodes(p)}
        self._names = set(re.findall(r"\w+", source))
        self._before: dict[ast.AST, list[str]] = {}
        self._newline = "\r\n" if "\r\n" in source else "\n"

    def text_of(self, node: ast.AST) -> str:
        try:
            text = self._rewritten(node)
        except ByHand as reason:
            self.left.append((getattr(node, "lineno", 0), str(reason)))
            text = None
        text = self._with_children(node) if text is None else text
        if node not in self._before:
            return text
        return f"{self._newline}{self._margin(node)}".join([*self._before.pop(node), text])

    def _span(self, node: ast.AST) -> tuple[int, int]:
        if node is self.tree:
            return 0, len(self.source)
        return self._positions.get_text_range(node, padded=False)

    def _with_children(self, node: ast.AST) -> str:
        (position, end), pieces = self._span(node), []
        for child in sorted(_placed_children(node), key=self._span):
            start, stop = self._span(child)
            pieces += [self.source[position:start], self.text_of(child)]
            position = stop
        return "".join([*pieces, self.source[position:end]])

    def _rewritten(self, node: ast.AST) -> str | None:
        parent = self._parents.get(node)
        if isinstance(parent, ast.keyword):
            if parent.arg == "allocated_addr" and _reads_memory(node):
                return self._bound(node, self._parents[parent])
            if parent.arg == "dispatch" and getattr(node, "value", None) == "tma":
                return '"tma_auto"'
        called = isinstance(node, ast.Call)
        named = node.func if isinstance(node, ast.Call) else node
        if not isinstance(named, ast.Attribute) or not (old := _old_name(named)):
            return None
        tirx, name = old
        if name not in spellings.RULES:
            if called and re.fullmatch(spellings.REARRANGED, name):
                raise ByHand(f"`T.ptx.{name}` changed its operands. {spellings.OWN_NAME}")
            return None
        if isinstance(node, ast.Call):
            same = name in spellings.SAME_IF_BARE and not (node.args or node.keywords)
            same |= name in spellings.NAMED_BARRIERS and _has_unsigned_operands(node, tirx)
            return None if same else self._call(node, Site(tirx, self._fresh), name)
        if isinstance(parent, ast.Attribute) or getattr(parent, "func", None) is node:
            return None
        if name in (*spellings.NAMED_BARRIERS, *spellings.SAME_IF_BARE):
            return None
        raise ByHand(f"`T.ptx.{name}` is named here, and called elsewhere. Call it directly.")

    def _call(self, call: ast.Call, at: Site, name: str) -> str:
        unpacks = any(isinstance(argument, ast.Starred) for argument in call.args[:1])
        if unpacks or not all(keyword.arg for keyword in call.keywords):
            raise ByHand(f"Write out the arguments of `T.ptx.{name}`, without `*` or `**`.")
        arguments = map(self.text_of, call.args)
        keywords = {str(keyword.arg): self.text_of(keyword.value) for keyword in call.keywords}
        try:
            text = spellings.RULES[name](at, *arguments, **keywords)
        except TypeError:
            raise ByHand(f"These are not the arguments of 0.26's `T.ptx.{name}`.") from None
        if at.before:
            self._require_room_before(call)
        self._put_before(call, [*self._comments_in(call), *at.before])
        return text

    def _bound(self, address: ast.AST, declaration: ast.AST) -> str:
        tirx = [*re.findall(r"(\w+)\.decl_buffer\b", ast.unparse(declaration)), "T"][0]
        try:
            self._require_room_before(address)
        except ByHand:
            return f"{tirx}.Bind({self._with_children(address)})"
        name = self._fresh("tmem_base")
        self._put_before(address, [f"{name}: {tirx}.let = {self._with_children(address)}"])
        return name

    def _comments_in(self, call: ast.Call) -> list[str]:
        """Those between its arguments, which the new call has no place for."""
        (start, end), kept = self._span(call), [*call.args, *(k.value for k in call.keywords)]
        edges = [start, *(edge for span in sorted(map(self._span, kept)) for edge in span), end]
        between = (self.source[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        return [comment for text in between for comment in re.findall(tokenize.Comment, text)]

    def _ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            yield (node := self._parents[node])

    def _statement(self, node: ast.AST) -> ast.AST:
        return next(each for each in self._ancestors(node) if isinstance(each, ast.stmt))

    def _margin(self, statement: ast.AST) -> str:
        start = self._span(statement)[0]
        return self.source[self.source.rfind("\n", 0, start) + 1 : start]

    def _require_room_before(self, node: ast.AST) -> None:
        statement, around = self._statement(node), list(self._ancestors(node))
        function = next((each for each in around if isinstance(each, ast.FunctionDef)), None)
        deferred = any(
            isinstance(each, _DEFERRED) for each in around[: around.index(statement) + 1]
        )
        chained = self.source.startswith("elif", self._span(statement)[0])
        if deferred or chained or self._margin(statement).strip():
            raise ByHand("0.27 needs a statement ahead of this. Give it a line of its own.")
        if function and not function.decorator_list:
            raise ByHand("0.27 needs a statement ahead of this. Mark its function `@T.inline`.")

    def _put_before(self, node: ast.AST, lines: list[str]) -> None:
        statement = self._statement(node)
        if lines and self._margin(statement).strip():
            raise ByHand("Give this call a line of its own, so that its comments are kept.")
        self._before.setdefault(statement, []).extend(lines)

    def _fresh(self, stem: str) -> str:
        names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        name = next(name for name in names if name not in self._names)
        self._names.add(name)
        return name


def _placed_children(node: ast.AST) -> Iterator[ast.AST]:
    """The nearest statements and expressions below. Parts of f-strings have no sure position."""
    for child in () if isinstance(node, ast.JoinedStr) else ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.expr):
            yield child
        else:
            yield from _placed_children(child)


def _old_name(attribute: ast.Attribute) -> tuple[str, str] | None:
    match = _OLD_CALL.fullmatch(ast.unparse(attribute))
    return (match[1], match[2]) if match else None


def _has_unsigned_operands(call: ast.Call, tirx: str) -> bool:
    texts = [ast.unparse(argument) for argument in call.args]
    return bool(texts) and all(t.isdecimal() or t.startswith(f"{tirx}.uint32(") for t in texts)


def _reads_memory(node: ast.AST) -> bool:
    bound = isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "Bind"
    return not bound and any(isinstance(inner, ast.Subscript) for inner in ast.walk(node))
