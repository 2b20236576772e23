"""The kernels whose times were recorded on a Hopper card."""

import json
from collections.abc import Callable
from typing import Any

from autograder.compiler.quick_parser import speed_up_parser
from tests.evidence import RECORDED
from tools.timing.rows import Row, modelled_row


def hopper_rows(builders: dict[str, Callable[[], Any]]) -> list[Row]:
    speed_up_parser()
    jobs = json.loads((RECORDED / "times.json").read_bytes())["jobs"]
    return [
        modelled_row(name, build(), "H200", jobs[name]["seconds"] * 1e6)
        for name, build in builders.items()
    ]
