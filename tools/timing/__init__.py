"""Holds the time model to measured and published times."""
