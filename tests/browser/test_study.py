"""A student's first sitting, from `tirx-course lab` to the revealed solution.

Their home folder cannot be written.
"""

import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from autograder.exercises import find
from autograder.grading.standing import standing
from autograder.lessons.personal import PersonalCopy
from tests.browser.first_exercise import (
    ID,
    LAST_LINE,
    LESSON,
    SOLVED,
    STARTER,
    WRONG,
    run_up_to_check,
)
from tests.browser.lab import Lab, serving


@pytest.fixture
def course(page, tmp_path, monkeypatch):
    # Nothing can be written under a file, even by root.
    (tmp_path / "read-only").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "read-only/home"))
    subprocess.run([sys.executable, "-m", "autograder", "init", tmp_path / "mine"], check=True)
    command = ["autograder", "lab", "mine", "--no-browser"]
    runtime = tmp_path / "mine/.jupyter-state/jupyter_runtime_dir"
    with serving(command, tmp_path, tmp_path / "jupyter", runtime=runtime) as server:
        yield Lab(page, tmp_path / "mine", server)


def press(output, label):
    output.get_by_role("button", name=label).click()


def test_a_first_sitting(course):
    assert course.server["hostname"] == "127.0.0.1"
    with pytest.raises(HTTPError, match="403"):
        build_opener(ProxyHandler({})).open(course.server["url"] + "api/contents")

    # The start page opens by itself, and is filled before any cell has run.
    course.visit("")
    course.wait_for_notebook("start.ipynb")
    banner = course.page.locator(".tirx .next")
    assert banner.inner_text().startswith(f"Start with {LESSON.title}")
    banner.get_by_role("link").click()
    course.wait_for_notebook(LESSON.notebook)

    output = run_up_to_check(course, WRONG)
    output.get_by_text("Not passed").wait_for()
    for number in (1, 2):
        press(output, f"Open hint {number} of 3")
        output.get_by_text(f"Hint {number} of 3", exact=True).wait_for()
        assert output.locator(".help").count() == number

    press(output, "Solution…")
    press(output, "Cancel")
    press(output, "Solution…")
    assert output.locator(".diff").count() == 0
    press(output, "Yes, show it")
    assert output.locator(".diff .removed").inner_text().endswith(f"{LAST_LINE} + 1.0")
    assert output.locator(".diff .added").inner_text().endswith(LAST_LINE)
    output.get_by_text("Why it is written so").wait_for()
    course.command("docmanager:save")
    saved = (course.root / LESSON.notebook).read_text()
    assert "+ 1.0" in saved and "Why it is written so" not in saved and "Hint 1" not in saved

    output = run_up_to_check(course, SOLVED)
    output.get_by_role("button", name="Compare with the solution").wait_for()
    with standing(PersonalCopy(course.root)) as current:
        assert (current.of(ID).score, current.of(ID).hints) == (find(ID).points, 2)

    press(output, "Start again…")
    press(output, "Back up and reset")
    output.get_by_text("is back to its starter").wait_for()
    assert STARTER in course.sources()

    course.open("start.ipynb")
    row = course.run(course.index("progress()")).locator("tr", has_text=ID).filter(has_text="✓")
    assert "modelled on B200" in row.inner_text()
    assert banner.inner_text().startswith("Continue with")
    lines = "td => { const r = new Range(); r.selectNode(td.firstChild); return r.getClientRects()"
    assert row.locator("td").last.evaluate(lines + ".length }") == 1
    assert row.bounding_box()["width"] <= banner.bounding_box()["width"]
    course.page.screenshot(path=course.root.parent / "start.png")

    course.open("playground.ipynb")
    course.run_all()
    listing = course.output(course.index("generated_code(large"))
    listing.get_by_text("CUDA", exact=True).click()
    assert "__global__" in listing.locator("details[open] .listing").inner_text()
