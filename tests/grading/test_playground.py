"""A slip in a notebook's own kernel gives a check's finding, and Jupyter's kernel lives."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.grading.toys import RIGHT, cell

HELPER = "def twice(x):\n    2 * x\n"
CALL = "\nprint({}(build(128), np.ones(128, 'f'), np.zeros(128, 'f')))"
# The kernel's body, what is called on it, and words of the finding
SLIPS = [
    ("B[i] = twice(A[i])", "simulate", "without a `return`"),
    ("B[i] = T.expo(A[i])", "simulate", "Did you mean `exp"),
    ("B = A + A", "estimate", "C[i] = A[i] + B[i]"),
    ("for j in T.unroll(10**7):\n    B[i] = 1.0", "simulate", "`range`"),
    ("k = 1\nfor j in T.unroll(k):\n    B[i + j] = 1.0", "estimate", "T.meta_var"),
    ("B[i + 1] = A[i]", "simulate", "B[i + 1]"),
    (RIGHT, "simulate", "No findings"),
]


@pytest.mark.slow
def test_slips_in_the_playground():
    sources = ["import numpy as np\nfrom autograder import estimate, simulate"]
    sources += [cell(body, HELPER) + CALL.format(call) for body, call, _ in SLIPS]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s) for s in sources])
    NotebookClient(notebook, allow_errors=True, timeout=600, startup_timeout=600).execute()
    for ran, (body, _, words) in zip(notebook.cells[1:], SLIPS, strict=True):
        shown = "\n".join(o.get("text") or "\n".join(o["traceback"]) for o in ran.outputs)
        assert words.casefold() in shown.casefold(), shown
        assert shown.count("\n") < 12 and "site-packages" not in shown, shown
        assert body == RIGHT or any(line.strip() in shown for line in body.splitlines()), shown
