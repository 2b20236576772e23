"""CUDA's driver API. Only a worker process opens it: CUDA does not survive a fork."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda

from autograder.core.findings import fault
from autograder.gpu.card import Card, NoCard

OLDEST_CUDA = 13000  # cubins from NVRTC 13 need a driver of that major version
_FINDINGS = {
    "ILLEGAL_ADDRESS": ("out-of-bounds", "The kernel used an address outside its memory"),
    "MISALIGNED_ADDRESS": ("misaligned", "The kernel used a misaligned address"),
    "ILLEGAL_INSTRUCTION": ("invalid-instruction", "An instruction had operands that it forbids"),
    "ASSERT": ("trap", "An assertion failed"),
    "LAUNCH_FAILED": ("crash", "The kernel faulted"),
    "LAUNCH_OUT_OF_RESOURCES": ("resources", "The kernel needs more threads or registers"),
    "COOPERATIVE_LAUNCH_TOO_LARGE": ("resources", "A cooperative grid does not fit at once"),
    "OUT_OF_MEMORY": ("limit", "The arguments, twice over, need more memory than is free"),
}


def call(function: str, *arguments: Any) -> Any:
    """Call the driver, and return what it gives beside its status."""
    status, *values = getattr(cuda, function)(*arguments)
    require_success(function, status)
    return values[0] if values else None


def require_success(function: str, status: Any) -> None:
    if status != cuda.CUresult.CUDA_SUCCESS:
        name = status.name.removeprefix("CUDA_ERROR_")
        if name not in _FINDINGS:
            raise fault("crash", f"The driver refused {function} ({status.name}).")
        kind, what = _FINDINGS[name]
        raise fault(kind, f"{what} on the card ({status.name}). `simulate` can name the line.")


def open_card(index: int = 0) -> Card:
    """Make a visible card current, in the context that torch also uses."""
    (status,) = cuda.cuInit(0)
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise NoCard(f"The NVIDIA driver finds no usable card ({status.name}).")
    version = call("cuDriverGetVersion")
    supported = f"{version // 1000}.{version % 1000 // 10}"
    if version < OLDEST_CUDA:
        raise NoCard(
            f"The NVIDIA driver supports CUDA {supported}, and the course's kernels need 13.0. "
            "Install driver 580 or newer."
        )
    device = call("cuDeviceGet", index)
    call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", device))

    def attribute(name: str) -> int:
        key = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return call("cuDeviceGetAttribute", key, device)

    major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    return Card(
        name=call("cuDeviceGetName", 128, device).split(b"\0")[0].decode(),
        arch=f"sm_{major}{minor}{'a' if major >= 9 else ''}",
        sms=attribute("MULTIPROCESSOR_COUNT"),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        cuda=supported,
    )


def allocate(size: int) -> int:
    return int(call("cuMemAlloc", max(size, 1)))


class Function:
    """A loaded kernel with its launch geometry. `settings` are those of `configure`."""

    def __init__(self, image: bytes, symbol: str, *settings: Any) -> None:
        self._module = call("cuModuleLoadData", image)
        self._function = call("cuModuleGetFunction", self._module, symbol.encode())
        self._most_shared = 0
        self.configure(*settings)

    def configure(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        cluster: Sequence[int] = (1, 1, 1),
        shared_bytes: int = 0,
        cooperative: bool = False,
        dependent: bool = False,
        required_block: bool = False,
    ) -> None:
        """For launches on the default stream. An earlier copy of this object keeps its own."""
        most = max(self._most_shared, shared_bytes)
        self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", most, "bytes of shared memory")
        self._most_shared = most
        if np.prod(cluster) > 1:
            self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1, "cluster of this size")
        if required_block:  # CUDA's `__block_size__`: the grid counts clusters, and nothing else
            grid = [extent // size for extent, size in zip(grid, cluster, strict=True)]
            block = cluster = (1, 1, 1)
        self.config = config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes = shared_bytes
        attributes = []
        if np.prod(cluster) > 1:
            attributes.append(_attribute("CLUSTER_DIMENSION"))
            size = attributes[-1].value.clusterDim
            size.x, size.y, size.z = cluster
        if cooperative:
            attributes.append(_attribute("COOPERATIVE"))
            attributes[-1].value.cooperative = 1
        if dependent:
            attributes.append(_attribute("PROGRAMMATIC_STREAM_SERIALIZATION"))
            attributes[-1].value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = attributes, len(attributes)

    def _set(self, name: str, value: int, unit: str) -> None:
        key = getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        if cuda.cuFuncSetAttribute(self._function, key, value) != (cuda.CUresult.CUDA_SUCCESS,):
            raise fault("resources", f"This card cannot give a kernel {value:,} {unit}.")

    def launch(self, operands: Sequence[bytes]) -> None:
        self.launch_from((ctypes.c_char_p * max(len(operands), 1))(*operands))

    def launch_from(self, pointers: ctypes.Array) -> None:
        """`pointers` has the address of each operand."""
        (status,) = cuda.cuLaunchKernelEx(
            self.config, self._function, ctypes.addressof(pointers), 0
        )
        if status:
            require_success("cuLaunchKernelEx", status)

    def unload(self) -> None:
        cuda.cuModuleUnload(self._module)


def _attribute(name: str) -> Any:
    attribute = cuda.CUlaunchAttribute()
    attribute.id = getattr(cuda.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
    return attribute
