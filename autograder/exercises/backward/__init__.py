"""Module 8, second part: the backward pass of FlashAttention-4 in seven steps."""

from autograder.exercises.backward import by_blocks, kernels, preprocessing

EXERCISES = [by_blocks.EXERCISE, preprocessing.EXERCISE, *kernels.EXERCISES]
