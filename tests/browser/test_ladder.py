"""The ladder chart, a rung's timeline and a comparison, in JupyterLab."""

from autograder.lessons import lesson_of


def test_ladder_shows_a_checked_rung_beside_the_references(lab):
    chart = lab.notebook(
        "from autograder import check\n"
        "from autograder.lessons import load_answers\n"
        "from autograder.views.ladder import compare, ladder, rung_timeline\n"
        f"answers = load_answers({str(lesson_of('gemm.tile').path)!r})",
        "check('gemm.k_loop', answers['gemm.k_loop'])",
        "rung_timeline('gemm.tile')",
        "compare({'<b>short</b>': lambda: answers['gemm.k_loop'](128, 128, 128)})",
        "ladder('gemm.k_loop')",
    )
    assert "The reference for rung 1" in lab.output(2).inner_text()
    assert lab.output(2).locator(".canvas .mma").count() > 0
    assert "<b>short</b>" in lab.output(3).inner_text()
    assert "task not met yet" in chart.locator(".times").first.inner_text()

    def widths(whose):
        return [bar.bounding_box()["width"] for bar in chart.locator(f".bars .{whose}").all()]

    yours, references = widths("yours"), widths("reference")
    assert yours[0] == 0 < references[0] < references[1]
    assert abs(yours[1] - references[1]) < 1
