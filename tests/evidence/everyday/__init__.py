"""Kernels in the styles that learners write, in families, and the split that judges the model.

`CALIBRATION` may shape the time model. `SET_ASIDE` only judges it: a third of the families, drawn
by a hash of their names from those for which no time was known. The draw is never repeated.
"""

from hashlib import sha256

from autograder.gpu.jobs import Output, Random
from tests.evidence.everyday import compute, elementwise, indexed, neighbours, rows
from tests.evidence.everyday.common import FAMILIES

_TIMES_WERE_KNOWN = {"column_sums", "counter", "gather", "polynomial", "local_table", "rmsnorm"}
_DRAWN = sorted(
    FAMILIES.keys() - _TIMES_WERE_KNOWN, key=lambda name: sha256(name.encode()).digest()
)
SET_ASIDE_FAMILIES = sorted(_DRAWN[: len(FAMILIES) // 3])


def with_arguments(builder):
    """A kernel with random inputs. Its last parameter is its output."""
    built = builder()
    kernel, below = built if isinstance(built, tuple) else (built, 100)
    *inputs, last = [(tuple(map(int, p.ty.shape)), str(p.ty.dtype)) for p in kernel.params]
    return kernel, [
        *(Random(*each, seed, below) for seed, each in enumerate(inputs)),
        Output(*last),
    ]


def _kernels(families):
    return {name: builder for family in families for name, builder in FAMILIES[family].items()}


SET_ASIDE = _kernels(SET_ASIDE_FAMILIES)
CALIBRATION = _kernels(sorted(FAMILIES.keys() - set(SET_ASIDE_FAMILIES)))
