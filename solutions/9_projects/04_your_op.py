# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 90}
# ---

# %% [markdown]
# # Project: your op in a model
#
# A kernel is of use once a model calls it. You will write a fused activation and its gradient, make
# them a differentiable PyTorch function, and swap that into a transformer block. It all runs here,
# in the simulator, and the same code runs on a card. This needs module 1 and a little PyTorch.
# Allow an hour and a half.

# %%
import torch
from torch import nn
from tvm.script import tirx as T

from autograder import check, to_torch, todo

# %% [markdown]
# ## Specification
#
# Most language models have **SwiGLU** between the two multiplies of a feed-forward layer. The first
# multiply gives a gate `G` and a value `U`. In PyTorch, `silu(G) * U` is two kernels, and keeps
# `silu(G)` for the backward pass. Yours is one kernel each way, and keeps only `G` and `U`.
#
# ![](figure:op_in_a_model)
#
# ```python
# s = 1 / (1 + np.exp(-G))
# Y = G * s * U
#
# dU = dY * G * s  # dY is the gradient of the loss by Y
# dG = dY * U * s * (1 + G * (1 - s))
# ```
#
# | | |
# |---|---|
# | Builders | `swiglu(rows, width)` and `swiglu_backward(rows, width)` |
# | Forward, in order | `G`, `U` and the output `Y` |
# | Backward, in order | `G`, `U`, `dY` and the outputs `dG` and `dU` |
# | Shapes | all `(rows, width)` in float32, where `width` is a multiple of 4 |
# | Data | `G` may be as far out as ±100 |
#
# ## Design checklist
#
# 1. Every element is alone, so rows do not matter. What does the last CTA do when it is not full?
# 2. Are your accesses 16 bytes wide?
# 3. `exp(100)` is infinite in float32. Does your sigmoid then give 0 and 1, or a NaN?
# 4. What must the forward pass save, and what is cheaper to compute again?
# 5. Autograd may hand you a gradient with any strides. What does your kernel assume?
#
# ## Milestones 1 and 2: the kernels
#
# Each earns 3 points for its results, and 1 for 16-byte accesses.


# %% answer="project.swiglu"
### BEGIN SOLUTION
def swiglu(rows, width):
    shape, quads = (rows, width), rows * width // 4

    @T.prim_func
    def kernel(
        G: T.Buffer(shape, "float32"), U: T.Buffer(shape, "float32"), Y: T.Buffer(shape, "float32")
    ):
        T.device_entry()
        cta = T.cta_id([(quads + 255) // 256])
        thread = T.thread_id([256])
        g, u = [T.alloc_local((4,), "float32") for _ in range(2)]
        quad: T.let = cta * 256 + thread
        if quad < quads:
            row, left = T.meta_var((quad // (width // 4), quad % (width // 4) * 4))
            for i in T.vectorized(4):
                g[i] = G[row, left + i]
                u[i] = U[row, left + i]
            for i in T.unroll(4):
                u[i] *= g[i] / (1 + T.exp(-g[i]))
            for i in T.vectorized(4):
                Y[row, left + i] = u[i]

    return kernel


### END SOLUTION
### BEGIN STARTER
# def swiglu(rows, width):
#     todo("a whole kernel, of about 20 lines")
### END STARTER


# %% test="project.swiglu"
check("project.swiglu", swiglu)

# %% [markdown] why="project.swiglu"
# A thread takes four neighbours. Where `exp(-g)` overflows, the division gives 0, which is right.
# Written as `exp(g) / (1 + exp(g))`, the sigmoid would divide one infinity by another.


# %% answer="project.swiglu_backward"
### BEGIN SOLUTION
def swiglu_backward(rows, width):
    shape, quads = (rows, width), rows * width // 4

    @T.prim_func
    def kernel(
        G: T.Buffer(shape, "float32"),
        U: T.Buffer(shape, "float32"),
        dY: T.Buffer(shape, "float32"),
        dG: T.Buffer(shape, "float32"),
        dU: T.Buffer(shape, "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([(quads + 127) // 128])
        thread = T.thread_id([128])
        gate, value, given = [T.alloc_local((4,), "float32") for _ in range(3)]
        quad: T.let = cta * 128 + thread
        if quad < quads:
            row, left = T.meta_var((quad // (width // 4), quad % (width // 4) * 4))
            for i in T.vectorized(4):
                gate[i] = G[row, left + i]
                value[i] = U[row, left + i]
                given[i] = dY[row, left + i]
            for i in T.unroll(4):
                s = 1 / (1 + T.exp(-gate[i]))
                value[i] *= given[i] * s * (1 + gate[i] * (1 - s))
                gate[i] *= given[i] * s
            for i in T.vectorized(4):
                dG[row, left + i] = value[i]
                dU[row, left + i] = gate[i]

    return kernel


### END SOLUTION
### BEGIN STARTER
# def swiglu_backward(rows, width):
#     todo("a whole kernel, of about 30 lines")
### END STARTER


# %% test="project.swiglu_backward"
check("project.swiglu_backward", swiglu_backward)

# %% [markdown] why="project.swiglu_backward"
# The sigmoid is computed again. That takes a few instructions, where saving it would take a store
# and a load for each element of a kernel that memory limits.

# %% [markdown]
# ## From a kernel to a function
#
# `to_torch` turns a kernel or a builder into a function of tensors, whose outputs are arguments. A
# builder's sizes are read from the tensors. On CUDA tensors it launches the kernel on torch's
# stream, and on CPU tensors it simulates, so that a fault is an exception with a line.


# %%
def tripling(n):
    @T.prim_func
    def kernel(X: T.Buffer((n,), "float32"), Y: T.Buffer((n,), "float32")):
        T.device_entry()
        i = T.cta_id([n])
        T.thread_id([1])
        Y[i] = 3 * X[i]

    return kernel


# %% tags=["explore"]
device = "cuda" if torch.cuda.is_available() else "cpu"
triple = to_torch(tripling)


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.empty_like(x)
        triple(x, y)
        return y

    @staticmethod
    def backward(ctx, dy):
        return 3 * dy


x = torch.arange(4.0, device=device, requires_grad=True)
Triple.apply(x).sum().backward()
Triple.apply(x), x.grad

# %% [markdown]
# Autograd cannot see into a kernel, so a `torch.autograd.Function` tells it the gradient.
# `backward` returns one for each input of `forward`. To pass tensors from one to the other, call
# `ctx.save_for_backward(a, b)` and read `ctx.saved_tensors`.
#
# ## Milestone 3: a gradient check
#
# Write `differentiable(forward, backward)`. It is given two functions that behave as
# `to_torch(swiglu)` and `to_torch(swiglu_backward)` do, and returns a function of `g` and `u` that
# autograd can differentiate. `g` and `u` have one shape, with one axis or more, of which the last
# is a multiple of 4. They may be any view: `.contiguous()` mends strides, but only a copy mends a
# slice that starts off a multiple of 16 bytes.
#
# The check compares your gradient with finite differences. So that only calling them can pass, its
# two functions compute another activation, in float64.


# %% answer="project.gradient"
def differentiable(forward, backward):
    ### BEGIN SOLUTION
    def matrix(tensor):
        return tensor.reshape(-1, tensor.shape[-1]).contiguous()

    class SwiGLU(torch.autograd.Function):
        @staticmethod
        def forward(ctx, g, u):
            ctx.save_for_backward(g, u)
            y = g.new_empty(g.shape)
            forward(matrix(g), matrix(u), matrix(y))
            return y

        @staticmethod
        def backward(ctx, dy):
            g, u = ctx.saved_tensors
            dg, du = g.new_empty(g.shape), u.new_empty(u.shape)
            backward(*map(matrix, (g, u, dy, dg, du)))
            return dg, du

    return SwiGLU.apply
    ### END SOLUTION


# %% test="project.gradient"
check("project.gradient", differentiable)

# %% [markdown] why="project.gradient"
# The kernels take contiguous matrices. An input may be copied to make it one, but an output may
# not, or the kernel would write to the copy. `new_empty` is always contiguous, where `empty_like`
# keeps its model's strides. The gradient of a `sum()` arrives with every stride 0.

# %% [markdown]
# ## Milestone 4: into a block
#
# Here is a transformer block, as a library might give it to you.


# %%
class FeedForward(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.up = nn.Linear(width, 2 * hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x):
        value, gate = self.up(x).chunk(2, dim=-1)
        return self.down(nn.functional.silu(gate) * value)


class Block(nn.Module):
    def __init__(self, width=16, hidden=32):
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.feed_forward = FeedForward(width, hidden)

    def forward(self, x):
        normal = self.norms[0](x)
        x = x + self.attention(normal, normal, normal)[0]
        return x + self.feed_forward(self.norms[1](x))


# %% [markdown]
# Write `swap_in(block, activation)`. It changes this one block so that it calls
# `activation(g, u)`, and returns it. The trained weights must stay, under their old names, so that
# checkpoints still load and an optimiser that holds them still works.


# %% answer="project.block"
def swap_in(block, activation):
    ### BEGIN SOLUTION
    class Fused(nn.Module):
        def __init__(self, old):
            super().__init__()
            self.up, self.down = old.up, old.down

        def forward(self, x):
            u, g = self.up(x).chunk(2, dim=-1)
            return self.down(activation(g, u))

    block.feed_forward = Fused(block.feed_forward)
    return block
    ### END SOLUTION


# %% test="project.block"
check("project.block", swap_in)

# %% [markdown] why="project.block"
# The new module takes over the old one's layers, so the parameters are the same objects with the
# same names. `chunk` gives strided views, which cost `differentiable` a copy each. A kernel that
# took the whole output of `up` would save both.

# %% [markdown]
# Now all four together, with your real kernels: a gradient check through them, and then one block
# run both ways.

# %% tags=["explore"]
import copy
import warnings

from autograder import last_report

steps = [last_report(f"project.{n}") for n in ("swiglu", "swiglu_backward", "gradient", "block")]
if all(report and report.correct for report in steps):
    activation = differentiable(to_torch(swiglu), to_torch(swiglu_backward))
    torch.manual_seed(0)
    pair = [torch.randn(2, 4, device=device, requires_grad=True) for _ in range(2)]
    with warnings.catch_warnings(action="ignore"):  # that float32 needs a large step
        print("Gradient check:", torch.autograd.gradcheck(activation, pair, eps=1e-2, atol=1e-3))

    theirs = Block().to(device)
    yours = swap_in(copy.deepcopy(theirs), activation)
    tokens = torch.randn(2, 5, 16, device=device)
    for name, block in {"torch": theirs, "yours": yours}.items():
        loss = block(tokens).square().mean()
        loss.backward()
        norm = block.feed_forward.up.weight.grad.norm()
        print(f"{name}: loss {loss.item():.6f}, gradient of `up` {norm.item():.6f}")
else:
    print("This runs once the four checks above find your answers right.")

# %% [markdown]
# `torch.compile` breaks its graph at a function that it knows nothing about. Register the op, and
# say which arguments it writes, and it stays in the graph. A CUDA graph captures it either way,
# once a first call has compiled it.

# %% tags=["explore"]
triple.register("course::triple", outputs=["Y"])


@torch.compile(backend="aot_eager", fullgraph=True)  # the default back end needs a C++ compiler
def tripled_sine(x):
    y = torch.empty_like(x)
    triple(x.sin(), y)
    return y


tripled_sine(torch.arange(4.0, device=device))

# %% [markdown]
# ## Without the course
#
# Your kernels are plain TVM, and outlive `autograder`. `tvm.compile` needs no card.

# %% tags=["explore"]
import tvm

target = tvm.target.Target({"kind": "cuda", "arch": "sm_90a"})
library = tvm.compile(tvm.IRModule({"main": tripling(4)}), target=target, tir_pipeline="tirx")
source = library.mod.imports[0].inspect_source()
print(source[source.rindex('extern "C"') :])

# %% [markdown]
# On a machine with a card, a C compiler and TVM's CUDA runtime, save it as a shared library and
# call it with torch's tensors. Without a C compiler, `export_library` fails with a bare
# `TypeError`.
#
# ```python
# library.export_library("tripling.so")
#
# triple = tvm.runtime.load_module("tripling.so")["main"]
# triple(x, y)  # CUDA tensors, passed with no copy
# ```

# %% [markdown] question="project.gradient_check" points=2
# **Question.** Your `swiglu_backward` passes a gradient check against your `swiglu`. What does that
# prove, and what does it not? Why does the check need a step of 0.01 in float32, where float64
# takes 0.000001?
#
# ### BEGIN RUBRIC
# - 1 point: only that the one is the derivative of the other, at those points and that shape. Both
#   could compute the wrong function, so the forward kernel needs an oracle of its own.
# - 1 point: a difference of two outputs carries their rounding error, about 1e-7 in float32, and is
#   divided by the step. With a step of 1e-6 that error would be as large as the gradient's tenth.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# A kernel of yours has trained a step of a model. Whether it pays is now a question of measurement:
# profile the model, take the op that costs most, count its bytes and its FLOP, and begin again.
