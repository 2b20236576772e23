"""TVM's parser calls `inspect.stack` for every inline call and every tile primitive it lowers.

That searches all loaded modules for each frame, which takes most of a long kernel's build time.
"""

import inspect
import linecache
from functools import cache
from importlib import import_module
from types import FrameType, SimpleNamespace
from typing import Any

STACK_READERS = (
    "tvm.script.parser.core.parser",
    "tvm.tirx.script.parser.entry",
    "tvm.tirx.script.builder.ir",
)


def speed_up_parser() -> None:
    """Give those modules an `inspect` that reports the same frames without the search."""
    quick = SimpleNamespace(**vars(inspect) | {"stack": _stack, "getouterframes": _outer_frames})
    for name in STACK_READERS:
        vars(import_module(name))["inspect"] = quick
    _keep_inherited_buffers()


@cache
def _keep_inherited_buffers() -> None:
    """TVM forgets what a base class allocated, which leaves `TMABar` and its like unnamed."""
    builder, owned = vars(import_module(STACK_READERS[-1])), "_tirx_meta_owned_resources"
    validate = builder["_validate_meta_construction_scope"]

    def keeping(scope: Any) -> None:
        inherited = getattr(scope.instance, owned, [])
        validate(scope)
        vars(scope.instance)[owned] = vars(scope.instance)[owned] or inherited

    builder["_validate_meta_construction_scope"] = keeping


def _stack(context: int = 1) -> list[inspect.FrameInfo]:
    return _outer_frames(inspect.currentframe())[1:]


def _outer_frames(frame: FrameType | None, context: int = 1) -> list[inspect.FrameInfo]:
    frames = []
    while frame:
        file, line = frame.f_code.co_filename, frame.f_lineno or 0
        text = linecache.getline(file, line)
        lines = [text] if text else None
        frames.append(inspect.FrameInfo(frame, file, line, frame.f_code.co_name, lines, 0))
        frame = frame.f_back
    return frames
