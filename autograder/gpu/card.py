"""What a card is, and why there may be none."""

from dataclasses import dataclass


class NoCard(RuntimeError):
    """No usable NVIDIA card. The message says why, and what to do."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


@dataclass(frozen=True)
class Card:
    name: str
    arch: str  # what to assemble for, as in "sm_90a"
    sms: int
    l2_bytes: int
    cuda: str  # the newest CUDA version that the driver supports

    def __str__(self) -> str:
        return f"{self.name} ({self.arch}, {self.sms} SMs)"
