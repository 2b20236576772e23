import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from autograder.gpu import Bundle, bundle
from autograder.gpu.bundle import BadFile
from autograder.gpu.jobs import Job, Output, Random
from autograder.gpu.rivals import refusals
from autograder.grading.job_folder import run_folder
from tests.gpu.bundles import fake_bundle


def test_a_bundle_survives_a_file_and_is_byte_stable(tmp_path):
    original = fake_bundle("accumulate")
    original.save(tmp_path / "a.bundle")
    assert Bundle.load(tmp_path / "a.bundle") == original
    assert (tmp_path / "a.bundle").read_bytes() == original.to_bytes()


def test_other_files_are_refused_by_name(monkeypatch):
    data = fake_bundle("accumulate").to_bytes()
    for damaged in (b"", b"text", data[:-30]):
        with pytest.raises(BadFile, match="a.bundle is not a bundle"):
            Bundle.from_bytes(damaged, "a.bundle")
    with pytest.raises(BadFile, match="damaged"):
        Bundle.from_bytes(bundle.pack("bundle", {}, {}))
    monkeypatch.setattr(bundle, "VERSION", 1)
    with pytest.raises(BadFile, match="version 2 bundle; this reads up to 1"):
        Bundle.from_bytes(data)


def test_a_folder_runs_to_the_end_past_bad_jobs(fake_card, tmp_path):
    adder = fake_bundle("add")
    plan = adder.plan
    operands = [plan.operands[i] for i in (0, 0, 1)]
    adder = replace(adder, plan=replace(plan, operands=operands))
    x, y = Random((200_000,), "float32", seed=3), Output((200_000,), "float32")
    Job(fake_bundle("fault"), [x, y, 1.0]).save(tmp_path / "1.job")
    (tmp_path / "2.job").write_text("not a job")
    Job(adder, [x, y, 1.0]).save(tmp_path / "3.job")
    Job(adder, [np.ones(4, "float32"), Output((4,), "float32"), 1.0]).save(tmp_path / "4.job")

    run_folder(tmp_path, tmp_path / "out" / "result.json")
    jobs = json.loads((tmp_path / "out" / "result.json").read_text())["jobs"]
    assert "outside its memory" in jobs["1"]["error"]
    assert "is not a job" in jobs["2"]["error"]
    assert jobs["3"]["seconds"] == pytest.approx(1e-6)
    outputs = np.load(tmp_path / "out" / "result.npz")
    assert np.array_equal(outputs["3/y"], 2 * x.array()[y.kept()])
    assert outputs["4/y"].tolist() == [2] * 4


def test_checking_a_job_needs_no_compiler():
    code = (
        "import sys; sys.modules |= dict.fromkeys(['tvm', 'boltons', 'numba', 'platformdirs']);"
        "from autograder.grading.job_case import Case;"
        "from autograder.exercises import all_exercises; all_exercises();"
        "print(Case('memory.vector_add', {'n': 4}).fault([None] * 3))"
    )
    assert "never written" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_the_runner_needs_neither_the_compiler_nor_torch(fake_card):
    code = (
        "import sys, autograder.gpu.__main__, autograder.gpu.stopwatch, autograder.gpu.rivals;"
        "print([m for m in ('tvm', 'torch', 'autograder.compiler') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_rival_that_fails_is_named_with_its_reason():
    def refuse():
        raise RuntimeError("No available kernel.\nAborting execution.")

    assert refusals({"picky": refuse, "willing": lambda: None}) == {"picky": "No available kernel."}
