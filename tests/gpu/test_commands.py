import json
from dataclasses import replace

import pytest

from autograder.commands import doctor
from autograder.commands.cli import main
from autograder.gpu import worker
from autograder.gpu.arguments import as_numpy
from autograder.gpu.jobs import Job
from autograder.grading.job_case import Case


@pytest.fixture
def only_the_card(monkeypatch):
    rows = [row for row in doctor.ABILITIES if "card" in row[0]]
    monkeypatch.setattr(doctor, "ABILITIES", rows)


def test_doctor_names_the_card(fake_card, only_the_card, capsys):
    assert main(["doctor"]) == 0
    assert "yes  Fake H100 (sm_90a, 132 SMs)" in capsys.readouterr().out


def test_doctor_explains_an_old_driver(fake_card, only_the_card, monkeypatch, capsys):
    monkeypatch.setenv("FAKE_CARD_VERSION", "12080")
    assert main(["doctor"]) == 0
    assert "Install driver 580 or newer. Checks use the simulator" in capsys.readouterr().out


@pytest.mark.slow
def test_doctor_fails_only_when_the_course_cannot_be_taken(monkeypatch, capsys):
    assert main(["doctor"]) == 0
    monkeypatch.setattr(doctor, "_python", lambda code: (False, "ImportError: tvm"))
    assert main(["doctor"]) == 1
    assert "no   ImportError: tvm" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ([], "no NVIDIA driver"),
        (["--pack", "A100", "jobs"], "one of B200, H100"),
        (["hoper", "--pack", "H100", "jobs"], "'hoper' is not a topic"),
    ],
)
def test_confirm_refuses_clearly(monkeypatch, tmp_path, capsys, arguments, says):
    monkeypatch.setattr(worker, "has_driver", lambda: False)
    monkeypatch.chdir(tmp_path)
    assert main(["confirm", *arguments]) == 1
    assert says in capsys.readouterr().err


@pytest.mark.slow
def test_confirm_packs_what_the_card_can_run(fake_card, tmp_path, capsys):
    only = ["memory.transpose", "engines.mma"]
    assert main(["confirm", *only, "--pack", "H100", str(tmp_path)]) == 0
    assert "engines.mma: skipped" in capsys.readouterr().err
    conflicted, _, padded = (Job.load(path) for path in sorted(tmp_path.glob("*.job")))
    assert conflicted.shape == padded.shape
    assert conflicted.bundle.cubin != padded.bundle.cubin


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "status"), [("add", 0), ("idle", 1)])
def test_confirm_checks_outputs(fake_card, monkeypatch, tmp_path, kernel, status):
    from autograder.commands import confirming

    def renamed(func, arch, bundle=confirming.bundle):
        made = bundle(func, arch)
        return replace(made, plan=replace(made.plan, symbol=f"{kernel}_kernel"))

    monkeypatch.setattr(confirming, "bundle", renamed)
    result = tmp_path / "result.json"
    assert main(["confirm", "memory.vector_add", "--result", str(result)]) == status
    entry = json.loads(result.read_text())["jobs"]["memory.vector_add"]
    assert ("never written" in entry.get("error", "")) == bool(status)


def test_a_case_finds_wrong_outputs_and_changed_inputs():
    case = Case("hopper.wgmma", {"n": 32, "k": 64})
    a, b, _ = (as_numpy(tensor).copy() for tensor in case.arguments.values())
    d = a.astype("float32") @ b.astype("float32").T
    assert case.fault([a, b, d]) is None
    d[63, 31] += 1
    assert "1 of the 2,048 elements of `D`" in case.fault([a, b, d])
    assert "writes to `B`, which is an input" in case.fault([a, -b, d])
