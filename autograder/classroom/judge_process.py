"""A worker's judge: a capped process that reads tasks and writes verdicts, a JSON line each.

It judges what sandboxed answers give, and runs no student's Python itself.
"""

import contextlib
import json
import math
import os
import resource
import sys
import tempfile
import textwrap
import time
from dataclasses import asdict, replace
from pathlib import Path

from autograder.classroom.fingerprints import fingerprint
from autograder.classroom.sandbox import SandboxError, confinement, kinds
from autograder.classroom.sandbox.host import Sandbox, SandboxedAnswer
from autograder.classroom.tasks import Task, Verdict
from autograder.core.findings import KernelError
from autograder.core.staleness import package_digest
from autograder.lessons import Cell

# Inherited by each child that loads, lowers, assembles or simulates a student's kernel.
MEMORY_BYTES = 6 * 2**30
RETRY_SECONDS = 60


class Judge:
    def __init__(self) -> None:
        self._sandbox: Sandbox | None = None
        self._setting: object = None
        self._unseen: list[str] = []
        self._obstacle, self._retry_at = "", 0.0

    def verdicts(self, task: Task) -> dict[str, Verdict]:
        self._unseen = list(map(os.path.realpath, task.unseen))
        lost: dict[Cell, KernelError] = {}
        verdicts = {}
        for exercise_id in task.exercises:
            try:
                verdicts[exercise_id] = self._verdict(task, exercise_id, lost)
            except Exception as error:
                self.close()
                reason = f"{type(error).__name__}: {str(error).strip()[-600:]}"
                verdicts[exercise_id] = Verdict(None, reason)
        return verdicts

    def _verdict(self, task: Task, exercise_id: str, lost: dict[Cell, KernelError]) -> Verdict:
        from autograder.exercises import find, private
        from autograder.gpu import local_card
        from autograder.grading import Case, judge
        from autograder.grading.producing import unpack
        from autograder.views.report import render

        if task.grader != package_digest():
            raise RuntimeError("This worker has another version of the course than the class.")
        measured = task.speed == "measured"
        if measured and not local_card():
            raise RuntimeError("Speed is to be measured, and this worker has no GPU.")
        if not self._sandbox or self._setting != (task.sandbox, task.unseen):
            self.close()
            self._sandbox = self._start(task)
            self._setting = task.sandbox, task.unseen
        cells = [replace(Cell(**fields), tags=()) for fields in task.cells]
        checked = exercise_id, task.exercises[exercise_id]
        for topic, text in task.topics.items():
            private.load(topic, text)
        produced: list[str] = []

        def provide(case: Case) -> str:
            text = answer.produce(case.shape, case.seed)
            produced[:] = produced or [text]
            return text

        with (
            SandboxedAnswer(
                self._sandbox, cells, checked, task.seconds, lost, task.topics
            ) as answer,
            tempfile.TemporaryDirectory() as folder,
        ):
            master = Path(folder, "master.py")
            master.write_text(task.master, encoding="utf-8")
            report = judge(
                find(exercise_id),
                provide,
                secret=task.secret,
                speed="measured" if measured else "modelled",
                master=master if task.master else None,
                strict=task.strict,
            )
        if not math.isfinite(report.score):
            raise ValueError(f"The score came out as {report.score}.")
        kinds = list(dict.fromkeys(finding.kind for finding in report.findings))
        html = str(render(report))
        share = report.score / report.points
        causes = [_gist(finding.message) for finding in report.findings]
        lines = fingerprint(unpack(produced[0]).payload) if produced else []
        return Verdict(share, str(report), html, report.speed, kinds, report.nvrtc, causes, lines)

    def blindfold(self) -> None:
        """Runs in each forked child, where a kernel could make the compiler `#include` a file."""
        if sys.platform == "linux" and self._unseen:
            with contextlib.suppress(OSError):  # this kernel has no Landlock
                confinement.hide_files(kinds.readable(), self._unseen)

    def _start(self, task: Task) -> Sandbox:
        # Failing takes seconds, which a whole class would pay for every exercise.
        if time.monotonic() < self._retry_at:
            raise SandboxError(self._obstacle)
        try:
            return Sandbox(task.sandbox, task.unseen)
        except SandboxError as error:
            self._obstacle, self._retry_at = str(error), time.monotonic() + RETRY_SECONDS
            raise

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
        self._sandbox = None


def _gist(message: str) -> str:
    """A finding without its indented lines, which quote the student's code."""
    prose = " ".join(line for line in message.split("\n") if not line.startswith(" "))
    return textwrap.shorten(prose, 400, placeholder="…")


def main() -> None:
    with contextlib.suppress(ValueError):  # it is lower already
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, hard))
    package_digest()  # of the code as it is when it is imported
    judge = Judge()
    os.register_at_fork(after_in_child=judge.blindfold)
    with (
        contextlib.closing(judge),
        contextlib.suppress(BrokenPipeError),
        open(os.dup(1), "w") as out,
    ):
        os.dup2(2, 1)  # stray prints must not reach the replies
        for line in sys.stdin:
            verdicts = judge.verdicts(Task(**json.loads(line)))
            print(json.dumps({id: asdict(v) for id, v in verdicts.items()}), file=out, flush=True)


if __name__ == "__main__":
    main()
