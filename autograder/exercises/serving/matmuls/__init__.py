"""Skinny and grouped matrix products."""

from autograder.exercises.serving.matmuls import split_k, stream_k
from autograder.exercises.serving.matmuls.gemv import GEMV
from autograder.exercises.serving.matmuls.grouped import GROUPED_GEMM
from autograder.exercises.spec import Exercise

SKINNY: list[Exercise] = [GEMV, *split_k.EXERCISES, *stream_k.EXERCISES]
GROUPED: list[Exercise] = [GROUPED_GEMM]
