"""Skinny and grouped matrix products."""

from autograder.exercises.spec import Exercise

SKINNY: list[Exercise] = []
GROUPED: list[Exercise] = []
