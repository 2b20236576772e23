"""Kernels on the roofline of the card that they were modelled on."""

from collections.abc import Iterator, Mapping

import traitlets

from autograder.grading import last_report
from autograder.timing.results import Estimate
from autograder.views.theme import Picture, notice
from autograder.views.widget import Widget

Subject = str | Estimate | Mapping[str, Estimate]


class Roofline(Widget, beside=__file__):
    chart: traitlets.Dict = traitlets.Dict().tag(sync=True)

    def __repr__(self) -> str:
        return "\n".join(
            f"{point['name']}: {point['rate'] / 1e12:,.3g} TFLOP/s at {point['intensity']:,.3g} "
            f"FLOP per byte, modelled on {self.chart['gpu']}"
            for point in self.chart["points"]
        )


def roofline(*subjects: Subject) -> Roofline | Picture:
    """Place the latest checks of exercises, estimates, or estimates by name."""
    named = [pair for subject in subjects for pair in _named(subject)]
    placed = [(name, e) for name, e in named if e and not e.findings and e.flops and e.hbm_bytes]
    if not placed:
        return notice(
            "There is nothing to place yet. A kernel appears here once its results are right, if "
            "it does floating-point work."
        )
    cards = sorted({estimate.gpu for _, estimate in placed})
    if len(cards) > 1:
        raise ValueError(
            f"A roofline belongs to one card, and these are for {' and '.join(cards)}."
        )
    return Roofline(
        chart={
            "gpu": cards[0],
            "bandwidth": placed[0][1].peak_bandwidth,
            "points": [
                {"name": name, "intensity": e.intensity, "rate": e.flops / e.seconds}
                | {"peak": e.peak_flops}
                for name, e in placed
            ],
            "absent": [name for name, _ in named if name not in dict(placed)],
        }
    )


def _named(subject: Subject) -> Iterator[tuple[str, Estimate | None]]:
    if isinstance(subject, str):
        report = last_report(subject)
        yield subject, report.estimate if report else None
    elif isinstance(subject, Estimate):
        yield "kernel", subject
    elif isinstance(subject, Mapping) and all(isinstance(e, Estimate) for e in subject.values()):
        yield from ((str(name), estimate) for name, estimate in subject.items())
    else:
        raise TypeError("Give exercise ids, results of `estimate`, or a dict of those by name.")
