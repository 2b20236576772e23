"""Pictures for module 5, each drawn from the student's own answer."""

from autograder.views.attention.plans import block_map, schedule_map
from autograder.views.attention.races import race
from autograder.views.attention.rescaling import rescale_map
from autograder.views.attention.timelines import overlap, tmem_map

__all__ = ["block_map", "overlap", "race", "rescale_map", "schedule_map", "tmem_map"]
