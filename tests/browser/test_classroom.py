"""From release in Formgrader, through a student's work, to their feedback."""

import getpass
import re
import shutil

import pytest
from playwright.sync_api import expect

from autograder.classroom import sandbox
from autograder.exercises import find
from tests.browser.lab import PATIENCE, Lab, serving
from tests.classroom.classes import COUNTS, LITTLE, QUESTION, SECTORS, WEEK, new_class, solved

SERVER = ["jupyterlab", "--no-browser"]


def test_release_fetch_solve_submit_grade_and_feedback(browser, tmp_path):
    works, reason = sandbox.describe()
    if not works:
        pytest.skip(reason)
    classroom = new_class(tmp_path)
    home = tmp_path / "student"
    home.mkdir()
    shutil.copy(classroom.root / "handout/nbgrader_config.py", home)
    with (
        serving(SERVER, classroom.root, tmp_path / "teaching") as teaching,
        serving(SERVER, home, tmp_path / "studying") as studying,
    ):
        teacher = Lab(offline_page(browser), classroom.root, teaching)
        student = Lab(offline_page(browser), home, studying)
        press(teacher, "formgrader", "assign")
        press(teacher, "formgrader", "release")
        do_the_assignment(student)
        press(teacher, "formgrader", "collect")
        press(teacher, f"formgrader/manage_submissions/{WEEK}", "autograde")
        mark_the_question(teacher, classroom)
        press(teacher, "formgrader", "generate-feedback")
        press(teacher, "formgrader", "release-feedback")

        student.command("nbgrader:open-assignment-list")
        student.page.get_by_role("button", name="Fetch Feedback").click()
        student.page.get_by_text("view feedback").wait_for()
        student.page.goto(next(home.glob(f"{WEEK}/feedback/*/{COUNTS}.html")).as_uri())
        earned, possible = (
            find(SECTORS).points + 1.5,
            find(SECTORS).points + find(LITTLE).points + 2,
        )
        body = student.page.locator("body")
        for words in (f"Score: {earned} / {possible:.1f}", "Passed", "Not started", "Say why."):
            expect(body).to_contain_text(words)


def offline_page(browser):
    """nbgrader's pages ask a content network for MathJax."""
    page = browser.new_page(viewport={"width": 1280, "height": 1000})
    page.route(
        re.compile(r"^https?://(?!localhost[:/]|127\.0\.0\.1[:/])"), lambda route: route.abort()
    )
    return page


def visit(teacher, route):
    teacher.page.goto(f"{teacher.server['url']}{route}?token={teacher.server['token']}")


def press(teacher, route, button):
    visit(teacher, route)
    teacher.page.locator(f"td.{button} a").click()
    modal = teacher.page.locator("#success-modal, #error-modal")
    modal.wait_for()
    assert modal.get_attribute("id") == "success-modal", modal.inner_text()


def do_the_assignment(student):
    student.visit("lab")
    student.command("nbgrader:open-assignment-list")
    student.page.get_by_role("button", name="Fetch", exact=True).click()
    submit = student.page.get_by_role("button", name="Submit", exact=True)
    submit.wait_for()
    student.open(f"{WEEK}/{COUNTS}.ipynb")
    student.run(student.index("import numpy"))
    student.run(student.index("def count_sectors"), solved(SECTORS))
    report = student.run(student.index(f'check("{SECTORS}"'))
    expect(report).to_contain_text("Passed", timeout=PATIENCE * 1000)
    student.run(student.index(f'check("{LITTLE}"') + 2, "A warp has 32 lanes.")
    student.command("docmanager:save")
    student.command("nbgrader:open-assignment-list")
    submit.click()
    student.page.locator("#submitted_assignments_list").get_by_text(WEEK).wait_for()


def mark_the_question(teacher, classroom):
    with classroom.gradebook() as gradebook:
        entry = gradebook.find_submission_notebook(COUNTS, WEEK, getpass.getuser()).id
    visit(teacher, f"formgrader/submissions/{entry}/")
    page = teacher.page
    expect(page.locator("body")).to_contain_text("A warp has 32 lanes.")
    page.wait_for_function("window.formgrader?.grades?.loaded && formgrader.comments?.loaded")
    for field, text in ((f"input#{QUESTION}", "1.5"), (f"#{QUESTION}-comment", "Say why.")):
        with page.expect_response(lambda response: response.request.method == "PUT"):
            page.locator(field).fill(text)
            page.locator(field).blur()
