# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 60}
# ---

# %% [markdown]
# # Small floats and their scales
#
# A B200's tensor cores multiply 8-bit floats twice as fast as 16-bit ones, and 4-bit floats twice
# as fast again. Each step also halves the bytes to move. The price is that a 4-bit float has
# fifteen values, and a real tensor must be made to fit them.
#
# This module ends with a 4-bit GEMM at the speed of a tuned library's. It builds on modules 3 and
# 4. In this first hour there are no kernels: you will write the formats in NumPy, and measure what
# each way of scaling them loses.

# %%
from collections import namedtuple

import numpy as np

from autograder import check, last_report, todo


def solved(name):
    """Whether the exercise passed. Cells that use your answers show nothing until then."""
    report = last_report(f"precision.{name}")
    return report is not None and report.passed


# %% [markdown]
# ## Four formats
#
# A format is named for its bits: **e4m3** has a sign, four bits of **exponent**, which choose a
# power of two, and three of **mantissa**, which choose a place between that and the next.
#
# ![](figure:small_floats)
#
# They follow the rules of any binary float. With `E` bits of exponent and `M` of mantissa, the
# **bias** is `2 ** (E - 1) - 1`, and the fields `e` and `m` stand for
#
# | | Magnitude |
# |---|---|
# | `e > 0`: **normal** | `(1 + m / 2 ** M) * 2 ** (e - bias)` |
# | `e == 0`: **subnormal** | `(m / 2 ** M) * 2 ** (1 - bias)` |
#
# For example, the e4m3 code `1 0110 100` is negative, with `e` = 6 and `m` = 4. The bias is 7, so
# it is −1.5 × 2⁻¹ = −0.75.
#
# They differ at the top. e5m2 keeps its highest exponent for infinities and NaNs, as fp16 does.
# e4m3 cannot spare so many codes: it has no infinity, and only `1111 111` is NaN. In e2m1 every
# code is a number.

# %%
Format = namedtuple("Format", "exponent_bits mantissa_bits largest")
FORMATS = {"e4m3": Format(4, 3, 448.0), "e5m2": Format(5, 2, 57344.0), "e2m1": Format(2, 1, 6.0)}

# %% [markdown]
# ## Exercise: decode
#
# `codes` is an array of integers, none of them an infinity or a NaN. Return their values.
# `codes >> n` drops the lowest `n` bits, `codes % 2 ** n` keeps them, and `np.exp2` takes negative
# powers.


# %% answer="precision.decode"
def decode(codes, name):
    E, M, _ = FORMATS[name]
    ### BEGIN SOLUTION
    sign, e, m = codes >> (E + M), (codes >> M) % 2**E, codes % 2**M
    bias = 2 ** (E - 1) - 1
    return (1 - 2 * sign) * ((e > 0) + m / 2**M) * np.exp2(np.maximum(e, 1) - bias)
    ### END SOLUTION


# %% test="precision.decode"
check("precision.decode", decode)

# %% [markdown] why="precision.decode"
# A subnormal has the power of two of `e` = 1, and no leading 1. So the steps from zero up to the
# smallest normal value are as large as those just above it, and there is no gap round zero.

# %% tags=["explore"]
if solved("decode"):
    print(decode(np.arange(16), "e2m1"))

# %% [markdown]
# ## Rounding and saturation
#
# ![](figure:e2m1_line)
#
# Between 2ᵖ and 2ᵖ⁺¹ the values are a **step** of `2 ** (p - M)` apart. Below the smallest normal
# value, where `p` is `1 - bias`, the step shrinks no further. A conversion takes the nearest
# multiple of the step, and in a tie the even multiple, which is what `np.round` does. Whatever is
# beyond the largest value **saturates**: it becomes that value, with its sign.
#
# So a normal value is off by at most one part in `2 ** (M + 1)`: 6% in e4m3, and 25% in e2m1.
# Outside the normal range there is no such limit.
#
# ## Exercise: round
#
# Return the values that the array `x` becomes in the format. `np.frexp(x)[1] - 1` is each one's
# `p`. **Predict** first what 0.25, 2.5, 3.5 and 100 become in e2m1.


# %% answer="precision.round"
def round_to(x, name):
    E, M, largest = FORMATS[name]
    ### BEGIN SOLUTION
    bias = 2 ** (E - 1) - 1
    step = np.exp2(np.maximum(np.frexp(x)[1] - 1, 1 - bias) - M)
    return np.clip(np.round(x / step) * step, -largest, largest)
    ### END SOLUTION


# %% test="precision.round"
check("precision.round", round_to)

# %% [markdown] why="precision.round"
# They become 0, 2, 4 and 6. The first three are ties, and half of all ties go down, so rounding
# adds no drift to a long sum. torch's own casts to FP8 do not saturate: clamp before you use one as
# a reference.

# %% [markdown]
# ## Exercise: e8m0
#
# The fourth format is only ever a scale. It has no sign, no mantissa and no zero: the code `c`
# means `2 ** (c - 127)`, for `c` from 0 to 254, and 255 is NaN. To multiply by one is to add to an
# exponent, which is exact and costs the hardware almost nothing.
#
# Return the code of the smallest e8m0 value that is at least `x`, or 254 if there is none. `x` is
# an array with no negative values, and may hold zeros.


# %% answer="precision.e8m0"
def e8m0_above(x):
    ### BEGIN SOLUTION
    return np.ceil(np.log2(np.clip(x, 2.0**-127, 2.0**127))).astype(int) + 127
    ### END SOLUTION


# %% test="precision.e8m0"
check("precision.e8m0", e8m0_above)

# %% [markdown] why="precision.e8m0"
# Clipping first keeps zero away from the logarithm. The rounding is upwards because data will be
# divided by this scale, and a scale that is too small would make its largest value saturate.

# %% [markdown]
# ## Scales
#
# A layer's weights may all be near 0.01, which e2m1 rounds to zero. So a tensor is stored as small
# floats and a **scale**, and stands for their product. To **quantise** it, choose the scale that
# takes its largest magnitude to the format's largest value, divide, and round.

# %% tags=["explore"]
weights = np.array([0.011, -0.004, 0.024, 0.007])
scale = np.abs(weights).max() / 6
if solved("round"):
    values = round_to(weights / scale, "e2m1")
    print(values, values * scale)

# %% [markdown]
# One large value, an **outlier**, sets the scale for all that share it, and pushes them down among
# the subnormals or to zero. A language model's **activations**, the matrices that pass from layer
# to layer with a row for each token of text, have a few columns that are tens or hundreds of times
# larger than the rest. The remedy is a finer **grain**: to share each scale among fewer values.
#
# ![](figure:scale_grain)
#
# ## Exercise: scales of any grain
#
# Quantise the matrix `x` with one scale for each `block` of `(rows, columns)`. A block of the whole
# shape is a scale per tensor, and one of `(1, K)` is a scale per row. With `power_of_two`, round
# each scale up to an e8m0 value before you divide by it.
#
# Return `values`, of the shape of `x`, and `scales`, with one number for each block. A block of
# zeros has values of zero, whatever its scale comes to. `blocks` has a block's own rows and columns
# on axes 1 and 3, and `dequantise` shows how to spread a scale over them.


# %%
def dequantise(values, scales):
    down, across = scales.shape
    blocks = values.reshape(down, len(values) // down, across, -1)
    return (blocks * scales[:, None, :, None]).reshape(values.shape)


# %% answer="precision.scales"
def quantise(x, name, block, power_of_two=False):
    blocks = x.reshape(len(x) // block[0], block[0], -1, block[1])
    ### BEGIN SOLUTION
    scales = np.abs(blocks).max(axis=(1, 3)) / FORMATS[name].largest
    if power_of_two:
        scales = np.exp2(e8m0_above(scales) - 127)
    divisors = np.where(scales > 0, scales, 1)[:, None, :, None]
    return round_to(blocks / divisors, name).reshape(x.shape), scales
    ### END SOLUTION


# %% test="precision.scales"
check("precision.scales", quantise)

# %% [markdown] why="precision.scales"
# The scale is rounded before the division, so the values make up for its rounding. Blocks of zeros
# are common, in padding and after a ReLU, and 0 / 0 would put a NaN into every sum that they meet.

# %% [markdown]
# ## What each grain loses
#
# Here are 256 tokens of 1,024 activations. The tokens differ in size, and four columns are
# outliers. The table gives the error of the *other* columns in a typical row, as a share of their
# size: 100% means that they all became zero.
#
# **Predict** which format gains more from small blocks. e4m3's normal values span a factor of
# 28,672, and e2m1's a factor of 6.


# %% tags=["explore"]
def print_errors(outlier):
    random = np.random.default_rng(0)
    x = random.standard_normal((256, 1024)) * np.exp2(random.uniform(-4, 4, (256, 1)))
    ordinary = np.arange(1024) % 256 != 7
    x[:, ~ordinary] *= outlier
    grains = {
        "tensor": (x.shape, False),
        "row": ((1, 1024), False),
        "128": ((1, 128), False),
        "32, e8m0": ((1, 32), True),
        "16": ((1, 16), False),
    }
    print(f"outliers x {outlier:<5}", *(f"{grain:>9}" for grain in grains))
    for name in FORMATS:
        lost = [dequantise(*quantise(x, name, *grain)) - x for grain in grains.values()]
        shares = [each[:, ordinary].std(axis=1) / x[:, ordinary].std(axis=1) for each in lost]
        print(f"{name:>16}", *(f"{np.median(share):9.1%}" for share in shares))


if solved("scales"):
    for outlier in (1, 100, 3000):
        print_errors(outlier)

# %% [markdown]
# While the values stay normal, only the mantissa matters: e4m3 loses under 3% at any grain, and
# e5m2 twice that. So e4m3 is the usual choice, and e5m2 is kept for the gradients of training,
# whose range is hard to foresee. e2m1 has no range to spare. With outliers in every row, a scale
# per row leaves nothing of the rest, while small blocks confine the loss to the outlier's
# neighbours.
#
# These are the recipes that the hardware supports, and that you will build. MX stands for
# microscaling, an open standard, and NV for NVIDIA.
#
# | Recipe | Values | One scale for | Scale | Bits a value | Applied by |
# |---|---|---|---|---|---|
# | FP8 | e4m3 | a row | fp32 | 8 | the epilogue |
# | FP8 in blocks | e4m3 | 128 along K | fp32 | 8.25 | threads, between MMAs |
# | **MXFP8** | e4m3 | 32 along K | e8m0 | 8.25 | Blackwell's tensor core |
# | **NVFP4** | e2m1 | 16 along K | e4m3 | 4.5 | Blackwell's tensor core |

# %% [markdown] question="precision.grain" points=2
# **Question.** With outliers of 100, why does a scale per row lose no more than before in e4m3, and
# everything in e2m1? And why can a GEMM apply a scale per row after it has summed over K, but not a
# scale per block?
#
# ### BEGIN RUBRIC
# - 1 point: a float's relative error is the same throughout its normal range. e4m3's spans a factor
#   of 28,672, so values hundreds of times below the largest keep about their three bits. In e2m1,
#   anything under 1/24 of the largest value rounds to zero.
# - 1 point: a row's scale multiplies every term of that row's sums, so it can be taken outside
#   them. Block scales change along K, so each block's part of a sum must be scaled before it is
#   added to the others.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# You can turn any tensor into small floats and scales, and say what that loses. The mantissa sets
# a floor under the error, and the grain of the scales decides how near to it you stay. Weights can
# be quantised once, at leisure. Activations are new at every step, so the next lesson does it in a
# kernel.
