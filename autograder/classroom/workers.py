"""Workers, on this machine or on a Dask cluster, behind one `Executor`."""

import contextlib
import json
import os
import queue
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from autograder.classroom.sandbox import SandboxError, choose
from autograder.classroom.settings import Settings
from autograder.classroom.tasks import Task, Verdict
from autograder.compiler import nvrtc
from autograder.core.errors import CommandError

TASK_SECONDS = 2 * 3600  # every step has a limit of its own; this one catches a stuck judge
CONNECT_SECONDS = 60
_BYTES_PER_WORKER = 2 * 2**30
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


class LostWorker(Exception):
    pass


@dataclass(frozen=True)
class Cluster:
    scheduler: str
    tls_ca_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: int
    nvrtc: str | None = None  # its version, where that is known before any grading


class _JudgeProcess:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "autograder.classroom.judge_process"],
            env=os.environ | dict.fromkeys(_THREAD_COUNTS, "1"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        _running.add(self)

    def verdicts(self, task: Task) -> dict[str, Verdict]:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        deadline = time.monotonic() + TASK_SECONDS
        with contextlib.suppress(OSError, ValueError):
            requests.write(json.dumps(asdict(task)).encode() + b"\n")
            requests.flush()
            # Its forked children share the pipe, so its death need not close it.
            while self.process.poll() is None and time.monotonic() < deadline:
                if select.select([replies], [], [], 1)[0]:
                    return {id: Verdict(**v) for id, v in json.loads(replies.readline()).items()}
        self.stop()
        raise LostWorker(f"The judge's process ended with status {self.process.returncode}.")

    def stop(self) -> None:
        _running.discard(self)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


_running: set[_JudgeProcess] = set()
_idle: queue.SimpleQueue[_JudgeProcess] = queue.SimpleQueue()


def grade(task: Task) -> dict[str, Verdict]:
    """Runs in a thread of either executor. The work is done by a process that is kept warm."""
    try:
        judge = _idle.get_nowait()
    except queue.Empty:
        judge = _JudgeProcess()
    verdicts = judge.verdicts(task)
    _idle.put(judge)
    return verdicts


@contextlib.contextmanager
def local_workers(settings: Settings, jobs: int | None = None) -> Iterator[Workers]:
    try:
        choose(settings.sandbox)
    except SandboxError as error:
        raise CommandError(str(error)) from None
    count = jobs or max(1, min(_cores(), psutil.virtual_memory().total // _BYTES_PER_WORKER))
    if settings.speed == "measured":
        from autograder.gpu import local_card

        if not local_card():
            raise CommandError(
                "This class measures speed, and this machine has no GPU. Use --scheduler, or "
                "`class init --speed modelled`."
            )
        count = 1  # two kernels on one card would slow each other
    executor = ThreadPoolExecutor(count)
    try:
        yield Workers(executor, count, nvrtc.version())
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        for judge in list(_running):
            judge.stop()
        executor.shutdown()
        while not _idle.empty():
            _idle.get()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextlib.contextmanager
def cluster_workers(settings: Settings, cluster: Cluster) -> Iterator[Workers]:
    try:
        from distributed import Client, Security
    except ImportError:
        raise CommandError("--scheduler needs Dask: pip install 'tirx-course[cluster]'") from None
    files = {
        "tls_ca_file": cluster.tls_ca_file,
        "tls_client_cert": cluster.tls_cert,
        "tls_client_key": cluster.tls_key,
    }
    given = {name: str(path.resolve(strict=True)) for name, path in files.items() if path}
    if given and not cluster.scheduler.startswith("tls://"):
        raise CommandError("With TLS files, the scheduler's address must start with tls://.")
    # Without files here, Dask's own configuration applies.
    security = Security(require_encryption=True, **given) if given else None
    try:
        client = Client(cluster.scheduler, security=security, timeout=CONNECT_SECONDS)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise CommandError(f"Cannot reach the scheduler at {cluster.scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise CommandError(f"The scheduler at {cluster.scheduler} has no workers.") from None
        count, resources = sum(client.nthreads().values()), None
        if settings.speed == "measured":
            resources = {"GPU": 1}
            described = client.scheduler_info(n_workers=-1)["workers"].values()
            cards = [worker["resources"].get("GPU", 0) for worker in described]
            if max(cards) != 1:
                raise CommandError(
                    "This class measures speed. Start one worker for each card, with "
                    "`--resources GPU=1` and its own CUDA_VISIBLE_DEVICES."
                )
            count = int(sum(cards))
        yield Workers(client.get_executor(pure=False, resources=resources), count)
