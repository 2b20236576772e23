"""Inside the sandbox: a warm process that forks one confined guest for each exercise.

The warm process never sees a notebook or a case, so a guest inherits nothing of another student.
"""

import contextlib
import json
import os
import random
import signal
import socket
import sys
from collections.abc import Iterator
from importlib import import_module
from pkgutil import walk_packages
from typing import Any, NoReturn

import numpy as np
import torch

import autograder
from autograder.classroom.sandbox import confinement, kinds, oracles
from autograder.exercises import find, private
from autograder.exercises.spec import ValueExercise
from autograder.grading.producing import produce_here
from autograder.lessons import Cell
from autograder.lessons.answers import run_notebook
from autograder.lessons.needs import with_needed_exploration


def serve(control: socket.socket, kind: str, unseen: list[str]) -> None:
    _warm_up(kind)
    readable = kinds.readable()
    os.dup2(1, 2)  # from here on, nobody reads what is printed
    control.sendall(b"ready\n")
    while channels := socket.recv_fds(control, 1, 1)[1]:
        if (pid := os.fork()) == 0:
            _be_guest(channels[0], kind, readable, unseen)
        os.close(channels[0])
        try:
            control.recv(1)  # the order to stop, or the judge's death
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        control.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _warm_up(kind: str) -> None:
    """Import what lessons import, so that no guest spends its time on it."""
    if kind != "none":
        import_module("pyseccomp")
    import_module("IPython.core.inputtransformer2")
    for name in autograder.__all__:
        getattr(autograder, name)
    for package in (import_module(f"autograder.{name}") for name in ("exercises", "kit", "views")):
        for module in walk_packages(package.__path__, f"{package.__name__}."):
            with contextlib.suppress(Exception):  # it matters only to a cell that imports it
                import_module(module.name)


def _be_guest(channel: int, kind: str, readable: list[str], unseen: list[str]) -> NoReturn:
    def send(message: dict[str, Any]) -> None:
        replies.write(json.dumps(message) + "\n")
        replies.flush()

    try:
        os.closerange(3, channel)
        os.closerange(channel + 1, 2**16)
        with open(channel, closefd=False) as requests, open(channel, "w") as replies:
            try:
                _confine(kind, readable, unseen)
            except Exception as error:
                send({"failed": repr(error)})
                raise
            send({"confined": True})
            job = json.loads(requests.readline())

            def announced() -> Iterator[Cell]:
                for index, cell in enumerate(cells):
                    send({"cell": index})
                    yield cell

            cells = with_needed_exploration([Cell(**fields) for fields in job["cells"]])
            for topic, text in job.pop("topics").items():
                private.load(topic, text)
            exercise = find(job["exercise"])
            if isinstance(exercise, ValueExercise):
                oracles.withhold(exercise.fault, exercise.observe)
            answer = run_notebook(announced(), {exercise.id: job["name"]})[exercise.id]
            send({"loaded": True})
            for case in map(json.loads, requests):
                send({"produced": produce_here(exercise, answer, case["shape"], case["seed"])})
    finally:
        os._exit(0)


def _confine(kind: str, readable: list[str], unseen: list[str]) -> None:
    # So that a regrade gives the same score to an answer that draws random numbers.
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    sys.dont_write_bytecode = True
    confinement.cap_resources()
    if kind == "landlock":
        confinement.restrict_files(readable, unseen)
    if kind != "none":
        confinement.restrict_system_calls()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], sys.argv[3:])
