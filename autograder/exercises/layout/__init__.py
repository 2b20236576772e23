"""Module 2: layouts, swizzles and fragments."""

from autograder.exercises.layout import compiling, fragments, strides, swizzles

EXERCISES = [*strides.EXERCISES, *swizzles.EXERCISES, *fragments.EXERCISES, *compiling.EXERCISES]
