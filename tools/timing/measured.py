"""The kernels whose times were recorded on a Hopper card, beside the model's."""

import json
from collections.abc import Collection

from autograder.compiler.quick_parser import speed_up_parser
from autograder.gpu.jobs import Output, Random
from tests.evidence import RECORDED
from tools.record.jobs import PARTS
from tools.timing.rows import Row, modelled_row


def recorded_microseconds(part: str, gpu: str = "H100") -> dict[str, float]:
    jobs = json.loads((RECORDED / gpu.lower() / f"{part}.json").read_bytes())["jobs"]
    return {name: job["seconds"] * 1e6 for name, job in jobs.items()}


def hopper_rows(part: str, gpu: str = "H100", only: Collection[str] = ()) -> list[Row]:
    """`part` is one of `tools.record.jobs`. The model gets the inputs that the card had."""
    speed_up_parser()
    real, rows = recorded_microseconds(part, gpu), []
    for name in only or PARTS[part]:
        kernel, given = PARTS[part][name]()
        arguments = [each.array() if isinstance(each, Random | Output) else each for each in given]
        rows.append(modelled_row(name, (kernel, arguments), gpu, real[name]))
    return rows
