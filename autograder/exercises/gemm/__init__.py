"""Module 4: the GEMM ladder, from one tile to a fused layer."""

from autograder.exercises.gemm.capstone import CAPSTONE
from autograder.exercises.gemm.rungs import RUNGS

EXERCISES = [*RUNGS, CAPSTONE]
