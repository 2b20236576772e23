"""A Sphinx extension that writes maths as MathML, which browsers draw without a download."""

from typing import Any


def setup(app: Any) -> dict[str, bool]:
    app.add_html_math_renderer("mathml", (_visit, None), (_visit, None))
    return {"parallel_read_safe": True}


def _visit(translator: Any, node: Any) -> None:
    from latex2mathml.converter import convert
    from sphinx.writers.html5 import nodes

    is_block = isinstance(node, nodes.math_block)
    translator.body.append(convert(node.astext(), display="block" if is_block else "inline"))
    raise nodes.SkipNode
