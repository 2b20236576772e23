"""For maintainers, and not in the wheel: benchmarks, recorders and sweeps."""
