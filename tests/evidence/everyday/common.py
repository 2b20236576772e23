"""The list of families, and what their kernels share."""

from functools import partial

from tvm.script import tirx as T

MI = 1 << 20
EVERY_LANE = T.uint32(0xFFFFFFFF)
FAMILIES = {}


def family(*variants):
    """Declare a builder, with the arguments of each of its kernels."""

    def register(builder):
        FAMILIES[builder.__name__] = {
            "-".join([builder.__name__, *map(str, variant)]): partial(builder, *variant)
            for variant in variants
        }
        return builder

    return register


def indices(kernel, below):
    """The kernel, whose integer inputs are drawn from `range(below)`."""
    return kernel, below
