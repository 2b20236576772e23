"""The 128 bytes that a kernel sees where it reads a tensor map."""

import numpy as np

from autograder.compiler.program import argument_address
from autograder.simulator.arguments import Arguments, BoundMap, Buffer

MARK = 0x70616D74
_BYTES = ("rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode")
# Named as `tensormap.replace` names them. `rank` is one less than the dimensions.
_FIELDS = {
    "global_address": "i8",
    "global_stride": "5i8",
    "global_dim": "5u4",
    "box_dim": "5u4",
    "element_stride": "5u4",
    "mark": "u4",
    **dict.fromkeys(_BYTES, "u1"),
}
IMAGE = np.dtype({"names": [*_FIELDS], "formats": [*_FIELDS.values()], "itemsize": 128})
# In the order of PTX ISA table 33. Flushing denormals to zero matters only to reductions.
ELEMENT_TYPES = (
    *("uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float32"),
    *("float64", "bfloat16", "tfloat32", "tfloat32"),
    *("16u4_align8b", "16u4_align16b", "16u6_align16b"),
)


def image_of(bound: BoundMap, arguments: Arguments) -> Buffer:
    """A tensor that is passed only inside a map is addressed by that map's slot."""
    slots, given = arguments.slots, bound.encoding
    slot = slots.index(bound.buffer if bound.buffer in slots else bound)
    image = np.zeros(1, IMAGE)
    fields, rank = image[0], len(given.dims)
    fields["global_address"], fields["mark"] = argument_address(slot) + bound.offset, MARK
    fields["global_stride"][: rank - 1] = given.strides
    fields["global_dim"], fields["box_dim"], fields["element_stride"] = (
        [*numbers, *[1] * (5 - rank)] for numbers in (given.dims, given.box, given.element_strides)
    )
    dtype = given.dtype if given.dtype in ELEMENT_TYPES else f"uint{8 * bound.itemsize}"
    options = rank - 1, ELEMENT_TYPES.index(dtype), given.interleave, given.swizzle, given.oob_fill
    for name, value in zip(_BYTES, options, strict=True):
        fields[name] = value
    return Buffer(f"the tensor map of {bound.buffer.name}", image.view(np.uint8), 1, "uint8")
