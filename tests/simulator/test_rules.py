"""The rules of docs/isa-rules.md, and bugs that were reported in real kernels."""

import re
from pathlib import Path

import pytest

from autograder import simulator
from autograder.exercises import all_exercises
from tests.simulator.snippets import SNIPPETS


def each(snippets):
    return [pytest.param(s, id=s.name, marks=() if s.quick else pytest.mark.slow) for s in snippets]


@pytest.mark.parametrize("snippet", each(s for s in SNIPPETS if s.verdict))
def test_a_broken_rule_is_named_once_on_its_line(snippet):
    run = snippet.run(faulty=True)
    found = run.findings or run.notes
    told = "\n".join(f"{f.severity} {f.kind} {f.rule}: {f}" for f in found)
    assert [f"{f.severity} {f.kind}" for f in found] == [snippet.verdict], told
    assert found[0].rule == snippet.rule, told
    assert any(where.text.endswith("# here") for where in found[0].locations), told
    assert snippet.says in found[0].message


@pytest.mark.parametrize("snippet", each(SNIPPETS))
def test_the_right_version_has_no_finding_and_no_note(snippet):
    run = snippet.run(faulty=False)
    assert not run.findings + run.notes, "\n".join(map(str, run.findings + run.notes))


def test_the_manual_lists_each_rule_under_the_name_that_findings_give_it():
    package = Path(simulator.__file__).parent
    manual = (package.parents[1] / "docs" / "isa-rules.md").read_text("utf-8")
    listed = set(re.findall(r"\| `([\w-]+)` \|$", manual, re.M))
    code = "".join(path.read_text("utf-8") for path in package.rglob("*.py"))
    assert {rule for rule in listed if f'"{rule}"' not in code} == set()
    recorded = set(re.findall(r'\(error, (?:[\w.]+, |rule=)?"([\w-]+)"', code))
    taught = {rule for exercise in all_exercises() for rule in getattr(exercise, "teaches", ())}
    assert (recorded | taught | {s.rule for s in SNIPPETS if s.rule}) - listed == set()
