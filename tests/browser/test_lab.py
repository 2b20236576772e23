"""JupyterLab as the course sets it up."""

MASTER = """\
# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---
# %% [markdown]
# # A master
# %%
6 * 7
"""


def test_a_master_opens_as_a_notebook_on_double_click(lab):
    (lab.root / "master.py").write_text(MASTER)
    lab.visit("lab")
    lab.page.locator(".jp-DirListing-item", has_text="master.py").dblclick()
    lab.wait_for_notebook("master.py")
    lab.run_all()
    lab.output(1).get_by_text("42").wait_for()
    assert lab.page.locator(".jp-MarkdownCell h1").inner_text().startswith("A master")
