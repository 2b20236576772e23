"""A two-exercise course, which tests revise as an author would."""

import pytest

from autograder.lessons.personal import PersonalCopy
from autograder.study.updating import make_or_update
from tests.study.small_course import MASTER, release


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A personal copy, entered as its notebooks' kernels enter it."""
    folder = tmp_path / "my course"
    make_or_update(folder, release(tmp_path, {"01_first": MASTER}))
    monkeypatch.chdir(folder / "1_memory")
    return PersonalCopy(folder)
