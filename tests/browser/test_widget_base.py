"""What every widget gets from its base: JupyterLab's keys, and a life without its kernel."""

import nbformat
from playwright.sync_api import expect
from tvm.tirx.layout import S, TileLayout

from autograder.views.layout_explorer import layout_explorer

expect.set_options(timeout=60_000)

SET_UP = """
import ipywidgets
from tvm.tirx.layout import S, TileLayout
from autograder.timing.results import Estimate
from autograder.views.layout_explorer import layout_explorer
from autograder.views.roofline import roofline
"""
GRID = "layout_explorer(TileLayout(S[(64, 64)]), shape=(64, 64))"
SLIDER = """roofline(
    Estimate("B200", 1e-3, flops=10**6, hbm_bytes=10**7, peak_flops=1e15, peak_bandwidth=8e12)
)"""


def step_down_the_grid(output, keyboard):
    output.locator(".cell").nth(1).click()
    keyboard.press("ArrowDown")
    expect(output.get_by_role("status")).to_contain_text("Element [1, 1] is at offset 65.")


def test_keys_are_shared_and_a_saved_widget_still_works(lab, tmp_path):
    page = lab.page
    page.set_viewport_size({"width": 1280, "height": 720})
    boxed = lab.notebook(SET_UP, GRID, SLIDER, f"ipywidgets.VBox([{GRID}])")
    step_down_the_grid(boxed, page.keyboard)
    lab.run(3, "")

    for index, control in ((1, ".cell"), (2, "input")):
        before = len(lab.sources())
        lab.write(3, f"# unsaved {index}")
        lab.output(index).locator(control).first.click()
        page.keyboard.press("ArrowRight")
        with page.expect_response(lambda response: response.request.method == "PUT"):
            page.keyboard.press("Control+s")
        assert f"# unsaved {index}" in lab.saved_text()
        page.keyboard.press("Shift+Enter")
        expect(page.locator(".jp-InputPrompt").nth(index)).to_have_text(f"[{4 + index}]:")
        assert len(lab.sources()) == before

    lab.reopen("scratch0.ipynb")
    step_down_the_grid(lab.output(1), page.keyboard)
    assert lab.output(1).bounding_box()["height"] < 500
    lab.output(2).get_by_label("Bandwidth").press("End")
    expect(lab.output(2)).to_contain_text("With 4 times the bandwidth")
    for theme in ("Light", "Dark"):
        lab.theme(theme)
        lab.output(1).scroll_into_view_if_needed()
        page.screenshot(path=tmp_path / f"{theme}.png")

    # A notebook from elsewhere is not trusted, so its scripts do not run.
    elsewhere = nbformat.read(lab.root / "scratch0.ipynb", 4)
    elsewhere.cells[3].source = "# changed outside JupyterLab"
    nbformat.write(elsewhere, lab.root / "elsewhere.ipynb")
    lab.open("elsewhere.ipynb")
    expect(lab.output(1)).to_contain_text("64   65   66")
    expect(lab.output(2)).to_contain_text("modelled on B200")
    expect(lab.output(2)).to_contain_text("Run this cell")
    assert "function" not in lab.output(2).inner_text()
    page.screenshot(path=tmp_path / "untrusted.png")


def test_a_widget_works_on_a_plain_page(page, tmp_path):
    html = layout_explorer(TileLayout(S[(64, 64)]), shape=(64, 64)).html()
    (tmp_path / "page.html").write_text(f"<meta charset=utf-8>{html}", encoding="utf-8")
    page.goto((tmp_path / "page.html").as_uri())
    step_down_the_grid(page, page.keyboard)
    expect(page.locator(".saved-view")).to_have_count(0)
