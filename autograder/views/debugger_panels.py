"""The debugger's panels as HTML. A control carries the action and the value that it sends."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np
from markupsafe import Markup

from autograder.debugger import Debugger, reading
from autograder.debugger.reading import Tensor, shown
from autograder.debugger.trails import Trail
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
    plane = np.atleast_2d(values[outer].astype(np.float32).filled(np.nan))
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
        (_write(shown_trail, n, live, n > 0 and n == newest) for n in range(len(shown_trail))),
    ]


def _write(within: Trail, number: int, live: bool, in_view: bool) -> Markup:
    write, lines = within[number], within.lines_of(number)
    origin = write is within.origin

    def link(text: object, action: str, value: object) -> Markup:
        return button(text, action, value, class_="link") if live else tag("code", text)

    parts: list[Any] = [
        [
            tag("strong", tag("code", f"{write.name} = {shown(write.value)}")),
            " ",
            tag("span", write.who, class_="muted"),
        ],
        *([link(line.where, "write", number), " ", tag("code", line.text)] for line in lines),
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
