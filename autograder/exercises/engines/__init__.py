"""Module 3: mbarriers, TMA, tensor memory and clusters."""

from autograder.exercises.engines import clusters, descriptors, mbarriers, tensor_core, tma

EXERCISES = [
    *mbarriers.EXERCISES,
    *tma.EXERCISES,
    *tensor_core.EXERCISES,
    *clusters.EXERCISES,
    *descriptors.EXERCISES,
]
