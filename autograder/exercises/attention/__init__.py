"""Module 5: FlashAttention-4 in twelve steps."""

from autograder.exercises.attention import arithmetic, kernels

EXERCISES = [*arithmetic.EXERCISES, *kernels.EXERCISES]
