"""Stopping, starting again, marking oneself and coming back, in the course's first lesson."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from autograder.lessons.masters import starter_of
from autograder.study.updating import make_or_update
from tests.browser.first_exercise import ID, LESSON, STARTER, WRONG
from tests.browser.lab import Lab, serving
from tests.study.small_course import release

expect.set_options(timeout=90_000)
NOTEBOOK = str(LESSON.notebook)
SETTINGS = Path(__file__).parents[2] / "autograder/study/ipython_kernel_config.json"


@pytest.fixture
def course(page, tmp_path, monkeypatch):
    make_or_update(tmp_path / "mine", release(tmp_path, {LESSON.name: LESSON.text}))
    profile = tmp_path / "ipython/profile_default"  # an install puts it in the environment
    profile.mkdir(parents=True)
    shutil.copy(SETTINGS, profile)
    monkeypatch.setenv("IPYTHONDIR", str(profile.parent))
    widgets = tmp_path / "jupyter/settings/@jupyter-widgets/jupyterlab-manager"
    widgets.mkdir(parents=True)
    (widgets / "plugin.jupyterlab-settings").write_text('{"saveState": true}')
    page.set_viewport_size({"width": 1280, "height": 720})
    with serving(["jupyterlab", "--no-browser"], tmp_path / "mine", tmp_path / "jupyter") as server:
        yield Lab(page, tmp_path / "mine", server)


def button(output, label):
    return output.get_by_role("button", name=label)


def stop_while_loading(lab):
    """Press Stop when TVM is half loaded: a hook holds the import there until it is pressed."""
    first = lab.index("import")
    imports = lab.sources()[first]
    hook = """import sys, time
class Slow:
    def find_spec(self, name, *_):
        if name == "tvm.tirx":
            sys.meta_path.remove(self)
            print("halfway", flush=True)
            while not sys.gettrace():
                time.sleep(0.05)
sys.meta_path.insert(0, Slow())
"""
    lab.start(first, hook + imports)
    expect(lab.output(first)).to_contain_text("halfway")
    lab.command("notebook:interrupt-kernel")
    expect(lab.output(first)).to_contain_text("Run the cell again")
    assert lab.run(first, imports).inner_text() == ""


def start_again(lab, test):
    button(lab.output(test), "Start again…").click()
    button(lab.output(test), "Back up and reset").click()
    expect(lab.output(test)).to_contain_text("is back to its starter")
    assert "Not passed" not in lab.output(test).inner_text()


def test_nothing_is_lost_from_one_day_to_the_next(course, tmp_path):
    page = course.page
    course.open(NOTEBOOK)
    stop_while_loading(course)
    test, other = course.index(f'check("{ID}"'), course.index('check("memory.transpose"')
    course.run(test - 1, WRONG)
    output = course.run(test)
    course.run(other - 1)
    course.run(other)

    button(output, "Open hint 1 of 3").dblclick(delay=300)
    expect(button(output, "Open hint 2 of 3")).to_be_enabled()
    assert output.locator(".help").count() == 1
    button(output, "Solution…").evaluate("button => button.scrollIntoView(false)")
    button(output, "Solution…").click()
    button(output, "Yes, show it").click()
    expect(output.get_by_text(f"The solution to {ID}")).to_be_in_viewport()
    expect(output.locator(".diff .added")).to_be_in_viewport()
    page.screenshot(path=tmp_path / "solution.png")

    review = course.index("review(")
    marking = course.run(review)
    button(marking, "Compare with a model answer").click()
    expect(marking).to_contain_text("Write your own answer first")
    course.write(review - 1, "Two, as 66 is even.")
    button(marking, "Compare with a model answer").click()
    marking.get_by_label(re.compile("Two wavefronts")).check()
    expect(marking).to_contain_text("You gave yourself 1 of 2 points.")
    page.screenshot(path=tmp_path / "marking.png")

    course.command("docmanager:save")
    saved = course.saved_text()
    assert "application/vnd.jupyter.widget-state+json" in saved
    for secret in ("Why it is written so", "Hint 1", "wavefronts. Lane"):
        assert secret not in saved

    # In a duplicate, the saved buttons are off until its own kernel has run the check.
    shutil.copy(course.root / NOTEBOOK, course.root / "1_memory/twin.ipynb")
    course.open("1_memory/twin.ipynb")
    expect(course.output(test)).to_contain_text("run the notebook down to this cell")
    course.run(course.index("import"), f"from autograder import reset\nreset({ID!r})")
    expect(course.output(test)).to_contain_text("backups/1_memory/twin")
    assert course.sources()[test - 1] == STARTER
    assert (course.root / NOTEBOOK).read_text() == saved
    course.command("docmanager:save")

    course.open(NOTEBOOK)
    unsaved = starter_of(LESSON.cell("answer", "memory.transpose").source) + "\n# not saved"
    course.write(other - 1, unsaved)
    before = course.sources()
    start_again(course, test)
    assert course.sources() == [STARTER if source == WRONG else source for source in before]
    (backup,) = course.root.glob(f"backups/1_memory/{LESSON.name}*")
    assert "# not saved" in backup.read_text() and "+ 1.0" in backup.read_text()
    course.run(test - 1)
    button(course.run(test), "Read the hint again").click()
    expect(output.get_by_text("Hint 1 of 3", exact=True)).to_be_visible()

    course.reopen(NOTEBOOK)
    assert course.sources()[other - 1] == unsaved
    for place in (test, other):
        expect(course.output(place)).to_contain_text("run the notebook down to this cell")
        assert course.output(place).locator(".tirx style").count() >= 2  # still trusted
        assert course.output(place).locator(".help-bar button").count() == 0
    expect(course.output(review)).to_contain_text("run this cell to mark it")
    assert page.get_by_text("Error displaying widget").count() == 0
