"""A small master, and a student's edits to its notebook."""

import shutil
from pathlib import Path

import nbformat

from autograder.classroom.generate import notebook_text, self_study_notebook
from autograder.lessons import Lesson, masters_folder

FIRST = Path("1_memory/01_first.ipynb")
OPENING = """\
# ---
# jupyter:
#   lesson: {minutes: 25}
# ---
# %% [markdown]
# # First <steps>
# %%
from autograder import check, todo
"""
ADD = """\
# %% answer="memory.vector_add"
def add(n):
    threads = 256
    blocks = n // threads
    ### BEGIN SOLUTION
    total = blocks + threads
    ### END SOLUTION
    return total
# %% test="memory.vector_add"
check("memory.vector_add", add)
# %% [markdown] why="memory.vector_add"
# Because `<b>` sums commute.
# %%
example_size = 1024 * 1024
"""
TURN = """\
# %% answer="memory.transpose"
def turn(m, n):
    ### BEGIN SOLUTION
    return n, m
    ### END SOLUTION
# %% test="memory.transpose"
check("memory.transpose", turn)
# %% [markdown] question="memory.first" points=2
# Why?
# ### BEGIN RUBRIC
# Banks.
# ### END RUBRIC
"""
MASTER = OPENING + ADD + TURN


def release(root, masters):
    """Write solutions/ and course/ under `root` from {lesson name: text}. Gives course/."""
    for name in ("solutions", "course"):
        shutil.rmtree(root / name, ignore_errors=True)
        (root / name / "1_memory").mkdir(parents=True)
    lessons = [Lesson(masters_folder() / "start.py")]
    for name, text in masters.items():
        lessons.append(Lesson(root / "solutions/1_memory" / f"{name}.py", "1_memory"))
        lessons[-1].path.write_text(text)
    for lesson in lessons:
        text = notebook_text(self_study_notebook(lesson))
        (root / "course" / lesson.notebook).write_text(text)
    return root / "course"


def sources(path):
    return [cell.source for cell in nbformat.read(path, 4).cells]


def cell_with(path, text):
    (found,) = [source for source in sources(path) if text in source]
    return found


def edit(path, *replacements, insert=None):
    """Replace text in the first cell that holds it. `insert` is (position, code)."""
    notebook = nbformat.read(path, 4)
    for old, new in replacements:
        cell = next(cell for cell in notebook.cells if old in cell.source)
        cell.source = cell.source.replace(old, new)
    if insert:
        notebook.cells.insert(insert[0], nbformat.v4.new_code_cell(insert[1]))
    nbformat.write(notebook, path)
