"""The classes that `bench classroom` grades, made of the tests' hand-ins. Linux only."""

import contextlib
import ctypes
import os
import resource
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from autograder import check
from autograder.classroom.initialise import Choices, initialise
from autograder.exercises import find
from autograder.lessons import lesson_of, load_answers
from tests.classroom.classes import (
    ADD,
    KERNELS,
    TRANSPOSE,
    WEEK,
    Work,
    new_class,
    run,
    scores,
    solved,
)
from tests.classroom.generated import generate, grade_with_kills

Figures = dict[str, Any]
_SET_CHILD_SUBREAPER = 36


@contextlib.contextmanager
def metered(figures: Figures) -> Iterator[None]:
    """Wall time, and the processor time and peak memory of every process started inside."""
    # So that a killed parent's children count too.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    done, memory, loads = threading.Event(), [0], []

    def sample() -> None:
        while not done.wait(1):
            with contextlib.suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                memory.append(sum(process.memory_full_info().pss for process in family))
            loads.append(os.getloadavg()[0])

    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, before = time.monotonic(), used()
    threading.Thread(target=sample, daemon=True).start()
    yield
    done.set()
    with contextlib.suppress(ChildProcessError):
        while os.wait():
            pass
    figures.update(
        seconds=round(time.monotonic() - began),
        cpu_seconds=round(used() - before),
        peak_mib=max(memory) >> 20,
        load=round(sum(loads) / len(loads), 1),
        cores=os.cpu_count(),
    )


def mixed_class(students: int, folder: Path) -> Figures:
    """One student in fifteen also hands in the kernels, half of them with the slow transpose."""
    classroom = new_class(folder, kernels=True, seconds=10)
    expected = generate(classroom, students)
    conflict = "(64, 65)", "(64, 64)"
    slow = check(TRANSPOSE, load_answers(lesson_of(ADD).path, edits=[conflict])[TRANSPOSE]).score
    kernels: dict[str, tuple[float, float]] = dict.fromkeys(expected, (0, 0))
    for number, student in enumerate(list(expected)[::15]):
        work = Work(classroom, student, KERNELS).solve()
        if number % 2:
            work.answer(TRANSPOSE, solved(TRANSPOSE).replace(*conflict))
        work.add(f"STUDENT = {number}").hand_in()
        kernels[student] = find(ADD).points, slow if number % 2 else find(TRANSPOSE).points
    figures: Figures = {"students": students, "exercises": 4, "kills": 2}
    with metered(figures):
        grade_with_kills(classroom, 2 * students)
    assert 0 < slow < find(TRANSPOSE).points
    assert scores(classroom) == expected
    graded = scores(classroom, KERNELS, (ADD, TRANSPOSE))
    # A notebook that was not handed in is held, not 0, where a stray file might be the answer.
    assert {name: tuple(s or 0 for s in own) for name, own in graded.items()} == kernels
    return figures


def gemm_class(students: int, folder: Path) -> Figures:
    """Right answers, which cost most. No result is shared between students."""
    rungs = ["gemm.tma", "gemm.pipeline", "gemm.persistent", "gemm.specialise"]
    names = sorted({lesson_of(rung).name for rung in rungs})
    classroom = initialise(folder / "class", Choices(assignments={WEEK: names}))
    graded = {name: [rung for rung in rungs if lesson_of(rung).name == name] for name in names}
    for number in range(students):
        for name, exercises in graded.items():
            work = Work(classroom, f"s{number}", name).add(f"STUDENT = {number}")
            for exercise in exercises:
                work.answer(exercise, solved(exercise))
            work.hand_in()
    figures: Figures = {"students": students, "exercises": len(rungs), "kills": 0, "rungs": rungs}
    with metered(figures):
        run("autograder", "class", "grade", classroom.root)
    for name, exercises in graded.items():
        full = tuple(find(exercise).points for exercise in exercises)
        assert list(scores(classroom, name, exercises).values()) == [full] * students
    return figures
