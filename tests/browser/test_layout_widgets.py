"""The layout explorer, the swizzle explorer and the barrier stepper, operated in JupyterLab."""

from playwright.sync_api import expect

SET_UP = """
from autograder import check
from autograder.lessons import lesson_of, load_answers
from autograder.views.barrier_stepper import barrier_stepper
from autograder.views.layout_explorer import layout_explorer
from autograder.views.swizzle_explorer import swizzle_explorer

def checked(name, *edits):
    check(name, load_answers(lesson_of(name).path, edits=edits)[name])
    return name
"""
STUCK = ("fill = PipelineState(stages, phase=1)", "fill = PipelineState(stages, phase=0)")
PATIENCE = 120_000  # milliseconds


def says(output, text):
    expect(output.get_by_role("status").first).to_contain_text(text, timeout=PATIENCE)


def explore_a_fragment(output, keyboard):
    elements, places = (output.get_by_role("group").nth(side) for side in (0, 1))
    elements.locator(".cell").nth(9 * 16 + 3).click()
    says(output, "Element [9, 3] is at lane 5, register 3.")
    expect(places.locator(".chosen")).to_have_text("9,3")
    places.get_by_text("2,12", exact=True).click()
    says(output, "Element [2, 12] is at lane 10, register 4.")
    keyboard.press("ArrowDown")
    says(output, "Element [2, 13] is at lane 10, register 5.")


def explore_a_swizzle(output):
    output.get_by_text("3,1", exact=True).click()
    says(output, "Row 3, piece 1 is at byte 416, in bank group 2.")
    says(output, "1 wavefront")
    output.get_by_role("combobox").select_option("64-byte swizzle")
    says(output, "2 wavefronts")
    output.get_by_role("combobox").select_option("row-major")
    says(output, "8 wavefronts")


def step_through_a_ring(output):
    says(output, "Step 1 of")
    first_slot = output.locator(".barriers tr", has_text="loaded[0]")
    expect(first_slot).to_contain_text("0 of 32")
    output.get_by_role("button", name="Step").click()
    says(output, "Step 2 of")
    output.get_by_role("button", name="End").click()
    # Items 0, 2 and 4 of the five went through this slot.
    expect(first_slot.locator("td").nth(1)).to_have_text("3")
    expect(output.locator(".ending")).to_contain_text("The check's verdict: passed.")
    output.get_by_role("button", name="Back").click()
    expect(output.locator(".ending")).to_be_hidden()


def test_the_pictures_answer_to_mouse_and_keyboard(lab, tmp_path):
    lab.notebook(
        SET_UP,
        'layout_explorer(checked("layout.fragment"))',
        'swizzle_explorer(checked("layout.swizzles"))',
        'barrier_stepper(checked("engines.ring"))',
        f'barrier_stepper(checked("engines.ring", {STUCK!r}))',
    )
    explore_a_fragment(lab.output(1), lab.page.keyboard)
    explore_a_swizzle(lab.output(2))
    step_through_a_ring(lab.output(3))
    lab.output(4).get_by_role("button", name="End").click()
    says(lab.output(4), "is blocked at")
    expect(lab.output(4).locator(".ending")).to_contain_text("Deadlock")

    inks = set()
    for theme in ("Light", "Dark"):
        lab.theme(theme)
        inks.add(
            lab.output(1).locator(".tirx").first.evaluate("root => getComputedStyle(root).color")
        )
        for cell in range(1, 5):
            lab.output(cell).screenshot(path=tmp_path / f"{theme}-{cell}.png")
    assert len(inks) == 2
