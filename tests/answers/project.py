"""Wrong and alternative answers to the projects."""

from tests.answers.foundations import right, wrong

SQUARES = "off: T.let = T.float32(kept[piece, i]) - mean[0]"
KIT = "from autograder.kit.attention.tiles import sync_with_tmem\nfrom autograder import check"
MEETING = "        before()\n        T.cuda.cta_sync()\n        after()\n        # All"

VARIANTS = [
    wrong(
        "project.layer_norm",
        "the mean of the squares",
        "near 1,000",
        (SQUARES, "off: T.let = T.float32(kept[piece, i])"),
        ("T.rsqrt(spread[0] + 1e-5)", "T.rsqrt(T.max(spread[0] - mean[0] * mean[0], 0.0) + 1e-5)"),
    ),
    wrong("project.layer_norm", "no epsilon", "1e-5", ("spread[0] + 1e-5", "spread[0] + 1e-9")),
    wrong(
        "project.layer_norm",
        "one set of slots",
        "race",
        ("spread, for_spread,", "spread, for_mean,"),
    ),
    wrong(
        "project.layer_norm",
        "reads H back",
        "`H` is read",
        (
            "(T.float32(kept[piece, i]) - mean[0]) * scale",
            "(T.float32(H[row, (piece * threads + thread) * 8 + i]) - mean[0]) * scale",
        ),
    ),
    right(
        "project.layer_norm",
        "a division",
        ("T.rsqrt(spread[0] + 1e-5)", "1 / T.sqrt(spread[0] + 1e-5)"),
    ),
    wrong("project.gemm", "no ReLU", "ReLU first", ("T.float32(0))", "T.float32(-99))")),
    wrong("project.gemm", "two stages", "of 1,000 TFLOP/s", ("stages=6", "stages=2")),
    right("project.gemm", "groups of four", ("group=8", "group=4")),
    wrong(
        "project.attention",
        "the output is not rescaled",
        "Wrong",
        ("if block > 0:", "if block < 0:"),
    ),
    wrong(
        "project.attention",
        "built from the kit",
        "kit/attention/tiles.py",
        ("from autograder import check", KIT),
        (MEETING, "        sync_with_tmem()\n        # All"),
    ),
    right("project.attention", "five stages", ("stages=4", "stages=5")),
    wrong(
        "project.swiglu",
        "an overflowing sigmoid",
        "infinity by another",
        ("g[i] / (1 + T.exp(-g[i]))", "g[i] * (T.exp(g[i]) / (1 + T.exp(g[i])))"),
    ),
    right("project.swiglu", "T.sigmoid", ("g[i] / (1 + T.exp(-g[i]))", "g[i] * T.sigmoid(g[i])")),
    wrong(
        "project.swiglu_backward", "half the product rule", "dG", (" * (1 + gate[i] * (1 - s))", "")
    ),
    right(
        "project.swiglu_backward",
        "multiplied out",
        ("gate[i] * (1 - s))", "gate[i] - gate[i] * s)"),
    ),
    wrong("project.gradient", "any strides", "contiguous", ("]).contiguous()", "])")),
    wrong(
        "project.gradient",
        "writes a copy",
        "into a copy",
        ("y = g.new_empty(g.shape)", "y = torch.zeros_like(g)"),
    ),
    wrong(
        "project.gradient", "exchanged", "finite differences", ("return dg, du", "return du, dg")
    ),
    right("project.gradient", "flatten", ("reshape(-1, tensor.shape[-1])", "flatten(0, -2)")),
    wrong("project.block", "exchanged", "exchanged", ("u, g = self.up", "g, u = self.up")),
    wrong(
        "project.block",
        "new weights",
        "new, renamed or gone",
        ("old.up, old.down", "old.up, nn.Linear(*old.down.weight.shape[::-1])"),
    ),
    right(
        "project.block",
        "replaces the method",
        (
            "block.feed_forward = Fused(block.feed_forward)",
            "block.feed_forward.forward = Fused(block.feed_forward).forward",
        ),
    ),
]
