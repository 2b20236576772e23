"""Run a function in a forked child, so that a crash or a hang costs only that call.

A fork keeps the parent's imports and notebook state, so it is warm and needs no pickled input.
The result is pickled: use this for slips, and the classroom's sandbox for untrusted code.
"""

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import signal
import traceback
import warnings
from collections.abc import Callable
from typing import Generic, Self, TypeVar

from autograder.core import accelerate
from autograder.core.findings import KernelError, fault

Result = TypeVar("Result")
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class Child(Generic[Result]):
    """Starts `work` at once. `doing` names it in findings, as in "Building the kernel"."""

    def __init__(self, work: Callable[[], Result], doing: str) -> None:
        self._doing = doing
        self._reader, writer = multiprocessing.Pipe(duplex=False)
        accelerate.limit_this_thread()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Jupyter always has threads
            self._pid = os.fork()
        if self._pid == 0:
            try:
                _prepare_child()
                writer.send(_outcome(work))
            finally:
                os._exit(0)
        writer.close()

    def result(self, seconds: float) -> Result:
        """The function's value. Its `KernelError`, a crash or a time-out raise `KernelError`."""
        try:
            if not self._reader.poll(seconds):
                raise fault("limit", f"{self._doing} took over {seconds:g} s and was stopped.")
            failed, value = self._reader.recv()
        except (EOFError, OSError):
            raise fault("crash", f"{self._doing} crashed ({self._stop()}).") from None
        finally:
            self._stop()
        if failed:
            raise value
        return value

    def _stop(self) -> str:
        if not self._pid:
            return ""
        pid, self._pid = self._pid, 0
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        self._reader.close()
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return signal.Signals(-code).name if code < 0 else f"exit status {code}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()


def isolated(work: Callable[[], Result], doing: str, seconds: float = 120) -> Result:
    return Child(work, doing).result(seconds)


def _prepare_child() -> None:
    faulthandler.disable()
    # A collection would visit every object of the parent's, and so copy every page.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # TVM prints native stack traces here, and a notebook would show them.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _outcome(work: Callable[[], Result]) -> tuple[bool, object]:
    try:
        return False, work()
    except KernelError as error:
        return True, error
    except BaseException:
        return True, RuntimeError(traceback.format_exc())
