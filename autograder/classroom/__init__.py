"""Generating the student notebooks, and running a class on nbgrader."""
