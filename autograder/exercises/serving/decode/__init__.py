"""Decode attention, and kernels that overlap."""

from autograder.exercises.serving.decode import contiguous, overlapped, paged
from autograder.exercises.spec import Exercise

EXERCISES: list[Exercise] = [*contiguous.EXERCISES, *paged.EXERCISES, *overlapped.EXERCISES]
