"""The `lab` fixture: JupyterLab on loopback, and a Chromium page that drives it."""

import os
import shutil
from pathlib import Path

import pytest

from tests.browser.lab import Lab, serving


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module")
def browser():
    # One per module, as Playwright's event loop would otherwise outlive the browser tests.
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 1000})
    yield page
    page.close()


@pytest.fixture
def lab(page, tmp_path):
    root = tmp_path / "lab"
    root.mkdir()
    with serving(["jupyterlab", "--no-browser"], root, tmp_path / "jupyter") as server:
        yield Lab(page, root, server)
