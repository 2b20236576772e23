"""Module 9."""

from tools.figures.canvas import Canvas


def add_and_normalise() -> Canvas:
    """Two kernels apart move five tensors, because the sum H is written and read back. One fused
    kernel keeps the sum in registers and moves four."""
    f = Canvas(
        196, "Fusing saves the trip that `H` makes back from memory: four tensors move, not five."
    )
    f.text(10, 12, "Apart", "start bold")
    stops = [("`X`, `R`", "access"), ("add", "threads"), ("`H`", "access"), ("norm", "threads")]
    f.chain(24, [*stops, ("`Y`", "access")], ["read 2", "write 1", "read 1", "write 1"], 84)
    f.text(10, 104, "Fused", "start bold")
    source = f.box(10, 128, 84, 46, "`X`, `R`", "access")
    kernel = f.box(
        164,
        116,
        392,
        70,
        "add, mean, variance, scale:\nthe row stays in registers",
        "threads heavy",
    )
    f.arrow(source.right(), kernel.left(), label="read 2")
    for name, y in (("`H`", 116), ("`Y`", 156)):
        target = f.box(626, y, 84, 30, name, "access")
        f.arrow((556, y + 15), target.left(), label="write 1")
    return f


def kernel_life() -> Canvas:
    """A pipelined kernel from start to end. All warps set up and meet at a barrier, then part into
    a loader, an issuer and an epilogue, and meet again before tensor memory is freed."""
    f = Canvas(
        170, "The kit wrote both ends, and the ladder taught the middle. Now all of it is yours."
    )
    start = f.box(10, 10, 140, 150, "Set up\n\npool\nbarriers\ntensor memory\nfences", "heavy")
    meet = f.box(170, 10, 56, 150, "all\nmeet", "barrier")
    again = f.box(504, 10, 56, 150, "all\nmeet", "barrier")
    end = f.box(580, 10, 130, 150, "Tear down\n\nfree tensor\nmemory", "heavy")
    f.arrow(start.right(), meet.left())
    f.arrow(again.right(), end.left())
    roles = [
        ("loader: TMA into the ring", "load"),
        ("issuer: MMAs into tensor memory", "mma"),
        ("epilogue: bias, activation, store", "store"),
    ]
    for row, role in enumerate(roles):
        box = f.box(250, 18 + 48 * row, 230, 38, *role)
        f.arrow((226, box.left()[1]), box.left())
        f.arrow(box.right(), (504, box.right()[1]))
    return f


def attention_round_trip() -> Canvas:
    """For each block the tensor core makes scores, the threads turn them into weights, and the
    tensor core multiplies those by the values. In the plain order, each waits for the other."""
    f = Canvas(
        104, "In the plain order, one side is always idle. Your design has to fill the gaps."
    )
    core, threads = [], []
    for block in range(2):
        at = 7 * block
        core += [(at, 2, f"scores {block}", "mma"), (at + 2, 3, "idle", "idle")]
        core += [(at + 5, 2, f"values {block}", "mma")]
        threads += [(at, 2, "idle", "idle"), (at + 2, 3, f"softmax {block}", "threads")]
        threads += [(at + 5, 2, "idle", "idle")]
    f.rows_in_time((96, 14), 43, {"tensor core": core, "threads": threads})
    return f


def op_in_a_model() -> Canvas:
    """Forward, the layer named up gives G and U, your kernel makes Y, and the layer named down
    takes it. Backward, dY goes through your second kernel, which reads the saved G and U."""
    f = Canvas(164, "Autograd calls your second kernel with what the first one's call saved.")
    ahead = [("`up`", ""), ("`swiglu`", "threads heavy"), ("`down`", "")]
    _, first, _ = f.chain(10, ahead, ["`G`, `U`", "`Y`"], 150)
    back = [
        ("gradient of `up`", ""),
        ("`swiglu_backward`", "threads heavy"),
        ("gradient of `down`", ""),
    ]
    left, second, right = f.chain(108, back, [], 150)
    f.arrow(right.left(), second.right(), label="`dY`")
    f.arrow(second.left(), left.right(), label="`dG`, `dU`")
    f.arrow(first.bottom(), second.top(), label="saved: `G`, `U`")
    return f
