"""The base of every interactive picture. Its output needs no kernel, so a saved one still works.

A widget is shown as plain HTML that holds its data, its script and a saved view. Wherever scripts
run, in a trusted notebook or on a web page, the script draws over the saved view. Jupyter's own
widget output is not used, since without its kernel that is only an error message.
"""

from typing import Any
from uuid import uuid4

import anywidget
import traitlets
from markupsafe import Markup

from autograder.views.embedding import embedded, files_beside
from autograder.views.theme import STYLE, tag


class Widget(anywidget.AnyWidget):
    """Subclass it as `class Map(Widget, beside=__file__)`, with `map.js` and `map.css` beside it.

    The script defines `function render({ model, el, kernel })`, and `model.get(name)` gives each
    synced trait as it was when shown. `widget.js` has the rest of what the script may use.
    """

    _script = _style = ""
    # By which an output finds its kernel. Empty unless the subclass overrides `answer`.
    _address = traitlets.Unicode().tag(sync=True)

    def __init_subclass__(cls, beside: str | None = None) -> None:
        if beside:
            cls._script, cls._style = files_beside(beside)
            # Only inside an ipywidgets box does anywidget draw it.
            cls._esm = cls._script + "\nexport default { initialize: offerKernel, render: inBox };"
            cls._css = STYLE + cls._style
        super().__init_subclass__()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        answers = type(self).answer is not Widget.answer
        super().__init__(*args, _address=uuid4().hex if answers else "", **kwargs)
        self.on_msg(self._reply)

    def saved_view(self) -> Markup:
        """What shows where scripts do not run. An untrusted notebook also drops SVG and styles."""
        advice = tag("p", "Run this cell to explore the picture.", class_="muted")
        return tag("pre", repr(self)) + advice

    def answer(self, request: Any) -> Any:
        """Override this to serve `kernel.ask(request)`. Both are JSON, and neither is saved."""
        raise NotImplementedError

    def announce(self) -> None:
        """Tell the page that there is something new to ask for."""
        self.send({})

    def html(self) -> Markup:
        """The whole widget, for a notebook's output or any web page."""
        names = set(self.keys) - set(anywidget.AnyWidget.class_trait_names())
        state = {name: getattr(self, name) for name in sorted(names) if not name.startswith("_")}
        return embedded(self._script, self._style, state, self.saved_view(), self._address)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict, dict]:
        return {"text/html": str(self.html()), "text/plain": repr(self)}, {}

    def _reply(self, _: object, message: dict[str, Any], __: object) -> None:
        reply = {"ticket": message["ticket"]}
        try:
            if "request" in message:  # without one, the page only asks whether we are here
                reply["answer"] = self.answer(message["request"])
        except Exception as error:  # it would otherwise go only to JupyterLab's log
            reply["error"] = str(error) or type(error).__name__
        self.send(reply)
