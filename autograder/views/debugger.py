"""The debugger in a notebook: controls, the source, and a panel of what can be read there."""

from collections.abc import Callable
from functools import partial
from typing import Any

import traitlets
from ftfy.fixes import fix_surrogates
from markupsafe import Markup

from autograder.core.findings import Location
from autograder.debugger import Debugger, DebuggerError
from autograder.debugger.trails import Trail
from autograder.views import debugger_panels as panels
from autograder.views import listing, runs
from autograder.views.debugger_panels import button, choice
from autograder.views.theme import tag, themed
from autograder.views.widget import Widget

_LINES_AROUND = 80
MOST_LIVE = 3  # Jupyter never lets go of a widget, and each holds a whole run
_live: "list[DebuggerWidget]" = []
_TABS = ("Findings", "Warps", "Barriers", "Variables", "Tensors", "Trail", "Printed")


def show(debugger: Debugger) -> Any:
    """Each debugger has one widget, which follows it when Python moves it."""
    if not debugger.view:
        debugger.view = DebuggerWidget(debugger)
        _live.append(debugger.view)
        if len(_live) > MOST_LIVE:
            _live.pop(0).retire()
    return debugger.view._repr_mimebundle_()


class DebuggerWidget(Widget, beside=__file__):
    drawing = traitlets.Unicode().tag(sync=True)  # as it was when last shown

    def __init__(self, debugger: Debugger) -> None:
        super().__init__()
        self._debugger, self._into, self._file, self._message = debugger, False, "", ""
        self._tab = "Findings" if debugger.findings else "Variables"
        self._tensor, self._index = "", ""
        self._trail: Trail | None = None
        self._newest: int | None = None  # the write that the next drawing scrolls to
        self._drawn = False  # whether the page shows the debugger where it now is
        self._retired = False
        if any(finding.kind == "wrong-result" for finding in debugger.findings):
            self._trail = debugger.follow()

    def __repr__(self) -> str:
        return "A debugger." if self._retired else repr(self._debugger)

    def html(self) -> Markup:
        self.drawing = self.act("draw")
        return super().html()

    def answer(self, request: dict[str, Any]) -> str:
        if self._retired:
            raise DebuggerError(f"Only the last {MOST_LIVE} debuggers answer. Run this cell again.")
        return self.act(request["action"], request.get("value"))

    def retire(self) -> None:
        """Let go of the run."""
        self._debugger.view = self._trail = None
        self._retired = True
        del self._debugger

    def act(self, action: str, value: Any = None) -> str:
        """Do what a control asks, and give the new drawing."""
        self._message, self._drawn = "", False
        try:
            self._actions()[action](value)
        except (DebuggerError, ValueError) as error:
            self._message = str(error)
        return self._draw()

    def moved(self) -> None:
        self._file = ""
        if self._drawn:
            self._drawn = False
            self.announce()

    def _actions(self) -> dict[str, Callable[[Any], object]]:
        d = self._debugger
        ctas, steps = d.recording.ctas, d.recording.steps
        return {
            "draw": lambda _: None,
            "start": lambda _: d.to_start(),
            "back": lambda _: d.back(into=self._into),
            "step": lambda _: d.step(into=self._into),
            "end": lambda _: d.to_end(),
            "finding": self._to_finding,
            "nan": lambda _: self._show_trail(d.first_nan()),
            "time": lambda n: d.go_to(steps[int(n)]) if int(n) < len(steps) else d.to_end(),
            "cta": lambda n: d.select(ctas[int(n)].number, launch=ctas[int(n)].launch),
            "warp": lambda n: d.select(d.chosen.cta.number, int(n), d.chosen.cta.launch),
            "peer": lambda place: d.select(*map(int, place.split())),
            "line": lambda n: self._stop_at(d.lines.ran[int(n)]),
            "iteration": self._to_iteration,
            "write": lambda n: d.go_to(self._writes()[int(n)]),
            "input": self._follow_input,
            "element": lambda place: self._follow(*place.split()),
            "tensor": self._open_tensor,
            **{
                name: partial(setattr, self, f"_{name}")
                for name in ("into", "file", "tab", "index")
            },
        }

    def _writes(self) -> Any:
        return self._trail or []

    def _to_finding(self, number: Any) -> None:
        self._debugger.to_finding(int(number or 0))

    def _stop_at(self, location: Location) -> None:
        """The chosen warp's next visit to the line, or else the first visit by any warp."""
        d = self._debugger
        later = [step for step in d.lines.visits(location, d.chosen) if step.time > d.time]
        d.go_to(later[0]) if later else d.stop_at(location)

    def _to_iteration(self, number: str) -> None:
        d = self._debugger
        if location := self._line_in_hand():
            cta = d.chosen.cta
            where = {"cta": cta.number, "warp": d.chosen.index, "launch": cta.launch}
            d.stop_at(location, iteration=int(number or 0), **where)  # type: ignore[arg-type]

    def _line_in_hand(self) -> Location | None:
        step = self._debugger.chosen.step_at(self._debugger.time)
        if not step or not step.line.stack:
            return None
        return step.line.stack[-1] if self._into else step.line.own

    def _show_trail(self, trail: Trail) -> None:
        self._trail, self._tab, self._newest = trail, "Trail", 0

    def _follow(self, name: str, lane: str, *index: str) -> None:
        self._show_trail(self._debugger.follow(name, *map(int, index), lane=int(lane)))

    def _follow_input(self, place: str) -> None:
        write, position = map(int, place.split())
        kept, chosen = self._writes()[: write + 1], self._writes()[write].inputs[position]
        onward = self._debugger.tracer.trail(chosen.spot)
        self._show_trail(Trail([*kept, *onward], onward.summary, onward.trace, onward.origin))
        self._newest = len(kept)

    def _open_tensor(self, name: str) -> None:
        self._tensor, self._index, self._tab = name, "", "Tensors"

    def _draw(self) -> str:
        d = self._debugger
        found = f" {len(d.findings)} finding{'s' * (len(d.findings) != 1)}."
        body = tag(
            "div",
            tag("p", tag("strong", "Debugger "), tag("span", d.title, found, class_="muted")),
            self._controls(),
            self._status(),
            self._source(),
            tag("div", map(self._tab_button, _TABS), class_="tabs", role="tablist"),
            tag("div", self._panel(), class_="panel", role="tabpanel", data_keeps_scroll=self._tab),
            class_="debugger",
        )
        self._newest, self._drawn = None, True
        return fix_surrogates(tag("style", Markup(runs.STYLE + listing.STYLE)) + body)

    def _controls(self) -> Markup:
        d = self._debugger
        recording, several = d.recording, d.recording.ctas[-1].launch > 0
        moves = [
            button("Start", "start"),
            button("Back", "back"),
            button("Step", "step"),
            button("End", "end"),
            button("To the finding", "finding", disabled=not d.findings),
            button("First NaN", "nan"),
            tag(
                "label",
                tag("input", type="checkbox", data_action="into", checked=self._into),
                "into the kit",
            ),
        ]
        ctas = [f"{cta.number}" + f" of launch {cta.launch}" * several for cta in recording.ctas]
        location = self._line_in_hand()
        visits = d.lines.visits(location, d.chosen) if location else []
        iteration = max(sum(step.time <= d.time for step in visits) - 1, 0)
        count = tag(
            "input",
            type="number",
            data_action="iteration",
            value=iteration,
            min=0,
            max=len(visits) - 1,
            disabled=not visits,
        )
        places = [
            tag(
                "label",
                "CTA ",
                choice("cta", dict(enumerate(ctas)), recording.ctas.index(d.chosen.cta)),
            ),
            tag(
                "label",
                "warp ",
                choice("warp", {w.index: w.index for w in d.chosen.cta.warps}, d.chosen.index),
            ),
            tag("label", "iteration ", count),
            tag("span", f"of 0-{len(visits) - 1}" if visits else "", class_="muted"),
            tag(
                "input",
                type="range",
                data_action="time",
                max=len(recording.steps),
                value=recording.steps_before(d.time),
                aria_label="Position in the run",
            ),
        ]
        return tag("div", moves, class_="controls") + tag("div", places, class_="controls")

    def _status(self) -> Markup:
        if self._message:
            return tag("p", runs.prose(self._message), role="status", class_="refused")
        stop, location = self._debugger.where(), self._line_in_hand()
        state = stop.warp
        verb = {"ready": "is about to run", "waiting": "waits at"}.get(
            state.state, f"is {state.state}"
        )
        words = (
            f"CTA {state.cta} warp {state.warp} {verb} {location.where if location else ''}".strip()
        )
        details = ", ".join(filter(None, [state.waits_for, stop.particulars]))
        return tag("p", runs.prose(words + f": {details}" * bool(details)), role="status")

    def _source(self) -> Markup:
        d = self._debugger
        step, here = d.chosen.step_at(d.time), self._line_in_hand()
        stack = step.line.stack if step else ()
        ran = {(each.file, each.line): number for number, each in enumerate(d.lines.ran)}
        files = {each.file: each.where.rpartition(",")[0] for each in d.lines.ran}
        anchor = here or next(
            (s.line.own for s in reversed(d.chosen.steps) if s.line.own), d.lines.ran[0]
        )
        file = self._file or anchor.file
        marked = {each.line: "caller" for each in stack if each.file == file}
        marked |= {here.line: "current"} if here and here.file == file else {}
        own = [line for name, line in ran if name == file]
        middle = anchor.line if anchor.file == file else next(iter(marked), own[0])
        first = max(min(middle - _LINES_AROUND, own[0] - 10), 1)
        code = listing.highlighted("".join(d.sources[file]), "Python").split("\n")[:-1]
        rows = []
        for line in range(first, min(max(middle + _LINES_AROUND, own[-1] + 10), len(code)) + 1):
            number = (
                button(line, "line", ran[file, line], title=f"Stop at line {line}")
                if (file, line) in ran
                else tag("span", line)
            )
            rows.append(
                tag(
                    "div",
                    number,
                    tag("code", code[line - 1]),
                    class_=marked.get(line),
                    data_in_view=line == middle or None,
                )
            )
        hint = tag("span", "Click a line's number to run to it.", class_="muted")
        heading = tag(
            "div", choice("file", files, file, aria_label="Cell or file"), hint, class_="controls"
        )
        return heading + tag("div", rows, class_="source listing", data_keeps_scroll=file)

    def _tab_button(self, name: str) -> Markup | None:
        if name == "Printed" and not self._debugger.printed:
            return None
        return button(name, "tab", name, role="tab", aria_selected=str(name == self._tab).lower())

    def _panel(self) -> object:
        d = self._debugger
        drawers: dict[str, Callable[[], object]] = {
            "Findings": lambda: panels.findings(d),
            "Warps": lambda: panels.warps(d),
            "Barriers": lambda: panels.barriers(d),
            "Variables": lambda: panels.variables(d),
            "Tensors": lambda: panels.tensors(d, self._tensor, self._index),
            "Trail": lambda: panels.trail(self._trail, live=True, newest=self._newest),
            "Printed": lambda: tag("pre", d.printed),
        }
        return drawers[self._tab]()


def render_trail(trail: Trail) -> Markup:
    style = runs.STYLE + DebuggerWidget._style
    return themed(tag("div", panels.trail(trail), class_="debugger still"), style=style)
