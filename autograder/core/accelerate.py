"""Keeps Apple's Accelerate, the BLAS of NumPy and torch on macOS, from crashing in a forked child.

It spreads a large product over libdispatch's threads, and libdispatch aborts after a fork
(https://github.com/numpy/numpy/issues/5752). threadpoolctl cannot limit it.
"""

import ctypes
import os
import sys
from contextlib import suppress

_LIBRARY = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_SINGLE_THREADED = 1  # BLAS_THREADING_SINGLE_THREADED


def limit_from_the_start() -> None:
    """For this process if it has not yet used BLAS, and for those that it starts, like kernels."""
    if sys.platform == "darwin":
        os.environ["VECLIB_MAXIMUM_THREADS"] = "1"
        # Objective-C otherwise halts a child that is the first to use one of its classes.
        os.environ.setdefault("OBJC_DISABLE_INITIALIZE_FORK_SAFETY", "YES")


def limit_this_thread() -> None:
    """Works however late it is called. A child inherits it from the thread that forks."""
    if sys.platform == "darwin":
        with suppress(OSError, AttributeError):  # before macOS 15, there is only the variable
            ctypes.CDLL(_LIBRARY).BLASSetThreading(_SINGLE_THREADED)
