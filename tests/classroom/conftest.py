import shutil

import pytest

from autograder.classroom import sandbox
from autograder.classroom.settings import Classroom
from tests.classroom.classes import new_class


@pytest.fixture(scope="session")
def pristine_class(tmp_path_factory):
    return new_class(tmp_path_factory.mktemp("pristine"), seconds=3)


@pytest.fixture(scope="session")
def copy_of_class(pristine_class):
    return lambda folder: Classroom.open(shutil.copytree(pristine_class.root, folder / "class"))


@pytest.fixture
def classroom(copy_of_class, tmp_path):
    return copy_of_class(tmp_path)


@pytest.fixture(scope="session")
def sandboxed():
    works, reason = sandbox.describe()
    if not works:
        pytest.skip(reason)
