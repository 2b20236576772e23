"""Records a run of a kernel, to stop anywhere in it and to follow a value back."""

from autograder.debugger.opening import debug
from autograder.debugger.session import Debugger
from autograder.debugger.stops import DebuggerError

__all__ = ["Debugger", "DebuggerError", "debug"]
