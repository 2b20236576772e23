"""Module 9: whole kernels from a blank cell, and one of them in a model."""

from autograder.exercises.project import in_a_model, layer_norm, pipelines

EXERCISES = [*layer_norm.EXERCISES, *pipelines.EXERCISES, *in_a_model.EXERCISES]
