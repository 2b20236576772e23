"""Kernels whose behaviour on a Hopper card is recorded, to hold the simulator and model to it."""

from pathlib import Path

RECORDED = Path(__file__).with_name("recorded")
