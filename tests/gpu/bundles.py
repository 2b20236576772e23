"""Bundles for the fake driver, which picks a kernel by its symbol."""

from autograder.core.launch_plan import LaunchPlan, Operand, Parameter
from autograder.gpu import Bundle


def fake_bundle(name, arch="sm_90a", **launch):
    """Takes (x, y, scale), as `y += x * scale` would."""
    plan = LaunchPlan(
        f"{name}_kernel",
        [
            Parameter("x", "buffer", "float32", ["n"]),
            Parameter("y", "buffer", "float32", ["n"]),
            Parameter("scale", "scalar", "float32"),
        ],
        [Operand(parameter=0), Operand(parameter=1), Operand("scale", "float32")],
        grid=[["FloorDiv", "n", 2], 1, 1],
        block=[2, 1, 1],
        cluster=[1, 1, 1],
        **launch,
    )
    return Bundle(arch, plan, b"cubin")
