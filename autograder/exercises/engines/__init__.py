"""Module 3: mbarriers, TMA, tensor memory and clusters."""

from autograder.exercises.engines import tensor_core

EXERCISES = [*tensor_core.EXERCISES]
