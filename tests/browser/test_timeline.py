"""A long timeline on a plain page, as feedback shows it: exact spans, intervals and lines."""

from playwright.sync_api import expect

from autograder.core.findings import Location
from autograder.timing.results import Estimate, Span
from autograder.views.timeline import timeline


def spans():
    """A step a microsecond, each of 30 lines in turn. The loads pause from 4,000 to 4,003."""
    for step in range(5000):
        line, start = Location("Cell In[3]", step % 30, f"<b>line {step % 30}</b>"), step * 1e-6
        yield Span("loader (warp 5)", "compute", start, start + 4e-7, "arithmetic", line)
        if step not in range(4000, 4003):
            yield Span("TMA load", "load", start, start + 1e-6, "tma.load A", line)


def test_a_gap_far_from_the_start_can_be_found_and_measured(page, tmp_path):
    html = timeline(Estimate("B200", 5e-3, timeline=list(spans()))).html
    (tmp_path / "page.html").write_text(f"<meta charset=utf-8>{html}", encoding="utf-8")
    page.goto((tmp_path / "page.html").as_uri())
    track = page.locator('[data-row="TMA load"] .track')
    expect(track).not_to_have_attribute("width", "600")
    box = track.bounding_box()
    y = box["y"] + 8

    def drag(start, end):
        page.mouse.move(start, y)
        page.mouse.down()
        page.mouse.move(end, y)
        page.mouse.up()

    for _ in range(3):
        page.mouse.dblclick(box["x"] + box["width"] * 4001.5 / 5000, y)
    page.get_by_role("button", name="Zoom out").click()
    page.get_by_role("button", name="Zoom in").click()
    first = page.locator(".canvas .tick").first.bounding_box()["x"]
    labelled = float(page.locator(".canvas text").first.text_content())

    def at(time):
        return first + (time - labelled) * box["width"] / (5000 / 64)

    drag(at(4000) + 2, at(4003) - 2)
    expect(page.get_by_role("status")).to_have_text("3.000 µs, from 4000.000 µs to 4003.000 µs.")
    page.get_by_role("button", name="Zoom to the interval").click()
    page.mouse.move(box["x"] + 20, y)
    expect(page.get_by_role("tooltip")).to_contain_text("starts at 3999.000 µs, lasts 1.000 µs")
    expect(page.get_by_role("tooltip")).to_contain_text("Cell In[3], line 9 <b>line 9</b>")
    expect(page.locator(".source .now")).to_be_in_viewport()

    page.get_by_role("button", name="Whole").click()
    page.locator(".source > div").nth(12).hover()
    assert page.locator(".lit").get_attribute("d").count("M") == 2 * 167 - 1


def test_no_time_on_the_axis_is_cut_off(page, tmp_path):
    ending_just_after_a_tick = [Span("warp 0", "compute", 0, 100.9e-6, "arithmetic", None)]
    html = timeline(Estimate("B200", 1e-4, timeline=ending_just_after_a_tick)).html
    (tmp_path / "page.html").write_text(f"<meta charset=utf-8>{html}", encoding="utf-8")
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator(".track")).not_to_have_attribute("width", "600")
    canvas = page.locator(".canvas").bounding_box()
    labels = [label.bounding_box() for label in page.locator(".canvas .tick + text").all()]
    assert max(box["x"] + box["width"] for box in labels) <= canvas["x"] + canvas["width"]
