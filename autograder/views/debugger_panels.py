"""The debugger's panels as HTML. A control carries the action and the value that it sends."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np
from markupsafe import Markup

from autograder.debugger import Debugger, reading
from autograder.debugger.reading import Tensor, shown
from autograder.debugger.trails import Trail, Write
from autograder.simulator.wording import plural
from autograder.views import runs
from autograder.views.theme import join, table, tag

_ROWS, _COLUMNS = 8, 8  # of a tensor's elements, in view at once
_MAP_SIDE = 16  # tiles
_SPACES = {
    "global": "arguments",
    "shared": "shared memory",
    "tensor": "tensor memory",
    "register": "registers",
}

STYLE = """
.tirx .debugger { padding: 4px 10px 8px; border: 1px solid var(--rule); border-radius: 4px; }
.tirx .debugger { background: var(--paper); }
.tirx .debugger .controls { display: flex; flex-wrap: wrap; gap: 4px 8px; align-items: center; }
.tirx .debugger .controls { margin: 4px 0; }
.tirx .debugger label { margin: 0; font-weight: normal; white-space: nowrap; }
.tirx .debugger :is(button, select, input) { font: inherit; color: inherit; }
.tirx .debugger :is(.controls button, select, [type=number], [type=text]) {
  height: 22px; padding: 0 8px; box-sizing: border-box;
  border: 1px solid var(--rule); border-radius: 3px; background: var(--panel);
}
.tirx .debugger [type=number] { width: 64px; }
.tirx .debugger [type=text] { width: 110px; }
.tirx .debugger [type=checkbox] { margin: 0 4px 0 0; vertical-align: -2px; }
.tirx .debugger [type=range] { flex: 1; min-width: 100px; }
.tirx .debugger button { padding: 0; border: 0; background: none; cursor: pointer; }
.tirx .debugger button:disabled { opacity: .45; cursor: default; }
.tirx .debugger button:enabled:hover { outline: 1px solid var(--blue); }
.tirx .debugger [role=status] { white-space: nowrap; overflow: hidden; text-overflow: ellipsis; }
.tirx .debugger [role=status].refused { white-space: normal; color: var(--bad); }
.tirx .debugger :is(.source, .panel) { position: relative; overflow: auto; resize: vertical; }
.tirx .debugger .source { height: 124px; background: var(--panel); font: 12px/17px var(--mono); }
.tirx .debugger .source > div { width: max-content; min-width: 100%; white-space: pre; }
.tirx .debugger .source > div > :first-child {
  display: inline-block; width: 40px; margin-right: 10px; text-align: right; color: var(--grey);
}
.tirx .debugger .source > div > button:first-child { color: inherit; }
.tirx .debugger .source button { text-decoration: underline dotted; }
.tirx .debugger .current { background: color-mix(in srgb, var(--orange) 32%, transparent); }
.tirx .debugger .current { box-shadow: inset 4px 0 var(--orange); }
.tirx .debugger .caller { box-shadow: inset 4px 0 var(--grey); }
.tirx .debugger .tabs { margin-top: 4px; border-bottom: 1px solid var(--rule); }
.tirx .debugger .tabs button { padding: 2px 10px; border-bottom: 3px solid transparent; }
.tirx .debugger .tabs [aria-selected=true] { border-color: var(--blue); font-weight: 600; }
.tirx .debugger .panel { height: 236px; }
.tirx .debugger :is(.numbers, .link) { font: 12px/1.45 var(--mono); }
.tirx .debugger .link { text-decoration: underline; text-align: left; }
.tirx.tirx .debugger .numbers :is(td, th) { padding: 1px 6px; text-align: right; }
.tirx .debugger .numbers { white-space: nowrap; }
.tirx.tirx .debugger .numbers tr > :first-child {
  position: sticky; left: 0; text-align: left; background: var(--paper);
}
.tirx.tirx .debugger .numbers table { margin: 0; }
.tirx.tirx .debugger .numbers td[colspan] { text-align: left; }
.tirx .debugger .wrong { background: color-mix(in srgb, var(--bad) 30%, transparent); }
.tirx .debugger .numbers .wrong { text-decoration: underline wavy var(--bad); }
.tirx .debugger .beside { display: flex; gap: 16px; align-items: flex-start; }
.tirx .debugger .map { display: grid; gap: 1px; flex: none; margin-top: 4px; }
.tirx .debugger .map button { width: 9px; height: 9px; }
.tirx .debugger .map > * { background: color-mix(in srgb, var(--blue) var(--size), var(--panel)); }
.tirx .debugger .map .wrong { background: var(--bad); }
.tirx .debugger .map .strange { background: var(--ink); border-radius: 50%; }
.tirx .debugger .write { margin: 6px 0; padding: 2px 8px; border-left: 3px solid var(--rule); }
.tirx .debugger .write.origin { border-color: var(--bad); background: var(--panel); }
.tirx .debugger .write > div:not(:first-child) { margin-left: 16px; }
.tirx.tirx .debugger code { padding: 0; background: none; }
.tirx .debugger.still { max-height: 480px; overflow: auto; }
"""


def button(label: object, action: str, value: object = "", **attributes: object) -> Markup:
    return tag("button", label, type="button", data_action=action, value=value, **attributes)


def choice(
    action: str, options: Mapping[Any, object], chosen: object, **attributes: object
) -> Markup:
    listed = (
        tag("option", text, value=key, selected=key == chosen) for key, text in options.items()
    )
    return tag("select", listed, data_action=action, **attributes)


def _muted(text: str) -> Markup:
    return tag("p", text, class_="muted")


def findings(debugger: Debugger) -> object:
    parts: list[object] = []
    for number, finding in enumerate(debugger.findings):
        offers = [button("Go there", "finding", number)]
        if finding.kind == "wrong-result":
            offers += [button("Follow a wrong element back", "tab", "Trail")]
            offers += [button("Choose another", "tensor", "")]
        parts += [runs.findings([finding]), tag("div", offers, class_="controls")]
    return [parts or _muted("No findings."), runs.findings(debugger.recording.run.notes)]


def warps(debugger: Debugger) -> Markup:
    rows = []
    chosen = debugger.where().warp
    for _, group in groupby(debugger.warps(), lambda state: state._replace(warp=0)):
        first, *_ = states = list(group)
        name = f"CTA {first.cta} {plural('warp', (state.warp for state in states))}"
        line = first.location and [
            tag("span", first.location.where, " ", class_="muted"),
            tag("code", first.location.text[:90]),
        ]
        link = button(name, "peer", f"{first.cta} {first.warp}", class_="link")
        waits = tag("div", runs.prose(first.waits_for)) if first.waits_for else None
        rows.append(["▶" * (chosen in states), tag("nobr", link), first.state, join([line, waits])])
    return table(("", "Warps", "State", "Line, and what it waits for"), rows)


def barriers(debugger: Debugger) -> Markup:
    rows = [
        [
            barrier.cta,
            tag("code", barrier.name),
            barrier.phase,
            f"{barrier.arrived} of {barrier.count}",
            f"{barrier.bytes_landed:,} of {barrier.bytes_expected:,}"
            * bool(barrier.bytes_expected),
            f"parity {1 - barrier.phase % 2}" * barrier.has_parity,
        ]
        for barrier in debugger.barriers()
    ]
    headings = ("CTA", "Barrier", "Phases done", "Arrivals", "Bytes", "A wait passes with")
    return table(headings, rows) if rows else _muted("No barrier has been set up or used yet.")


def variables(debugger: Debugger) -> object:
    """Those on the current line come first."""
    warp, time = debugger.chosen, debugger.time
    step, visible = warp.step_at(time), debugger.visible()
    rows, arrays = [], []
    for name in sorted(visible, key=lambda name: not reading.mentions(step, name)):
        if (declaration := visible[name].declaration).shape:
            arrays += [button(name, "tensor", name, class_="link"), " "] * (
                declaration.space == "register"
            )
            continue
        texts = list(map(shown, reading.read(visible[name], warp, time)))
        if len(set(texts)) == 1:
            alike = tag("span", " in every lane", class_="muted")
            cells = [tag("td", button(texts[0], "element", f"{name} 0"), alike, colspan=32)]
        else:
            cells = [
                tag("td", button(text, "element", f"{name} {lane}"))
                for lane, text in enumerate(texts)
            ]
        rows.append(tag("tr", tag("th", name), cells))
    lanes = tag("tr", tag("th", "lane"), (tag("th", lane) for lane in range(32)))
    return [
        tag("p", tag("span", "Arrays in registers: ", class_="muted"), arrays) if arrays else None,
        tag("div", tag("table", lanes, rows), class_="numbers")
        if rows
        else _muted("No variables yet."),
    ]


def tensors(debugger: Debugger, name: str, index: str) -> object:
    """A window of elements from `index`, beside a map of the last two axes."""
    found = {n: t for n, t in debugger.visible().items() if t.declaration.shape}
    if not found:
        return _muted("There are no tensors here.")
    outputs = sorted(debugger.comparisons, key=lambda n: not debugger.comparisons[n].wrong.any())
    missing = _muted(f"This warp has no {name} yet.") if name and name not in found else None
    name = name if name in found else next(iter(outputs or found))
    tensor, comparison = found[name], debugger.comparisons.get(name)
    time = debugger.recording.end if comparison else debugger.time
    values = reading.read(tensor, debugger.chosen, time)
    wrong = comparison.wrong if comparison else np.zeros(values.shape, bool)
    given = [int(number) for number in re.findall(r"\d+", index)]
    given = given or list(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    corner = [
        min(at, n - 1) for at, n in zip([*given, *[0] * values.ndim], values.shape, strict=False)
    ]
    labels = {n: f"{n} ({_SPACES[t.declaration.space]})" for n, t in found.items()}
    controls = [
        choice("tensor", labels, name, aria_label="Tensor"),
        tag(
            "label",
            "from ",
            tag("input", type="text", data_action="index", value=", ".join(map(str, corner))),
        ),
        tag(
            "span",
            _described(tensor, bool(comparison)),
            " Click a value to follow it back.",
            class_="muted",
        ),
    ]
    expected = comparison.expected if comparison else None
    window = _window(name, tensor, values, wrong, expected, corner)
    return [
        tag("div", controls, class_="controls"),
        missing,
        tag("div", _map(values, wrong, corner), window, class_="beside"),
    ]


def _is_private(tensor: Tensor) -> bool:
    return bool(tensor.registers) and not tensor.declaration.group


def _described(tensor: Tensor, at_end: bool) -> str:
    declaration = tensor.declaration
    shape = " × ".join(map(str, declaration.shape))
    rows = ", a row for each lane" * _is_private(tensor)
    return f"{shape} {declaration.dtype}{rows}{', as the run left it' * at_end}."


def _window(
    name: str, tensor: Tensor, values: Any, wrong: np.ndarray, expected: Any, corner: list[int]
) -> Markup:
    *outer, left = corner
    columns = range(left, min(left + _COLUMNS, values.shape[-1]))
    rows = (
        [(*outer[:-1], row) for row in range(outer[-1], values.shape[-2])[:_ROWS]]
        if outer
        else [()]
    )

    def cell(index: tuple[int, ...]) -> Markup:
        place = index if _is_private(tensor) else (0, *index)
        title = f"should be {shown(expected[index])}" if wrong[index] else None
        value = " ".join(map(str, [name, *place]))
        look = "wrong" if wrong[index] else None
        return tag("td", button(shown(values[index]), "element", value, class_=look, title=title))

    heading = tag("tr", tag("th"), (tag("th", column) for column in columns))
    body = (tag("tr", tag("th", row[-1:]), (cell((*row, c)) for c in columns)) for row in rows)
    return tag("div", tag("table", heading, body), class_="numbers")


def _map(values: Any, wrong: np.ndarray, corner: list[int]) -> Markup:
    """Darker tiles hold larger values."""
    outer = tuple(corner[:-2])
    plane = np.atleast_2d(values[outer].astype(np.float64).filled(np.nan))
    wrong, strange = np.atleast_2d(wrong[outer]), ~np.isfinite(plane)
    sizes = np.where(strange, 0, np.abs(plane))
    height, width = (-(-side // _MAP_SIDE) for side in plane.shape)
    largest, tiles = sizes.max() or 1, []
    for top in range(0, len(plane), height):
        for left in range(0, plane.shape[1], width):
            tile = np.s_[top : top + height, left : left + width]
            look, words, marks = "", f"up to {sizes[tile].max():.3g}", wrong[tile] | strange[tile]
            if marks.any():
                look, words = (
                    ("strange", "unset, NaN or infinite")
                    if strange[tile].any()
                    else ("wrong", "wrong")
                )
            row, column = np.unravel_index(marks.argmax(), marks.shape)
            index = ", ".join(map(str, [*outer, top + row, left + column][-values.ndim :]))
            size = f"--size:{sizes[tile].max() / largest:.0%}"
            tiles.append(
                button(
                    "",
                    "index",
                    index,
                    class_=look,
                    style=size,
                    title=f"[{index}]: {words}",
                    tabindex=-1,
                )
            )
    columns = f"grid-template-columns:repeat({-(-plane.shape[1] // width)}, 9px)"
    return tag("div", tiles, class_="map", style=columns)


def trail(shown_trail: Trail | None, live: bool = False, newest: int | None = None) -> object:
    """`newest` is the write to scroll to."""
    if shown_trail is None:
        return _muted("Click a value under Tensors or Variables to follow it back.")
    advice = (
        "Each write feeds the one above. "
        + "Click an input to follow it, or a line to go there." * live
    )
    opening = tag(
        "p",
        runs.prose(shown_trail.summary),
        " ",
        tag("span", advice * bool(shown_trail), class_="muted"),
        data_in_view=newest == 0 or None,
    )
    return [
        opening,
        (
            _write(write, n, live, write is shown_trail.origin, n > 0 and n == newest)
            for n, write in enumerate(shown_trail)
        ),
    ]


def _write(write: Write, number: int, live: bool, origin: bool, in_view: bool) -> Markup:
    def link(text: object, action: str, value: object) -> Markup:
        return button(text, action, value, class_="link") if live else tag("code", text)

    parts: list[Any] = [
        [
            tag("strong", tag("code", f"{write.name} = {shown(write.value)}")),
            " ",
            tag("span", write.who, class_="muted"),
        ],
        *([link(line.where, "write", number), " ", tag("code", line.text)] for line in write.lines),
        write.remark,
    ]
    for position, each in enumerate(write.inputs):
        value = tag("code", f" = {shown(each.value)}") if each.value is not None else None
        remark = tag("span", f" ({each.remark})", class_="muted") if each.remark else None
        parts.append(
            [
                tag("span", "from ", class_="muted"),
                link(each.name, "input", f"{number} {position}"),
                value,
                remark,
            ]
        )
    rows = (tag("div", part) for part in parts if part)
    return tag(
        "div", rows, class_="write origin" if origin else "write", data_in_view=in_view or None
    )
