"""Module 7: FP8, MXFP8 and NVFP4."""

from autograder.exercises.precision import (
    by_hand,
    capstone,
    gemms,
    hopper,
    quantiser,
    scale_layout,
)

EXERCISES = [
    *by_hand.FORMATS,
    quantiser.QUANTISE,
    gemms.FP8_GEMM,
    *scale_layout.EXERCISES,
    gemms.MXFP8_TILE,
    by_hand.TWO_LEVELS,
    gemms.NVFP4_TILE,
    gemms.NVFP4_GEMM,
    capstone.CAPSTONE,
    hopper.BLOCK_GEMM,
]
