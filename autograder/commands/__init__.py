"""The command line. Its modules import TVM and torch when a command runs, not before."""
