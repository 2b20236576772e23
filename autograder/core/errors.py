"""Errors that are the user's to put right."""


class CommandError(Exception):
    """A failure that the user can put right. It is shown without a stack trace."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]
