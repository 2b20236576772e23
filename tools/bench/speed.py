"""How long `simulate` and `estimate` themselves take."""

from typing import Any

from tools.bench import markdown_table

TITLE = "The speed of the simulator and the model"


def table(result: dict[str, Any]) -> str:
    rows = [[name, row["seconds"], row["megabytes"]] for name, row in result["rows"].items()]
    return (
        "Made by `./run python -m tests.evidence.speed`: processor time on one x86-64 core, with "
        "every check on and the kernel already lowered. Memory is the process's peak, with TVM, "
        f"torch and the arguments.\n\n{markdown_table(('Call', 'Seconds', 'MB'), rows)}"
    )
