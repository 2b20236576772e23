"""CUDA text to a cubin, with NVRTC and the headers from NVIDIA's wheels."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from autograder.core.findings import fault

# TVM's own options, so that a kernel assembles here as it does under `tvm.compile`.
_OPTIONS = (
    "-default-device",
    "--device-int128",
    "--use_fast_math",
    "--disable-warnings",
    "--ptxas-options=-v",
    "--ptxas-options=--register-usage-level=10",
)
_PREAMBLE = """
struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; };
typedef CUtensorMap_st CUtensorMap;
#define INFINITY __int_as_float(0x7f800000)
"""
# TVM includes libcu++ for a few typedefs and one function. Parsing it takes 1 to 2.5 s, several
# times as long as the kernel, so these stand in for it. A kernel that needs more gets the real one.
_LIGHT_HEADERS = {
    "cuda/barrier": "",
    "cuda/std/cstdint": """namespace cuda::std {
        using int8_t = signed char; using uint8_t = unsigned char;
        using int16_t = short;      using uint16_t = unsigned short;
        using int32_t = int;        using uint32_t = unsigned;
        using int64_t = long;       using uint64_t = unsigned long;
    }""",
    "cuda/std/type_traits": """namespace cuda::std {
        template <class, class> constexpr bool is_same_v = false;
        template <class T> constexpr bool is_same_v<T, T> = true;
        struct is_same; struct is_integral; struct is_signed; struct is_unsigned;
        struct is_floating_point; struct enable_if; struct conditional;
    }""",
    "cooperative_groups.h": """namespace cooperative_groups {
        struct this_thread_block {
            unsigned thread_rank() const {
                return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
            }
        };
    }""",
}
_SHOWN_ERRORS = 3


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    ptx: str
    log: str


@cache
def include_folder() -> Path | None:
    """Where the wheels keep CUDA's headers. They have no build for macOS."""
    spec = find_spec("nvidia")
    roots = spec.submodule_search_locations or [] if spec else []
    folders = (Path(root, "cu13", "include") for root in roots)
    return next((folder for folder in folders if (folder / "cuda_fp16.h").exists()), None)


@cache
def version() -> str | None:
    """NVRTC's version, or None where it cannot be loaded."""
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError):
        return None
    return f"{major}.{minor}"


def compile_cuda(source: str, arch: str) -> Compiled:
    compiled = _attempt(source, arch, _LIGHT_HEADERS)
    if not compiled.cubin and "ptxas" not in compiled.log:
        compiled = _attempt(source, arch, {})
    if not compiled.cubin:
        kind = "resources" if "too much" in compiled.log else "compile-error"
        message = f"The kernel does not assemble for {arch}:\n{_errors(compiled.log)}"
        if "make_longlong4" in compiled.log:
            message += (
                "\nTVM cannot write the addresses of this `T.vectorized` loop, as happens with a "
                "swizzled layout. Use `T.unroll`, or a tile copy."
            )
        if re.search(r'conversion from "u?longlong4" to "uint2"', compiled.log):
            message += "\nA cast in a `T.vectorized` loop takes two or four values, and not eight."
        raise fault(kind, message)
    return compiled


def _attempt(source: str, arch: str, headers: dict[str, str]) -> Compiled:
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(
        (_PREAMBLE + source).encode(),
        b"kernel.cu",
        len(headers),
        [f"#pragma once\n{text}\n".encode() for text in headers.values()],
        [name.encode() for name in headers],
    )

    def fetch(part: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{part}Size")(program)
        buffer = bytearray(size or 0)
        if buffer:
            getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return bytes(buffer)

    def text(part: str) -> str:
        return fetch(part).rstrip(b"\0").decode(errors="replace")

    include = include_folder()
    options = [f"--gpu-architecture={arch}", f"-I{include}", f"-I{include}/cccl", *_OPTIONS]
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        return Compiled(b"" if status else fetch("CUBIN"), text("PTX"), text("ProgramLog"))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _errors(log: str) -> str:
    """The log's distinct errors, without their places in generated text that nobody wrote."""
    errors = dict.fromkeys(re.findall(r"(?:error|fatal)\s*: (?!Ptx assembly aborted)(.+)", log))
    shown = [error[:200] for error in errors][:_SHOWN_ERRORS] or [log.strip()[:200]]
    if len(errors) > _SHOWN_ERRORS:
        shown.append(f"and {len(errors) - _SHOWN_ERRORS} more")
    return "\n".join(f"  {line}" for line in shown)
