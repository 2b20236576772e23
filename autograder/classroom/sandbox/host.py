"""Outside the sandbox: start guests, ask them for data, and stop them at their limits."""

import contextlib
import json
import select
import signal
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import psutil

from autograder.classroom.sandbox.kinds import SandboxError, choose, launch, with_answers
from autograder.core.findings import KernelError, Location, fault
from autograder.lessons import Cell

REPLY_BYTES = 64 * 2**20
LOST_CELLS = 4
_PATIENCE_SECONDS = 1200  # on the clock, for what can only be slow on an overloaded machine
_POLL_SECONDS = 0.1


class Sandbox:
    """A warm process that runs one guest at a time."""

    def __init__(self, kind: str, unseen: Sequence[str]) -> None:
        kind, unseen = choose(kind), with_answers(unseen)
        self._control, theirs = socket.socketpair()
        with theirs:
            arguments = ["-m", f"{__package__}.guest", str(theirs.fileno()), kind, *unseen]
            self._process = launch(kind, unseen, arguments, keep=[theirs.fileno()])
        self._control.settimeout(_PATIENCE_SECONDS)
        assert self._process.stderr
        with self._process.stderr as errors:
            if not self._control.recv(16):
                complaint = errors.read().decode(errors="replace")[-1000:]
                self.close()
                raise SandboxError(f"The sandbox did not start: {complaint}")

    def start_guest(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"+"], [theirs.fileno()])
        return ours

    def guest_process(self) -> psutil.Process:
        return psutil.Process(self._process.pid).children(recursive=True)[-1]

    def stop_guest(self) -> str:
        """Kill the guest if it still lives, and say how it ended."""
        self._control.sendall(b"-")
        if not (reply := self._control.recv(16)):
            raise SandboxError("The sandbox died.")
        code = int(reply)
        return signal.strsignal(-code) or "a signal" if code < 0 else f"exit status {code}"

    def close(self) -> None:
        self._control.close()
        self._process.wait()


class SandboxedAnswer:
    """One exercise's answer, in a fresh guest that has run the student's cells.

    A cell that kills the guest or outlasts its time is left out, and the rest are run again.
    `lost` maps such cells to what happened; share it among the exercises of a notebook.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        cells: Sequence[Cell],
        exercise: tuple[str, str],  # its id, and the name that is checked
        seconds: float,
        lost: dict[Cell, KernelError],
        topics: Mapping[str, str] | None = None,  # the class's own, as text
    ) -> None:
        self._topics = topics or {}
        self._sandbox, self._cells, self._seconds, self._lost = sandbox, cells, seconds, lost
        self._id, self._name = exercise
        self._channel: socket.socket | None = None

    def produce(self, shape: Any, seed: int) -> str:
        """What the answer gives for one case. The student's faults raise `KernelError`."""
        while not self._channel:
            self._load()
        self._send({"shape": dict(shape), "seed": seed})
        produced = self._receive("Your answer").get("produced")
        if not isinstance(produced, str):
            raise self._garbled("Your answer")
        return produced

    def _load(self) -> None:
        own = [cell for cell in self._cells if (cell.role, cell.subject) == ("answer", self._id)]
        if own and own[-1] in self._lost:
            raise self._lost[own[-1]]
        if len(self._lost) > LOST_CELLS:
            raise fault("limit", f"More than {LOST_CELLS} cells hung or ended their process.")
        cells = [cell for cell in self._cells if cell not in self._lost]
        self._start()
        job = {"exercise": self._id, "name": self._name, "topics": self._topics}
        self._send(job | {"cells": list(map(asdict, cells))})
        running = None
        try:
            for index, cell in enumerate(cells):
                if self._receive("This cell") != {"cell": index}:
                    raise self._garbled("This cell")
                running = cell
            if self._receive("This cell") != {"loaded": True}:
                raise self._garbled("This cell")
        except KernelError as error:
            if running is None:
                raise SandboxError(f"The guest failed before any cell ran: {error}") from None
            place = Location(running.file, 1, running.source.partition("\n")[0])
            self._lost[running] = fault(error.finding.kind, error.finding.message, place)

    def _start(self) -> None:
        self._channel, self._unread = self._sandbox.start_guest(), bytearray()
        self._channel.settimeout(_PATIENCE_SECONDS)
        if (greeting := self._channel.recv(4096)) != b'{"confined": true}\n':
            self.close()
            raise SandboxError(f"The guest could not be confined: {greeting!r}")
        self._guest = self._sandbox.guest_process()

    def _send(self, request: dict[str, Any]) -> None:
        """Each request starts the guest's allowance of time afresh."""
        assert self._channel
        self._began, self._asleep, self._used_before = time.monotonic(), 0.0, self._used()
        with contextlib.suppress(ConnectionError):  # the reply will say how the guest ended
            self._channel.sendall(json.dumps(request).encode() + b"\n")

    def _used(self) -> float:
        return float(sum(self._guest.cpu_times()[:2]))

    def _receive(self, subject: str) -> dict[str, Any]:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            if searched > REPLY_BYTES:
                self.close()
                raise fault("limit", f"{subject} produced over {REPLY_BYTES >> 20} MiB.")
            self._read_more(subject)
        line, self._unread = self._unread[:end], self._unread[end + 1 :]
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(message := json.loads(line), dict):
                return message
        raise self._garbled(subject)

    def _read_more(self, subject: str) -> None:
        """Time spent computing or asleep counts. Waiting for a processor does not."""
        assert self._channel
        if select.select([self._channel], [], [], _POLL_SECONDS)[0]:
            try:
                chunk = self._channel.recv(2**20)
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise fault("crash", f"{subject} ended its process ({self.close()}).")
            self._unread += chunk
        elif self._guest.status() == psutil.STATUS_SLEEPING:
            self._asleep += _POLL_SECONDS
        if self._used() - self._used_before + self._asleep > self._seconds:
            self.close()
            raise fault("limit", f"{subject} took over {self._seconds:g} s and was stopped.")
        if time.monotonic() - self._began > _PATIENCE_SECONDS + self._seconds:
            raise SandboxError("The machine was too busy to run the answer.")

    def _garbled(self, subject: str) -> KernelError:
        self.close()
        return fault("crash", f"{subject} interfered with the grader's messages.")

    def close(self) -> str:
        if not self._channel:
            return ""
        channel, self._channel = self._channel, None
        with channel:
            return self._sandbox.stop_guest()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
