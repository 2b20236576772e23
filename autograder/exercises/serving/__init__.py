"""Module 8, first part: the kernels that models are served with."""

from autograder.exercises.serving import decode, matmuls

EXERCISES = [*matmuls.SKINNY, *decode.EXERCISES, *matmuls.GROUPED]
