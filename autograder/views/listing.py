"""What a kernel compiles to."""

from functools import lru_cache
from typing import Any

from jupyterlab_pygments import JupyterStyle
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from autograder.compiler.disassembly import lowered_tirx, sass
from autograder.core.isolation import isolated
from autograder.views.theme import Picture, tag, themed

_LANGUAGES = {"Lowered TIRx": "python", "CUDA": "cuda", "PTX": "ptx", "SASS": "text"}
_FORMATTER = HtmlFormatter(nowrap=True, style=JupyterStyle)
STYLE = (
    "\n".join(_FORMATTER.get_token_style_defs(".tirx .listing"))
    + """
.tirx.tirx pre.listing {
  max-height: 420px; overflow: auto; white-space: pre; padding: 8px; background: var(--panel);
}
"""
)


@lru_cache(16)
def highlighted(code: str, language: str) -> Markup:
    return Markup(highlight(code, get_lexer_by_name(language, stripnl=False), _FORMATTER))


def generated_code(kernel: Any, arch: str = "sm_100a") -> Picture:
    """A kernel's lowered TIRx, CUDA, PTX and SASS, with its resources. The last two need NVRTC."""
    from autograder.compiler.assembly import assemble, can_assemble, generate

    if can_assemble():
        built = isolated(lambda: assemble(kernel, arch), "Assembling the kernel")
        listings = {"CUDA": built.cuda, "PTX": built.ptx, "SASS": sass(built.cubin) or ""}
        summary = (
            f"Assembled for {arch}: {built.registers} registers a thread, {built.spill_bytes:,} "
            f"bytes spilled, {built.shared_bytes:,} bytes of shared memory."
        )
    else:
        listings = {"CUDA": isolated(lambda: generate(kernel, arch)[0], "Compiling the kernel")}
        summary = "Assembly was skipped, as this machine has no NVRTC, so there is no PTX."
    lowered = isolated(lambda: lowered_tirx(kernel, arch), "Lowering the kernel")
    listings = {"Lowered TIRx": lowered} | {name: text for name, text in listings.items() if text}
    sections = [
        tag(
            "details",
            tag("summary", name),
            tag("pre", highlighted(text, _LANGUAGES[name]), class_="listing"),
        )
        for name, text in listings.items()
    ]
    html = themed(tag("p", summary), sections, style=STYLE)
    return Picture(html, "\n\n".join([summary, *listings.values()]))
