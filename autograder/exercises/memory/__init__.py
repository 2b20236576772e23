"""Module 1, memory and execution: one file of exercises per lesson."""

from autograder.exercises.memory import first_kernels

EXERCISES = [*first_kernels.EXERCISES]
