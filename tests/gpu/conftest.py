import json
from pathlib import Path

import pytest

from autograder.gpu import worker


@pytest.fixture(autouse=True)
def forget_the_card():
    def forget():
        worker.require_card.cache_clear()
        worker.local_card.cache_clear()

    forget()
    yield
    forget()


@pytest.fixture
def fake_card(monkeypatch, tmp_path):
    """Give worker processes the fake driver. Calling the fixture reads the driver's log."""
    pytest.importorskip("cuda.bindings")
    log = tmp_path / "driver.log"
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "fake_driver"))
    monkeypatch.setenv("FAKE_CARD_LOG", str(log))
    monkeypatch.setattr(worker, "has_driver", lambda: True)
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]
