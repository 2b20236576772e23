"""The sector and bank map, the roofline and a probe, operated in JupyterLab."""

from playwright.sync_api import expect

expect.set_options(timeout=60_000)

SET_UP = """
import numpy as np
from autograder import check, estimate, simulate
from autograder.lessons import lesson_of, load_answers
from autograder.views.accesses import access_map
from autograder.views.probes import probe
from autograder.views.roofline import roofline

def builder(name, *edits):
    return load_answers(lesson_of(name).path, edits=edits)[name]

square = builder("memory.transpose", ("(64, 65)", "(64, 64)"))
a = np.ones((64, 64), dtype="float32")
check("memory.strided_copy", builder("memory.strided_copy"))
"""
PICTURES = [
    'access_map(simulate(square(64, 64), a, a.copy()), instruction="ld.shared")',
    'access_map("memory.strided_copy")',
    """roofline(
        {"add": estimate(builder("memory.vector_add")(2**22))},
        {"<b>polynomial</b>": estimate(builder("memory.broadcast")(2**20, 256))},
        "memory.rmsnorm",
    )""",
    'probe("memory.strided_copy", n=2**16, offset=0, stride=[1, 8])',
]


def operate_banks(banks):
    expect(banks.locator(".summary")).to_contain_text("32 wavefronts")
    banks.get_by_role("button", name="Lane 5", exact=True).click()
    expect(banks.locator(".detail")).to_contain_text("shared memory, in bank 0, wavefront 6")
    banks.get_by_label("Execution").press("ArrowRight")
    expect(banks.locator(".detail")).to_contain_text("in bank 4,")
    banks.get_by_label("Warp", exact=True).select_option(label="CTA 0, warp 2")
    expect(banks.locator(".detail")).to_contain_text("in bank 5,")
    menu = banks.get_by_label("Access")
    menu.select_option(label=menu.locator("option", has_text="st.shared").inner_text())
    expect(banks.locator(".summary")).to_contain_text("no conflict")


def operate_sectors(sectors):
    expect(sectors.locator(".summary")).to_contain_text("13 sectors")
    expect(sectors.locator(".wasted")).to_have_count(13 * 8 - 32)
    sectors.locator(".used").nth(3).click()
    expect(sectors.locator(".detail")).to_have_text("Lane 3: bytes 56 to 59, in sector 1.")
    expect(sectors.locator(".chosen")).to_have_text("3")


def operate_roofline(chart):
    expect(chart.locator(".detail")).to_contain_text("add is memory-bound")
    expect(chart).to_contain_text("Modelled on B200. Not placed yet: memory.rmsnorm.")
    chart.locator(".mark").nth(1).hover()
    expect(chart.locator(".detail")).to_contain_text("<b>polynomial</b> is")
    chart.get_by_role("button", name="1. add").click()
    chart.get_by_label("Bandwidth").press("End")
    expect(chart.locator(".detail")).to_contain_text("With 4 times the bandwidth")
    expect(chart.locator(".supposed")).to_have_count(1)


def test_the_pictures_answer_to_their_controls_and_follow_the_theme(lab):
    lab.notebook(SET_UP, *PICTURES)
    banks, sectors, chart, readings = (lab.output(index + 1) for index in range(len(PICTURES)))
    for widget in (banks, sectors, chart):
        widget.locator(".detail").wait_for()
    operate_banks(banks)
    operate_sectors(sectors)
    operate_roofline(chart)
    expect(readings).to_contain_text("modelled on B200")

    def ink():
        colour = "element => getComputedStyle(element).color"
        return [widget.locator(".detail").evaluate(colour) for widget in (sectors, chart)]

    light = ink()
    lab.theme("Dark")
    assert all(before != after for before, after in zip(light, ink(), strict=True))
