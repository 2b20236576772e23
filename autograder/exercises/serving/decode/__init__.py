"""Decode attention, and kernels that overlap."""

from autograder.exercises.spec import Exercise

EXERCISES: list[Exercise] = []
