# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Playground
#
# Bring any TIRx kernel. Put it and its arguments in the second code cell, then run the rest to
# simulate it, profile it and read what it compiles to. Nothing here is graded.

# %%
import numpy as np
from tvm.script import tirx as T

from autograder import estimate, measure, simulate
from autograder.gpu import local_card
from autograder.views.accesses import access_map
from autograder.views.listing import generated_code

# %% [markdown]
# ## Your kernel
#
# The example averages each pair of neighbouring numbers. Arguments are NumPy arrays, CPU tensors,
# scalars, or an `autograder.TensorMap` over an array. The simulator computes every value, so give
# it a small size. The time model does not, so give it a real one.


# %%
def pair_means(n):
    @T.prim_func
    def kernel(X: T.Buffer((2 * n,), "float32"), Y: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([n // 256])
        thread = T.thread_id([256])
        i = cta * 256 + thread
        Y[i] = (X[2 * i] + X[2 * i + 1]) * 0.5

    return kernel


small, large = pair_means(512), pair_means(2**24)
arguments = [np.arange(1024, dtype="float32"), np.zeros(512, "float32")]
arch, gpu = "sm_100a", "B200"  # for Hopper: "sm_90a", with "H100" or "H200"

# %% [markdown]
# ## Simulate
#
# The run writes into the arguments. It reports races, deadlocks and bad accesses by line, and
# counts what each line did. An instruction that it does not model is named, never guessed at.

# %% tags=["explore"]
run = simulate(small, *arguments, arch=arch)
run

# %% tags=["explore"]
arguments[-1][:8]

# %% tags=["explore"]
access_map(run)

# %% [markdown]
# ## Profile
#
# A modelled time, what limits it, and the first CTA's timeline. The arguments are random unless
# you pass them, which you must if the kernel takes a scalar or a tensor map, or branches on data.

# %% tags=["explore"]
estimate(large, gpu=gpu)

# %% [markdown]
# ## Read the CUDA and PTX

# %% tags=["explore"]
generated_code(large, arch)

# %% [markdown]
# ## Measure
#
# With an NVIDIA card that the kernel assembles for, `measure` times it there.

# %% tags=["explore"]
measure(small, *arguments) if local_card() else print("This machine has no usable NVIDIA card.")
