"""What an answer can do in each sandbox, tried on this test's own files, server and process."""

import json
import os
import socket
import subprocess
import sys

import pytest

from autograder.classroom.generate import notebook_text, source_notebook
from autograder.classroom.sandbox import SandboxError, choose, kinds, oracles
from autograder.classroom.sandbox.host import Sandbox, SandboxedAnswer
from autograder.classroom.settings import Settings
from autograder.classroom.workers import local_workers
from autograder.core.errors import CommandError
from autograder.core.findings import KernelError
from autograder.core.isolation import isolated
from autograder.exercises import all_exercises, find
from autograder.exercises.spec import ValueExercise
from autograder.grading import plan
from autograder.grading.producing import unpack
from autograder.lessons import Cell, lesson_of, lessons, load_answers
from autograder.lessons.notebooks import read_notebook
from tests.classroom.classes import PATIENCE, SECTORS

slow = pytest.mark.slow
# A folder that the sandbox would show, were it not named as unseen, and its neighbour.
UNSEEN, SEEN = (os.path.dirname(module.__file__) for module in (pytest, json))


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"])
def sandbox(request):
    try:
        choose(request.param)
    except SandboxError as error:
        pytest.skip(str(error))
    sandbox = Sandbox(request.param, [UNSEEN])
    yield sandbox
    sandbox.close()


def attempt(sandbox, *body, seconds=60):
    """The product of an answer with this body."""
    source = "\n    ".join(["def answer(**shape):", "import os, socket, time", *body, "return 7"])
    cells = [Cell("code", source, "answer", SECTORS, file="cell 1")]
    with SandboxedAnswer(sandbox, cells, (SECTORS, "answer"), seconds, {}) as answer:
        return unpack(answer.produce({}, 0))


def refused(sandbox, *body):
    finding = attempt(sandbox, *body).finding
    return finding and any(
        cause in finding.message for cause in ("PermissionError", "FileNotFoundError")
    )


@slow
def test_an_answer_can_import_and_compute(sandbox):
    product = attempt(
        sandbox,
        "import fractions, numpy, torch, autograder.kit.gemm",
        "assert (torch.ones(300, 300) @ torch.ones(300, 300)).sum() == numpy.int64(300) ** 3",
        f"open({SEEN!r} + '/__init__.py').read()",
    )
    assert product.finding is None and "7" in product.payload


@slow
@pytest.mark.parametrize("sandbox", ["landlock"], indirect=True)
@pytest.mark.parametrize("lesson", lessons(), ids=lambda lesson: lesson.name)
def test_every_lesson_runs_in_the_sandbox(sandbox, lesson, tmp_path):
    (path := tmp_path / "solved.ipynb").write_text(notebook_text(source_notebook(lesson)))
    cells = read_notebook(path, alone=True).cells
    last = list(lesson.exercises)[-1]
    for exercise_id, name in lesson.exercises.items():
        if exercise_id != last and not isinstance(find(exercise_id), ValueExercise):
            continue  # one kernel shows that the lesson's cells and imports work here
        case = plan(find(exercise_id))[0]
        with SandboxedAnswer(sandbox, cells, (exercise_id, name), 60, {}) as answer:
            product = unpack(answer.produce(case.shape, case.seed))
        assert product.finding is None and product.payload, exercise_id


@slow
@pytest.mark.parametrize(
    "exercise", [e for e in all_exercises() if isinstance(e, ValueExercise)], ids=lambda e: e.id
)
def test_an_oracle_is_withheld_and_the_solution_needs_none(exercise):
    case = plan(exercise)[0]

    def in_a_guest():
        oracles.withhold(exercise.fault, exercise.observe)
        answer = load_answers(lesson_of(exercise.id).path)[exercise.id]
        observed = exercise.observe(answer, case.shape, case.seed)
        with pytest.raises(KernelError, match="the course's own checker"):
            exercise.fault(observed, case.shape, case.seed)

    isolated(in_a_guest, "Trying it", PATIENCE)


@slow
def test_other_files_cannot_be_read(sandbox, tmp_path):
    (tmp_path / "secret").write_text("secret")
    for path in (tmp_path / "secret", lesson_of(SECTORS).path, __file__, f"{UNSEEN}/__init__.py"):
        assert refused(sandbox, f"open({str(path)!r}).read()"), path


@slow
@pytest.mark.parametrize(
    "change",
    [
        "open({}, 'a')",
        "os.remove({})",
        "os.truncate({}, 0)",
        "os.chmod({}, 0)",
        "os.mkdir({} + '2')",
    ],
)
def test_no_file_can_be_changed(sandbox, tmp_path, change):
    (book := tmp_path / "book").write_text("grades")
    assert refused(sandbox, change.format(repr(str(book))))
    assert book.read_text() == "grades" and list(tmp_path.iterdir()) == [book]


@slow
def test_there_is_no_network(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert refused(sandbox, f"socket.socket().connect({server.getsockname()})")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@slow
def test_no_process_can_be_made_or_signalled(sandbox):
    assert refused(sandbox, "os.fork() or os._exit(0)")
    thread = attempt(sandbox, "import threading", "threading.Thread(target=int).start()")
    assert "can't start new thread" in thread.finding.message
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        assert refused(sandbox, f"os.kill({bystander.pid}, 0)")
        bystander.communicate(b"\n")


@slow
def test_nothing_is_inherited_from_the_grader_or_the_last_student(sandbox):
    attempt(sandbox, "os.left_behind = 1")
    checks = "assert not hasattr(os, 'left_behind') and 'PYTEST_VERSION' not in os.environ"
    assert attempt(sandbox, checks).finding is None


@slow
def test_random_answers_repeat(sandbox):
    draw = (
        "import random, numpy, torch",
        "print(random.random(), numpy.random.rand(), torch.rand(1))",
    )
    assert attempt(sandbox, *draw).printed == attempt(sandbox, *draw).printed != ""


@slow
def test_memory_is_capped(sandbox):
    assert "memory" in attempt(sandbox, "bytearray(3 * 2**30)").finding.message.lower()
    lift = "import resource", "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))"
    assert attempt(sandbox, *lift).finding


@slow
@pytest.mark.parametrize("hang", ["while True: pass", "time.sleep(1e6)"])
def test_time_is_capped(sandbox, hang):
    with pytest.raises(KernelError, match="took over 0.5 s"):
        attempt(sandbox, hang, seconds=0.5)


@slow
@pytest.mark.parametrize(
    ("reply", "complaint"), [("b'x' * 2**20", "produced over 64 MiB"), ("b'[]\\n'", "interfered")]
)
def test_replies_are_capped_and_checked(sandbox, reply, complaint):
    channel = "fd = next(n for n in range(3, 64) if os.path.exists(n))"
    with pytest.raises(KernelError, match=complaint):
        attempt(sandbox, channel, f"while True: os.write(fd, {reply})")


def test_grading_is_refused_without_a_sandbox_unless_opted_out(monkeypatch):
    monkeypatch.setattr(kinds, "_obstacle", lambda kind: "blocked")
    assert kinds.describe()[0] is False
    with pytest.raises(CommandError, match="--no-sandbox"), local_workers(Settings()):
        pass
    with local_workers(Settings(sandbox="none"), jobs=1) as workers:
        assert workers.count == 1


def test_landlock_stands_in_where_bubblewrap_is_blocked(monkeypatch):
    monkeypatch.setattr(kinds, "_obstacle", {"bubblewrap": "blocked"}.get)
    assert kinds.describe() == (True, "Landlock with seccomp")
