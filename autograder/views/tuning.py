"""A sweep's result: a bar for each configuration, and why the others were dropped."""

from markupsafe import Markup

from autograder.grading.speed import microseconds
from autograder.ops.tuning import Tuning
from autograder.views.theme import meter, table, tag, themed

_STYLE = ".tirx .tuned .meter { width: 220px; } .tirx.tirx .tuned td { white-space: nowrap; }"


def render(tuning: Tuning) -> Markup:
    columns = {f"modelled on {tuning.gpu}": [each.modelled for each in tuning.ranked]}
    if any(each.measured for each in tuning.ranked):
        columns[f"measured on {tuning.card}"] = [each.measured for each in tuning.ranked]
    longest = max((time for times in columns.values() for time in times if time), default=1)
    rows = [
        [
            tag("span", str(each), title=each.limit),
            *(time and [meter(time / longest), " ", microseconds(time)] for time in times),
        ]
        for each, *times in zip(tuning.ranked, *columns.values(), strict=True)
    ]
    reasons = [[str(each), _reason(str(each.dropped))] for each in tuning.dropped]
    return themed(
        rows and tag("div", table(["Fastest first", *columns], rows), class_="tuned"),
        reasons and table(["Dropped", "Because"], reasons),
        [tag("p", note, class_="muted") for note in tuning.notes],
        style=_STYLE,
    )


def _reason(message: str) -> Markup:
    headline, _, rest = message.partition("\n")
    if not rest:
        return tag("span", headline)
    return tag("details", tag("summary", headline, style="margin:0;font:inherit"), tag("pre", rest))
