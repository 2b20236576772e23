"""Module 2: layouts, swizzles and fragments."""

from autograder.exercises.layout import fragments, strides, swizzles

EXERCISES = [*strides.EXERCISES, *swizzles.EXERCISES, *fragments.EXERCISES]
