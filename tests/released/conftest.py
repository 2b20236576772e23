import tarfile
from pathlib import Path

import pytest


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def held(request, tmp_path):
    """What users of one release hold, as `tools/record_release.py` kept it."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    settings = tmp_path / "class/nbgrader_config.json"
    settings.write_text(settings.read_text().replace("UNPACKED", str(tmp_path)))
    return tmp_path
