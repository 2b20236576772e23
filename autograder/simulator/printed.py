"""What a kernel prints, up to a limit."""

MOST_CHARACTERS = 8_000


class Printed:
    def __init__(self) -> None:
        self._text = ""

    @property
    def is_full(self) -> bool:
        return len(self._text) > MOST_CHARACTERS

    def add(self, text: str) -> None:
        if not self.is_full:
            self._text += text

    def __str__(self) -> str:
        if not self.is_full:
            return self._text
        return (
            f"{self._text[:MOST_CHARACTERS]}\n[Cut at {MOST_CHARACTERS:,} characters. "
            "Put the call under an `if` that picks fewer threads.]\n"
        )
