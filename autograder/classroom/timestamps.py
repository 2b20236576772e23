"""When work was handed in. nbgrader reads most zones' abbreviations and offsets as UTC."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import available_timezones

from dateutil import parser, tz

_ZONE = re.compile(r"(.*\d(?: [AP]M)?) +((?![AP]M$)[A-Za-z]+(?:/[\w/+-]+)?)")


def moment(stamp: str, class_zone: str = "UTC") -> datetime:
    """In UTC, as nbgrader keeps it. Raises `ValueError` unless the stamp means one moment."""
    named = _ZONE.fullmatch(stamp.strip())
    clock = named[1] if named else stamp
    try:
        written = parser.parse(clock)
        # The parser fills in what is missing from today's date.
        if written.date() != parser.parse(clock, default=datetime.min).date():
            raise ValueError(stamp)
    except (ValueError, OverflowError):
        raise ValueError(f"{stamp[:60]!r} is not a date and time") from None
    if written.tzinfo:
        return written.astimezone(UTC).replace(tzinfo=None)
    name = named[2] if named else class_zone
    if name.upper() in ("UTC", "GMT", "Z"):
        return written
    if not named or "/" in name:
        offsets = _offsets(written, [name])
    else:
        offsets = _offsets(written, [class_zone], name)
        offsets = offsets or _offsets(written, sorted(available_timezones()), name)
    if len(offsets) != 1:
        raise ValueError(f"the zone of {stamp[:60]!r} is not certain; write its offset, as +0900")
    return written - offsets.pop()


def _offsets(local: datetime, zones: list[str], abbreviation: str = "") -> set[timedelta]:
    # An hour comes twice when clocks go back, and only the abbreviation tells which is meant.
    found = filter(None, map(tz.gettz, zones))
    readings = (local.replace(tzinfo=zone, fold=fold) for zone in found for fold in (0, 1))
    return {
        reading.utcoffset() or timedelta()
        for reading in readings
        if abbreviation in ("", reading.tzname())
    }


def stamp_of(utc: datetime) -> str:
    return f"{utc:%Y-%m-%d %H:%M:%S.%f} UTC"


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
