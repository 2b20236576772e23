import json
from pathlib import Path

import nbformat
import pytest

from autograder.commands.cli import main
from autograder.grading import checking
from tests.grading.toys import SQUARE
from tools import bench


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.setattr(checking, "find", lambda exercise_id: SQUARE)

    def save(source):
        cells = map(nbformat.v4.new_code_cell, [source, f'check("{SQUARE.id}", square)'])
        nbformat.write(nbformat.v4.new_notebook(cells=list(cells)), tmp_path / "mine.ipynb")
        return str(tmp_path / "mine.ipynb")

    return save


def test_list_names_each_exercises_master(capsys):
    assert main(["list", "--json"]) == 0
    first = json.loads(capsys.readouterr().out)[0]
    assert first["id"] == "memory.vector_add" and first["notebook"].endswith(".ipynb")
    assert first["id"] in Path(first["master"]).read_text()


@pytest.mark.parametrize(("result", "score", "status"), [("n * n", 2, 0), ("n + n", 0, 1)])
def test_check_exits_zero_only_on_full_marks(notebook, capsys, result, score, status):
    path = notebook(f"print('noise')\ndef square(n):\n    return {result}")
    assert main(["check", path, "--json"]) == status
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["id"], row["score"], row["points"]) == (SQUARE.id, score, 2)


def test_check_names_a_file_that_it_cannot_use_and_goes_on(notebook, tmp_path, capsys):
    (tmp_path / "cut.ipynb").write_text('{"cells": [')
    right = notebook("def square(n):\n    return n * n")
    assert main(["check", str(tmp_path / "cut.ipynb"), right]) == 1
    output = capsys.readouterr()
    assert "cut.ipynb" in output.err and "Total: 2 of 2" in output.out


def test_check_survives_a_cell_that_crashes(notebook, capsys):
    assert main(["check", notebook("import os\nos.abort()")]) == 1
    assert "crashed" in capsys.readouterr().err


def test_the_benchmarks_page_marks_a_missed_target(tmp_path, monkeypatch):
    monkeypatch.setattr(bench, "DOCS", tmp_path)
    row = dict(id="gemm.tile", first_verdict=1, seconds=9, cpu_seconds=9, gigabytes=1, other_load=0)
    (tmp_path / "results").mkdir()
    (tmp_path / "results/checks.json").write_text(json.dumps({"machine": "m", "rows": [row]}))
    assert main(["bench", "--tables"]) == 0
    assert "| gemm.tile | 1.0 | 9.0 (over 4) |" in (tmp_path / "benchmarks.md").read_text()
