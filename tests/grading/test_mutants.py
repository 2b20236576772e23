"""The mutants benchmark: what it edits, and that its reasons for survivors are current."""

import tomllib

import pytest

from autograder.lessons import lesson_of
from tools.bench import mutants
from tools.mutation import mutants_of


def test_only_the_solution_is_edited():
    found = mutants_of(lesson_of("memory.vector_add"), "memory.vector_add")
    assert {"if i <= n:", "if True:", "C[i] = A[i] - B[i]"} <= {mutant.name for mutant in found}
    assert len({mutant.edit[1].partition("### BEGIN")[0] for mutant in found}) == 1


def test_each_reason_is_about_a_mutant_that_exists():
    for path in mutants.REASONS.glob("*.toml"):
        for name in tomllib.loads(path.read_text(encoding="utf-8")):
            exercise_id = f"{path.name.partition('.')[0]}.{name}"
            made = {mutant.name for mutant in mutants_of(lesson_of(exercise_id), exercise_id)}
            assert mutants.reasons(exercise_id).keys() - made == set(), exercise_id


@pytest.mark.slow
def test_a_run_resumes_and_names_what_it_cannot_explain(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert (
        mutants.run("memory.chase_shared", "2")["exercises"]["memory.chase_shared"]["judged"] == 2
    )
    monkeypatch.setattr(mutants, "REASONS", tmp_path)
    row = mutants.run("memory.chase_shared")["exercises"]["memory.chase_shared"]
    assert row["judged"] == row["mutants"] and row["unexplained"] == ["if thread == 1:"]
    (log,) = tmp_path.rglob("*.jsonl")
    assert len(log.read_text().splitlines()) == row["mutants"]
