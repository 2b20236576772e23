"""A project's kernel must be made with TVM alone."""

import json
import re
from contextlib import suppress

from autograder.core.findings import Finding

_KIT = re.compile(r"autograder/(kit/[\w/]+\.py)$")


def use_of_the_kit(payload: str) -> Finding | None:
    """A stored kernel lists every file that one of its statements came from."""
    with suppress(ValueError, TypeError, LookupError, RecursionError):  # its loader will say why
        for file in json.loads(payload)["sources"]:
            if found := _KIT.search(file):
                return Finding(
                    "technique",
                    f"Part of this kernel comes from `{found[1]}`. A project's answer uses TVM "
                    "alone, so write that part yourself.",
                )
    return None
