"""The site shows outputs and working explorers, needs no network, and gives away no answer."""

import html
import shutil
from pathlib import Path

import pytest
import traitlets

from autograder.core.errors import CommandError
from autograder.exercises import find
from autograder.lessons import Lesson, lesson_of
from autograder.lessons.masters import hiding_solutions
from autograder.study.website import build_site
from autograder.study.website.spoilers import given_away, secret_lines
from autograder.views.listing import highlighted
from autograder.views.widget import Widget
from tests.study.small_course import ADD, OPENING, release

ROOT = Path(__file__).parents[2]
SECRET = "B[i] = A[i * stride + offset]"
LESSON = f"""{OPENING}from tvm.script import tirx as T
from autograder.views.accesses import access_map
# %% [markdown]
# It moves $2^n$ bytes.
#
# ![](figure:ring)
# %% answer="memory.strided_copy"
def strided_copy(n, stride, offset):
    @T.prim_func
    def kernel(A: T.Buffer((n * stride + offset,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([(n + 255) // 256])
        thread = T.thread_id([256])
        i = cta * 256 + thread
        if i < n:
            ### BEGIN SOLUTION
            {SECRET}
            ### END SOLUTION

    return kernel
# %% test="memory.strided_copy"
check("memory.strided_copy", strided_copy)
# %% [markdown] why="memory.strided_copy"
# Because sectors commute.
# %% tags=["explore"]
access_map("memory.strided_copy")
# %% tags=["explore"]
print("<b>", 6 * 7)
# %% tags=["explore", "spoiler"]
print(11 * 11 * 11)
"""


def site_of(master, root, **options):
    pytest.importorskip("myst_parser")
    release(root, {"01_first": master})
    for name in ("docs", "README.md"):
        (root / name).symlink_to(ROOT / name)
    return build_site(root / "site", checkout=root, **options).parent


def test_hidden_lines_keep_their_numbers():
    lines = hiding_solutions(LESSON.splitlines(keepends=True))
    assert lines[LESSON.splitlines().index(" " * 12 + SECRET)].strip() == "(your answer)"
    assert len(lines) == LESSON.count("\n") and "if i < n:" in "".join(lines)


def test_a_solution_is_found_as_text_when_highlighted_and_in_a_widgets_data():
    secrets = secret_lines(lesson_of("memory.strided_copy"))
    line = max(secrets, key=len)

    class Holder(Widget):
        quoted = traitlets.List([{"text": line}]).tag(sync=True)

        def saved_view(self):
            return ""

    assert given_away("nothing of it", secrets) == []
    for form in (line, html.escape(line), highlighted(line, "python"), Holder().html()):
        assert line in given_away(form, secrets)


@pytest.mark.slow
def test_the_site_in_a_browser(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    site = site_of(LESSON, tmp_path)
    front = (site / "index.html").read_text(encoding="utf-8")
    assert front.index('href="course/1_memory/01_first.html"') < front.index("docs/tirx.html")
    secrets = secret_lines(Lesson(tmp_path / "solutions/1_memory/01_first.py")) | {"commute"}
    for path in (site / "course/1_memory/01_first.html", site / "searchindex.js"):
        assert given_away(path.read_text(encoding="utf-8"), secrets) == []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto((site / "course/1_memory/01_first.html").as_uri())
        expect(page.locator(".tirx-widget")).to_contain_text("(your answer)")
        expect(page.locator("article math msup")).to_be_visible()
        assert page.locator("img.figure").evaluate("image => image.naturalWidth") == 720
        text = page.locator("article").inner_text()
    assert [url for url in requested if not url.startswith(("file:", "data:"))] == []
    assert 'todo("1 line")' in text and "<b> 42" in text and "1331" not in text
    assert f"solution earns {find('memory.strided_copy').points:g} points" in text
    with pytest.raises(CommandError, match="other files"):
        build_site(tmp_path / "course", checkout=tmp_path)


@pytest.mark.slow
def test_an_output_that_quotes_a_solution_stops_the_build(tmp_path):
    quoting = OPENING + ADD + '# %% tags=["explore"]\nprint("total = blocks " + "+ threads")\n'
    with pytest.raises(CommandError, match="shows `total = blocks \\+ threads`"):
        site_of(quoting, tmp_path)
