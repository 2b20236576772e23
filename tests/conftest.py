"""Every test, and every process it starts, gets a scratch home folder and one BLAS thread."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_SETTINGS_PREFIXES = ("XDG_", "JUPYTER", "IPYTHON")


def pytest_configure(config):
    # Not a fixture: NumPy and Jupyter read these when a test module is imported.
    patch = pytest.MonkeyPatch()
    home = tempfile.mkdtemp(prefix="tirx-home-")
    for name in [name for name in os.environ if name.startswith(_SETTINGS_PREFIXES)]:
        patch.delenv(name)
    patch.setenv("HOME", home)
    patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in _THREAD_COUNTS:
        patch.setenv(name, "1")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    config.add_cleanup(patch.undo)
