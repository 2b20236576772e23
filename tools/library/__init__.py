"""The `tirx-kernels` package as a test of the simulator. docs/library.md has the results."""
