"""What makes a stored result stale, and what keeps next year's install the same."""

import shutil
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from autograder.core.files import PACKAGE
from autograder.core.staleness import DECIDES_NO_SCORE, DECIDES_NO_TIME, package_digest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("changed", "regrades", "retimes"),
    [
        ("gpu/stopwatch.py", True, False),
        ("core/findings.py", True, True),
        ("timing/work.py", True, True),
        ("a_new_package/rules.py", True, True),
        ("exercises/hints/memory.toml", False, False),
        ("views/report.py", False, False),
        ("timing/.ipynb_checkpoints/work.py", False, False),
    ],
)
def test_a_change_stales_what_it_can_affect(tmp_path, changed, regrades, retimes):
    copy = tmp_path / "autograder"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / changed).parent.mkdir(parents=True, exist_ok=True)
    with open(copy / changed, "a") as file:
        file.write("# changed\n")
    for left_out, stale in ((DECIDES_NO_SCORE, regrades), (DECIDES_NO_TIME, retimes)):
        assert (package_digest(left_out, copy) != package_digest(left_out)) == stale


def test_every_dependency_is_pinned_at_a_version_that_it_allows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = sum(project["optional-dependencies"].values(), project["dependencies"])
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    lines += yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"][-1]["pip"]
    pins = [Requirement(line) for line in lines if line[0] not in "#-"]
    assert not any(pin.url for pin in pins)
    versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    for requirement in map(Requirement, needed):
        assert versions[canonicalize_name(requirement.name)] in requirement.specifier
