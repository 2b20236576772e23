"""The debugger, opened from failed checks in JupyterLab, in both themes and on another day."""

from playwright.sync_api import expect

from autograder.lessons import lesson_of
from autograder.lessons.masters import starter_of

expect.set_options(timeout=60_000)


def clinic_cells(*cases):
    lesson = lesson_of("clinic.rotation")
    shared = [c.source for c in lesson.cells if c.kind == "code"][:2]
    return shared + [starter_of(lesson.cell("answer", f"clinic.{c}").source) for c in cases]


def press(output, name, role="button"):
    output.get_by_role(role, name=name, exact=True).first.click()
    expect(output.locator("[aria-busy=true]")).to_have_count(0)


def follow_and_step(output, keyboard, photograph):
    status, panel = output.get_by_role("status"), output.get_by_role("tabpanel")
    press(output, "Tensors", "tab")
    output.get_by_label("Tensor", exact=True).select_option("D")
    expect(panel.locator(".numbers .wrong").first).to_be_visible()
    photograph("tensors")
    panel.locator(".numbers .wrong").nth(4).click()
    expect(panel.locator(".write").first).to_contain_text("D[1, 1] =")
    photograph("trail")
    expect(panel.locator(".write").nth(3)).to_contain_text("pairs[2 * j] = 0.6 * x")
    panel.locator(".write").nth(2).locator("[data-action=write]").last.click()
    expect(output.locator(".current")).to_contain_text("pairs[2 * j + 1] = ")
    expect(output.locator(".current")).to_be_in_viewport()

    press(output, "Step")
    expect(status).to_contain_text("j=1")
    keyboard.press("Enter")  # the button keeps the focus, and JupyterLab leaves it the key
    expect(output.locator(".current")).to_contain_text("pairs[2 * j] = ")
    press(output, "Back")
    expect(output.locator(".current")).to_contain_text("for j in")
    output.get_by_label("iteration").fill("7")
    keyboard.press("Enter")
    expect(status).to_contain_text("j=7")

    for tab, words in {"Warps": "CTA 0 warp", "Barriers": "loaded[0]", "Variables": "lane"}.items():
        press(output, tab, "tab")
        expect(panel).to_contain_text(words)
        photograph(tab)


def test_a_wrong_value_is_followed_back_in_both_themes(lab, tmp_path):
    page = lab.page
    page.set_viewport_size({"width": 1280, "height": 720})
    output = lab.notebook(
        *clinic_cells("rotation", "activation"),
        "",
        'check("clinic.rotation", rotated)',
        'd = debug("clinic.rotation")\nd',
    )
    expect(lab.output(5)).to_contain_text('debug("clinic.rotation")')
    expect(output.get_by_role("tabpanel")).to_contain_text("Wrong result")
    expect(output.get_by_role("alert")).to_be_hidden()
    assert output.bounding_box()["height"] < 570  # what JupyterLab leaves of 720

    inks = set()
    for theme in ("Light", "Dark"):
        lab.theme(theme)
        output.evaluate("output => output.scrollIntoView()")
        inks.add(output.locator(".debugger").evaluate("root => getComputedStyle(root).color"))
        follow_and_step(
            output,
            page.keyboard,
            lambda n, t=theme: page.screenshot(path=tmp_path / f"{t}-{n}.png"),
        )
    assert len(inks) == 2

    lab.run(4, 'd.stop_at("start_mma(cta, k, 0)", k=3)')
    expect(output.get_by_role("status")).to_contain_text("k=3")

    other = lab.run(4, 'debug("clinic.activation", activated)')
    expect(other.get_by_role("alert")).to_be_hidden()
    press(other, "First NaN")
    expect(other.locator(".current")).to_contain_text("T.exp(2 * own[j])")
    expect(other.locator(".origin")).to_contain_text("grown = inf")
    page.screenshot(path=tmp_path / "nan.png")

    lab.reopen("scratch0.ipynb")
    expect(lab.output(4).get_by_role("alert")).to_contain_text("saved view")
    expect(lab.output(4).locator(".current")).to_contain_text("Tx.wg.copy(D[:, :]")
    press(lab.output(4), "Step")
    expect(lab.output(4).get_by_role("alert")).to_contain_text("Run the cell again")


def test_a_finding_names_the_cell_of_each_line(lab, tmp_path):
    lab.page.set_viewport_size({"width": 1280, "height": 720})
    output = lab.notebook(*clinic_cells("wide"), 'check("clinic.wide", wide_tile)')
    finding = output.locator(".finding").first
    for words in ("Cell In[2], line", "Cell In[3], line"):
        expect(finding).to_contain_text(words)
    assert "`" not in finding.inner_text()
    finding.scroll_into_view_if_needed()
    lab.page.screenshot(path=tmp_path / "finding.png")
