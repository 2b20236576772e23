"""Kernels whose behaviour on a Hopper card is recorded, to hold the simulator and model to it."""
