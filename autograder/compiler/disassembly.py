"""A kernel's forms on either side of CUDA and PTX, as text for people to read."""

import re
import subprocess
import tempfile
from importlib.metadata import PackageNotFoundError, files
from typing import Any


def lowered_tirx(kernel: Any, arch: str) -> str:
    """With the tile primitives written out. TVM can crash on a slip, so isolate the call."""
    import tvm

    from autograder.compiler.chaining import functions_of

    target = tvm.target.Target({"kind": "cuda", "arch": arch}).with_host("c")
    passes = tvm.tirx.transform
    lower = tvm.transform.Sequential([passes.BindTarget(target), passes.LowerTIRx()])
    modules = [lower(tvm.IRModule.from_expr(function)) for function in functions_of(kernel)]
    text = "\n\n".join(f.script() for module in modules for f in module.functions.values())
    return re.sub(r', source_code="(?:[^"\\]|\\.)*"', "", text)  # the helpers' C++, on one line


def sass(cubin: bytes) -> str | None:
    """Instructions and labels, a line each. None where the wheel is not to be had, as on macOS."""
    try:
        program = next(f for f in files("nvidia-cuda-nvdisasm") or () if f.name == "nvdisasm")
    except PackageNotFoundError:
        return None
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        text = subprocess.check_output([program.locate(), "--print-code", file.name], text=True)
    lines = re.findall(r"(?m)^\s+/\*[0-9a-f]+\*/ {,15}(.*?) *;|^([\w.]+:)$", text)
    return "\n".join(code or label for code, label in lines if code.strip() != "NOP")
