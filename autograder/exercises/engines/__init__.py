"""Module 3: mbarriers, TMA, tensor memory and clusters."""

from autograder.exercises.engines import clusters, mbarriers, tensor_core, tma

EXERCISES = [*mbarriers.EXERCISES, *tma.EXERCISES, *tensor_core.EXERCISES, *clusters.EXERCISES]
