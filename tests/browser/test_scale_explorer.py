"""The scale explorer, operated in JupyterLab."""

from playwright.sync_api import expect


def test_a_scale_is_followed_through_the_memories(lab, tmp_path):
    lab.notebook("from autograder.views.scale_explorer import scale_explorer\nscale_explorer()")
    output = lab.output(0)
    elements, memory = (output.get_by_role("group").nth(side) for side in (0, 1))
    elements.locator(".cell").nth(70 * 8 + 6).click(timeout=120_000)
    expect(output.get_by_role("status")).to_contain_text("[70, 192 to 223]")
    for name in ("global memory", "shared memory", "tensor memory"):
        output.get_by_role("combobox").select_option(name)
        expect(memory.locator(".chosen")).to_have_text("70,6")
        output.screenshot(path=tmp_path / f"{name}.png")
    memory.get_by_text("33,2", exact=True).click()
    expect(output.get_by_role("status")).to_contain_text("Global memory: byte 22.")
