"""Module 1, memory and execution: one file of exercises per lesson."""

from autograder.exercises.memory import (
    first_kernels,
    latency,
    machine,
    measuring,
    reductions,
    sectors_and_banks,
)

EXERCISES = [
    *first_kernels.EXERCISES,
    *machine.EXERCISES,
    *sectors_and_banks.EXERCISES,
    *latency.EXERCISES,
    *reductions.EXERCISES,
    *measuring.EXERCISES,
]
