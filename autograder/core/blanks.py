"""The marker that stands where a student has yet to write."""

from typing import NoReturn


class NotStarted(Exception):
    """An answer still holds its `todo()`."""


def todo(note: str = "") -> NoReturn:
    """Mark a blank. It is a call because `raise` and `...` do not parse inside a kernel."""
    raise NotStarted(note)
