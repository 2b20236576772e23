"""Measured times."""

from dataclasses import dataclass
from statistics import median, quantiles

from autograder.gpu.card import Card

CACHE_POLICIES = {
    "cold": "L2 holds none of the arguments when the kernel starts",
    "warm": "the arguments have just been read, so L2 holds as much of them as fits",
}


@dataclass(frozen=True)
class Timing:
    """The seconds that each timed launch of one kernel took."""

    samples: tuple[float, ...]

    @property
    def seconds(self) -> float:
        return median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range, as a share of the median."""
        low, _, high = quantiles(self.samples)
        return (high - low) / self.seconds

    def __repr__(self) -> str:
        return (
            f"{self.seconds * 1e6:,.1f} µs "
            f"(median of {len(self.samples)}, spread {self.spread:.1%})"
        )


@dataclass(frozen=True, repr=False)
class Measurement(Timing):
    card: Card
    cache: str
    reference: Timing | None = None  # from the same rounds

    def __repr__(self) -> str:
        text = f"{super().__repr__()} measured on {self.card.name} with a {self.cache} L2"
        if self.reference:
            share = self.reference.seconds / self.seconds
            text += f": {share:.2f} times the speed of the reference's {self.reference!r}"
        return text
