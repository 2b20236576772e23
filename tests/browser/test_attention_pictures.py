"""Module 5's pictures, drawn from the solutions in JupyterLab."""

SET_UP = """
from autograder import check, estimate
from autograder.lessons import lesson_of, load_answers
from autograder.views.attention import *

def answer(name):
    return load_answers(lesson_of(name).path)[name]

check("attention.lazy_rescale", answer("attention.lazy_rescale"))
check("attention.scores", answer("attention.scores"))
modelled = estimate(answer("attention.ping_pong")(1, 256, 1024, "float16"))
Plan = answer("attention.persistent").__globals__["Persistent"]
"""


def test_pictures_show_what_the_answers_do(lab):
    lab.notebook(
        SET_UP,
        'rescale_map("attention.lazy_rescale")',
        "overlap(modelled)",
        "tmem_map(modelled)",
        "block_map(Plan(1, 1, 512, 512, causal=True))",
        "schedule_map(Plan(2, 2, 1024, 1024, causal=True, sms=4))",
        'race("attention.scores", {"<b>again</b>": answer("attention.scores")})',
        'overlap("attention.roles")',
    )
    rescales, roles, columns, blocks, schedule, race, unchecked = map(lab.output, range(1, 8))

    def boxes(output, kind, title=""):
        found = output.locator(f"svg.drawing rect.{kind}").filter(has_text=title)
        return [box.bounding_box() for box in found.all()]

    def within(inner, outer, start, size):
        return outer[start] <= inner[start] + inner[size] / 2 <= outer[start] + outer[size]

    assert "threshold 8: 0 of 60 corrections" in rescales.inner_text()
    softmax, other_scores = boxes(roles, "warm", "tile 0"), boxes(roles, "light", "tile 1")
    assert any(within(mma, own, "x", "width") for mma in other_scores for own in softmax)
    weights, scores = boxes(columns, "warm", "tile 1")[0], boxes(columns, "light", "tile 1")[0]
    assert within(weights, scores, "y", "height")
    assert [len(boxes(blocks, kind)) for kind in ("strong", "warm", "pale", "empty")] == [
        6,
        4,
        2,
        4,
    ]
    assert "The busiest CTA has 10 blocks of keys, 0% above the mean" in schedule.inner_text()
    assert "<b>again</b>" in race.inner_text() and race.inner_text().count("1.00×") == 2
    assert "once the results of attention.roles are right" in unchecked.inner_text()
