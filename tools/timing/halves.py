"""The B200 workloads of `tirx-kernels`, in two halves by a hash of the family's name.

One half may shape the time model. The other is only predicted.
"""

from hashlib import sha256

from tools.library.families import Workload, published

LONGEST_MICROSECONDS = 200  # longer workloads have arguments of gigabytes


def is_predicted(family: str) -> bool:
    return sha256(family.encode()).digest()[0] % 2 == 1


def workloads(predicted: bool) -> list[Workload]:
    return [
        workload
        for family, listed in published().items()
        for workload in listed
        if is_predicted(family) == predicted and workload.microseconds <= LONGEST_MICROSECONDS
    ]
