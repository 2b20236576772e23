"""Running bundles on a card. Needs NumPy, cuda-bindings and a driver; imports no compiler."""

from autograder.gpu.bundle import Bundle
from autograder.gpu.card import Card, NoCard
from autograder.gpu.results import Measurement, Timing
from autograder.gpu.worker import local_card, require_card, time_bundles

__all__ = [
    "Bundle",
    "Card",
    "Measurement",
    "NoCard",
    "Timing",
    "local_card",
    "require_card",
    "time_bundles",
]
