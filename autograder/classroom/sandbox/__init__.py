"""Where students' code runs: it can read the installed packages, compute, and reply."""

from autograder.classroom.sandbox.kinds import CHOICES, SandboxError, choose, describe

__all__ = ["CHOICES", "SandboxError", "choose", "describe"]
