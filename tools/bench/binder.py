"""Whether Binder's 2 GB holds JupyterLab, three lessons that have been run, and their checks."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import psutil
from jupyter_client.blocking.client import BlockingKernelClient

from autograder.core.errors import CommandError
from autograder.core.tables import markdown_table
from autograder.lessons import Lesson, lesson_of
from autograder.lessons.masters import solution_of

TITLE = "Memory on Binder"
SUBJECTS = "exercises"
LIMIT_GIGABYTES = 2
_CHECKS = Path(__file__).parents[2] / "docs/results/checks.json"


def run(*exercises: str) -> dict[str, Any]:
    """Run the lessons of `exercises`, by default the three whose checks need the most memory."""
    chosen = list(dict.fromkeys(map(lesson_of, exercises))) or _heaviest_lessons()
    with tempfile.TemporaryDirectory() as scratch, _lab(Path(scratch)) as (process, server):
        rows = [{"after": "JupyterLab", **_peak_of(process, lambda: None)}]
        for lesson in chosen:
            kernel = _start_kernel(server, Path(scratch))
            peak = _peak_of(process, lambda k=kernel, x=lesson: _run_all(k, x))
            rows.append({"after": f"{lesson.module}/{lesson.name}", **peak})
            kernel.stop_channels()
    return {"version": 1, "rows": rows}


def table(result: dict[str, Any]) -> str:
    rows = [
        [row["after"], *(f"{row[key]:.2f}" for key in ("idle", "peak", "peak_with_files"))]
        for row in result["rows"]
    ]
    headings = ("Also open", "Idle, GB", "Peak, GB", "Peak with mapped files, GB")
    return (
        f"Binder allows {LIMIT_GIGABYTES} GB. A real JupyterLab server runs every cell of each "
        "lesson, solved, and leaves its kernel open; the heaviest check comes last. Memory is the "
        "anonymous and shared pages of the server, its kernels and their children, each counted "
        "once and sampled five times a second. Mapped files are libraries, whose pages Linux "
        f"drops before it stops a process.\n\n{markdown_table(headings, rows)}"
    )


def _heaviest_lessons() -> list[Lesson]:
    rows = sorted(json.loads(_CHECKS.read_bytes())["rows"], key=lambda row: -row["gigabytes"])
    return list(dict.fromkeys(lesson_of(row["id"]) for row in rows))[2::-1]


@contextmanager
def _lab(folder: Path) -> Iterator[tuple[psutil.Process, dict[str, Any]]]:
    command = [sys.executable, "-m", "autograder", "lab", str(folder / "mine"), "--no-browser"]
    environment = os.environ | {"JUPYTER_RUNTIME_DIR": str(folder)}
    process = psutil.Popen([*command, "--port=0"], env=environment, stderr=subprocess.DEVNULL)
    try:
        server = None
        while not server:
            if process.poll() is not None:
                raise CommandError("JupyterLab did not start.")
            time.sleep(0.2)
            with suppress(StopIteration, ValueError):
                server = json.loads(next(folder.glob("jpserver-*.json")).read_bytes())
        yield process, server
    finally:
        process.terminate()
        process.wait()


def _start_kernel(server: dict[str, Any], folder: Path) -> BlockingKernelClient:
    request = Request(f"{server['url']}api/kernels?token={server['token']}", b"{}")
    started = json.load(build_opener(ProxyHandler({})).open(request))
    kernel = BlockingKernelClient()
    kernel.load_connection_file(str(folder / f"kernel-{started['id']}.json"))
    kernel.start_channels(hb=False)
    return kernel


def _run_all(kernel: BlockingKernelClient, lesson: Lesson) -> None:
    for cell in lesson.cells:
        if cell.kind == "code":
            source = solution_of(cell.source)
            reply = kernel.execute_interactive(source, output_hook=lambda _: None)["content"]
            if reply["status"] != "ok":
                raise CommandError(f"{cell.file}, line {cell.line}: {reply['evalue']}")


def _peak_of(server: psutil.Process, work: Any) -> dict[str, float]:
    samples, done = [_in_use(server)], threading.Event()

    def sample() -> None:
        while not done.wait(0.2):
            samples.append(_in_use(server))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    peak = max(samples)
    return {"idle": _in_use(server), "peak": peak, "peak_with_files": peak + _mapped(server)}


def _in_use(server: psutil.Process) -> float:
    kibibytes = 0
    for process in (server, *server.children(recursive=True)):
        with suppress(OSError):  # it has just ended
            for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines():
                if line.startswith(("Pss_Anon", "Pss_Shmem")):
                    kibibytes += int(line.split()[1])
    return kibibytes * 1024 / 1e9


def _mapped(server: psutil.Process) -> float:
    files: dict[str, int] = {}
    for process in (server, *server.children(recursive=True)):
        for area in process.memory_maps():
            files[area.path] = max(files.get(area.path, 0), area.rss - area.anonymous)
    return sum(files.values()) / 1e9
