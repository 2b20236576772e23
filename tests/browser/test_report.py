"""A check in JupyterLab: a crash, an interrupt, then a report with its timeline."""

from playwright.sync_api import expect

from autograder.lessons import lesson_of
from autograder.lessons.masters import solution_of

PATIENCE = {"timeout": 300_000}


def test_a_notebook_outlives_a_crash_and_an_interrupt_and_shows_a_timeline(lab):
    answer = solution_of(lesson_of("memory.vector_add").cell("answer", "memory.vector_add").source)
    crashing = answer.replace("A[i] + B[i]", "None")
    assert crashing != answer
    imports = "import time\nfrom tvm.script import tirx as T\nfrom autograder import check"
    output = lab.notebook(imports, crashing, 'check("memory.vector_add", vector_add)')
    expect(output.locator(".finding")).to_contain_text("C[i] = None", **PATIENCE)
    expect(output.locator(".finding")).to_contain_text("Cell In[2]")

    lab.run(1, "def vector_add(n):\n    time.sleep(600)")
    lab.page.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-all-cells') }")
    expect(output).to_contain_text("Building for n=1", **PATIENCE)
    lab.command("notebook:interrupt-kernel")
    expect(output).to_contain_text("The check was interrupted", **PATIENCE)

    lab.run(1, answer)
    output = lab.run(2)
    expect(output.locator(".verdict")).to_contain_text("Passed", **PATIENCE)
    expect(output).not_to_contain_text("Comparing with")
    expect(output.locator(".names")).to_contain_text("Reference")
