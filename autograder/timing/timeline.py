"""The first CTA's spans, in a row for each engine and each role that warps play."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from autograder.compiler.program import Callers
from autograder.core.findings import Location
from autograder.simulator.wording import plural
from autograder.timing.results import Span
from autograder.timing.script import KIND, SITE, A, Event, Script
from autograder.timing.state import Activity, State
from autograder.timing.survey import Site, Survey

MAX_ROW_SPANS = 10_000
_NEARLY_ALL = 0.8
_KINDS = {Activity.COMPUTE: "compute", Activity.MEMORY: "memory", Activity.WAITING: "wait"}
_ENGINES = {
    Activity.LOADING: ("TMA load", "load"),
    Activity.STORING: ("TMA store", "store"),
    Activity.MULTIPLYING: ("tensor core", "mma"),
}
_LABELS = {"compute": "arithmetic", "unrecorded": "too many spans to keep"}


def timeline(survey: Survey, script: Script, state: State, clock: float) -> list[Span]:
    sites = list(survey.sites)
    roles = _roles(script, sites, survey.program.callers)
    rows: dict[str, list[list]] = {name: [] for name in roles.values()}
    rows |= {name: [] for name, _ in _ENGINES.values()}
    recorded = state.spans[: state.totals["spans"]]
    site_numbers = script.rows[recorded["row"], SITE].tolist()
    for (warp, row, kind, start, end), number in zip(recorded.tolist(), site_numbers, strict=True):
        if kind not in _KINDS and (step := survey.step_rows.get(row)):
            step.detail.update(start=start / clock, end=end / clock)
        if kind in _ENGINES and (
            kind != Activity.MULTIPLYING or sites[number].family != "wgmma" or warp % 4 == 0
        ):
            name, what = _ENGINES[kind]
        elif kind in _KINDS and warp in roles:
            name, what = roles[warp], _KINDS[kind]
        else:
            continue
        spans = rows[name]
        if len(spans) >= MAX_ROW_SPANS:
            what, number = "unrecorded", 0
        previous = spans[-1] if spans else None
        alike = previous and previous[0] == what and (what == "compute" or previous[3] == number)
        joins = previous and what not in ("load", "store") and start - previous[2] < 1
        if previous and alike and (joins or what == "unrecorded"):
            previous[2] = max(previous[2], end)
        else:
            spans.append([what, start, end, number])
    return [
        Span(name, what, start / clock, end / clock, _label(what, sites[n]), sites[n].location)
        for name, spans in rows.items()
        for what, start, end, n in spans
    ]


def _label(kind: str, site: Site) -> str:
    return _LABELS.get(kind) or f"{site.family} {site.buffer}".strip()


def _roles(script: Script, sites: Sequence[Site], callers: Callers) -> dict[int, str]:
    """The first warp of each row, with the row's name.

    Warps share a row if, set-up aside, they run the same lines and wait on the same mbarriers.
    Where they differ, each warpgroup has rows of its own too, since those may be taking turns.
    """
    rows = [script.rows[script.starts[w] : script.starts[w + 1]] for w in range(script.warps)]
    rows = [own[~np.isin(own[:, KIND], (Event.NOTHING, Event.INITIALISE))] for own in rows]
    waits = [own[own[:, KIND] == Event.WAIT, A] for own in rows]
    duties = [
        (np.unique(own[:, SITE]).tobytes(), np.unique(barriers).tobytes())
        for own, barriers in zip(rows, waits, strict=True)
    ]
    specialised = len(set(duties)) > 1 and any(barriers.size for barriers in waits)
    teams = defaultdict(list)
    for warp, duty in enumerate(duties):
        teams[duty, warp // 4 * specialised].append(warp)

    lines = {team[0]: Counter[Location | None]() for team in teams.values()}
    for first, counts in lines.items():
        for number, count in enumerate(np.bincount(rows[first][:, SITE]).tolist()):
            counts[sites[number].location] += count
    common = set.intersection(*(set(+counts) for counts in lines.values()))
    paths = {
        first: _inside({line: n for line, n in counts.items() if line not in common}, callers)
        for first, counts in lines.items()
    }
    names = {}
    for team in teams.values():
        role, warps = _parting(paths[team[0]], list(paths.values())), plural("warp", team)
        names[team[0]] = f"{role} ({warps})" if role else warps
    return names


def _inside(counts: Mapping[Location | None, int], callers: Callers) -> tuple[str, ...]:
    """The nest of functions, outermost first, that nearly all of a warp's events come from."""
    path: tuple[str, ...] = ()
    while True:
        shares = Counter[tuple[str, ...]]()
        for line, count in counts.items():
            nests = {nest[: len(path) + 1] for nest in callers.get(line, ())}
            shares.update({nest: count for nest in nests if nest[:-1] == path})
        most = [nest for nest, n in shares.items() if n > _NEARLY_ALL * sum(counts.values())]
        if len(most) != 1:
            return path
        path = most[0]


def _parting(path: tuple[str, ...], paths: Sequence[tuple[str, ...]]) -> str:
    """The outermost function on `path` that no other role enters. The kernel itself is no role."""
    for depth in range(1, len(path) + 1):
        within = [other for other in paths if path[depth - 1] in other]
        longest = max(within, key=len)
        if all(other == longest[: len(other)] for other in within):
            return path[depth - 1] if depth > 1 else ""
    return ""
