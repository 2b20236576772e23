# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Modern GPU kernels in TIRx
#
# You write the kernels, from a vector add to a Blackwell GEMM and Flash Attention 4. You need no
# GPU: each one is compiled for a real card, run in a simulator on your CPU, and timed by a model.
# The first exercise takes about five minutes.

# %%
from autograder import progress

progress()  # Shift+Enter brings this up to date

# %% [markdown]
# ## How a lesson works
#
# 1. Run its cells from the top with Shift+Enter.
# 2. Replace each `todo(...)` with your code, and run that cell.
# 3. Run the `check` below it. It scores results first, then technique, then speed against a
#    reference solution. Check as often as you like: your best score is kept.
#
# Under each check are buttons for three hints, which open one at a time, for the solution, which
# asks first, and for starting the exercise again, which keeps a backup.
#
# Take modules 1 to 5 in order. Module 6 redoes the ideas of 4 and 5 for Hopper, the card that you
# are most likely to rent. Module 7, on FP8 and FP4, needs module 4. Module 8, on the kernels that
# serve and train models, needs modules 4 to 6. The projects of module 9 start from a blank cell,
# and the first needs only module 1. To simulate and profile a kernel of your own, open the
# [playground](playground.ipynb).
#
# **On Binder, your work is lost when the session ends,** which is after about ten idle minutes.
# Keep a notebook with File > Download.
