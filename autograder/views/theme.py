"""Colours and HTML building blocks that every picture shares.

Colours follow JupyterLab's theme where there is one, and the browser's elsewhere. The hues are
Okabe and Ito's, which stay distinct without red-green vision; pair each with a shape or a word.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup, escape

STYLE = """
.tirx {
  --ink: var(--jp-content-font-color1, CanvasText);
  --paper: var(--jp-layout-color0, Canvas);
  --muted: color-mix(in srgb, var(--ink) 68%, var(--paper));
  --rule: color-mix(in srgb, var(--ink) 24%, var(--paper));
  --panel: color-mix(in srgb, var(--ink) 6%, var(--paper));
  --blue: #2b8ccc; --sky: #7cc4ee; --orange: #e69f00; --vermilion: #d55e00;
  --green: #009e73; --purple: #cc79a7; --yellow: #f0e442; --grey: #949494;
  --good: var(--blue); --bad: var(--vermilion); --partial: var(--orange);
  --mono: var(--jp-code-font-family, ui-monospace, Menlo, Consolas, monospace);
  color: var(--ink);
  font: 13px/1.45 var(--jp-content-font-family, system-ui, sans-serif);
}
.tirx .muted { color: var(--muted); }
.tirx code, .tirx pre { font: 12px/1.45 var(--mono); color: inherit; background: none; }
.tirx.tirx pre { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; background: none; }
.tirx.tirx p { margin: 4px 0; }
.tirx.tirx table {
  margin: 6px 0; border-collapse: collapse; table-layout: auto; font: inherit; color: inherit;
}
.tirx.tirx :is(tr, thead), .tirx.tirx tbody tr:is(:nth-child(n), :hover) { background: none; }
.tirx.tirx :is(th, td) {
  padding: 2px 14px 2px 0; text-align: left; vertical-align: top; max-width: none;
  color: inherit; border: 0;
}
.tirx.tirx th { color: var(--muted); font-weight: 600; }
.tirx summary { display: list-item; cursor: pointer; margin-top: 6px; font-weight: 600; }
.tirx .meter { display: inline-block; width: 120px; height: 9px; background: var(--rule); }
.tirx .meter > span { display: block; height: 100%; background: var(--blue); }
"""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An HTML or SVG element. Text is escaped, `Markup` is kept, and lists are flattened.

    Write `class_="a"` and `stroke_width=2`. None and False drop an attribute or a child.
    """
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else escape(value)}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    closing = "" if name in ("input", "br") else f"{join(children)}</{name}>"
    return Markup(f"<{name}{written}>{closing}")


def join(children: Iterable[object]) -> Markup:
    return Markup().join(
        join(child) if isinstance(child, Iterable) and not isinstance(child, str) else escape(child)
        for child in children
        if child is not None and child is not False
    )


def themed(*children: object, style: str = "") -> Markup:
    """Stand-alone HTML in the course's colours. `style` is further CSS of ours."""
    # The second and third classes stop MathJax from reading dollar signs in a student's text.
    classes = "tirx tex2jax_ignore mathjax_ignore"
    return tag("div", tag("style", Markup(STYLE + style)), children, class_=classes)


def table(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    head = tag("tr", (tag("th", heading) for heading in headings)) if headings else None
    return tag("table", head, (tag("tr", (tag("td", cell) for cell in row)) for row in rows))


def meter(share: float) -> Markup:
    filled = tag("span", style=f"width:{min(max(share, 0), 1):.1%}")
    return tag("span", filled, class_="meter")


@dataclass(frozen=True)
class Picture:
    """HTML for a notebook to show, with the words that a terminal shows in its place."""

    html: Markup
    text: str

    def _repr_html_(self) -> str:
        return str(self.html)

    def __repr__(self) -> str:
        return self.text


def notice(text: str) -> Picture:
    """What a picture gives while it has nothing to draw."""
    return Picture(themed(tag("p", text, class_="muted")), text)
