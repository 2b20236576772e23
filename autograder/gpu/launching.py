"""Put arguments on the card, and bind a bundle to them."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from cuda.bindings import driver as cuda

from autograder.core.arguments import bind, workspace_of
from autograder.core.findings import fault
from autograder.core.formulas import evaluate
from autograder.core.launch_plan import Encoding, LaunchPlan, Operand
from autograder.core.tensor_map import TensorMap, encoding_of
from autograder.gpu.arguments import distinct_arrays
from autograder.gpu.bundle import Bundle
from autograder.gpu.driver import Function, allocate, call

_BITS_OF_WIDTH = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


class Workspace:
    """Arguments on the card, each beside a pristine copy that `restore` returns it to."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.arguments = arguments
        self.arrays, self._slots = distinct_arrays(arguments)
        self.addresses = [allocate(array.nbytes) for array in self.arrays]
        self._pristine = [allocate(array.nbytes) for array in self.arrays]
        self._functions: list[Function] = []
        self._scratch: list[tuple[int, int]] = []  # the address and size of each workspace buffer
        for address, array in zip(self._pristine, self.arrays, strict=True):
            call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)

    def address(self, index: int) -> int:
        """Zero for a pointer that was given None."""
        slot = self._slots[index]
        return 0 if slot is None else self.addresses[slot]

    def restore(self) -> None:
        for target, source, array in zip(self.addresses, self._pristine, self.arrays, strict=True):
            call("cuMemcpyDtoDAsync", target, source, array.nbytes, 0)
        for address, size in self._scratch:  # so that no run can lean on the one before it
            call("cuMemsetD8Async", address, 0xFF, size, 0)

    def download(self) -> list[np.ndarray]:
        """What `arrays` now hold on the card."""
        copies = [np.empty_like(array) for array in self.arrays]
        for copy, address in zip(copies, self.addresses, strict=True):
            call("cuMemcpyDtoH", copy.ctypes.data, address, copy.nbytes)
        return copies

    def load(self, bundle: Bundle) -> "Launcher":
        first, names = bundle.plan, bind(bundle.plan, self.arguments)
        scratch = [(allocate(array.nbytes), array.nbytes) for array in workspace_of(first, names)]
        self._scratch += scratch
        addresses = [*map(self.address, range(len(self.arguments))), *(at for at, _ in scratch)]
        launches = [
            (
                self._function(bundle.cubin, plan, names),
                [self._bytes(operand, addresses, names) for operand in plan.operands],
            )
            for plan in bundle.plans
            if evaluate(plan.condition, names)
        ]
        buffers = zip(first.workspace, scratch, strict=True)
        return Launcher(launches, [span for buffer, span in buffers if buffer.name in first.zeroed])

    def _function(self, cubin: bytes, plan: LaunchPlan, names: Mapping[str, Any]) -> Function:
        *extents, shared = (evaluate(size, names) for size in plan.sizes)
        geometry = extents[:3], extents[3:6], extents[6:]
        options = plan.cooperative, plan.dependent, plan.required_block
        self._functions.append(Function(cubin, plan.symbol, *geometry, shared, *options))
        return self._functions[-1]

    def _bytes(self, operand: Operand, addresses: list[int], names: Mapping[str, Any]) -> bytes:
        value = evaluate(operand.value, names)
        if operand.dtype:
            return np.array(value).astype(operand.dtype).tobytes()
        address = addresses[operand.parameter] + value if operand.parameter >= 0 else 0
        if operand.encoding:
            return _encode(operand.encoding, address, names)
        given = self.arguments[operand.parameter : operand.parameter + 1]
        if given and isinstance(given[0], TensorMap):
            return _encode(encoding_of(given[0]), address, names)
        return np.uint64(address).tobytes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Unchecked: after a fault every call fails, and the first failure is the one to report.
        for address in self.addresses + self._pristine + [at for at, _ in self._scratch]:
            cuda.cuMemFree(address)
        for function in self._functions:
            function.unload()


class Launcher:
    """One call of a kernel: clearing what must start as zeros, then each of its launches."""

    def __init__(
        self, launches: list[tuple[Function, list[bytes]]], zeroed: list[tuple[int, int]]
    ) -> None:
        self._launches, self._zeroed = launches, zeroed

    def __call__(self) -> None:
        for address, size in self._zeroed:
            call("cuMemsetD8Async", address, 0, size, 0)
        for function, operands in self._launches:
            function.launch(operands)


def _encode(encoding: Encoding, address: int, names: Mapping[str, Any]) -> bytes:
    encoded = encoded_map(encoding, address, names)
    return ctypes.string_at(encoded.getPtr(), 128)


def encoded_map(encoding: Encoding, address: int, names: Mapping[str, Any]) -> Any:
    types, prefix = cuda.CUtensorMapDataType, "CU_TENSOR_MAP_DATA_TYPE_"
    name = encoding.dtype.upper()
    if not hasattr(types, prefix + name):
        name = _BITS_OF_WIDTH[np.dtype(encoding.dtype).itemsize]
    dims, strides, box, steps = (
        [evaluate(n, names) for n in numbers]
        for numbers in (encoding.dims, encoding.strides, encoding.box, encoding.element_strides)
    )
    status, encoded = cuda.cuTensorMapEncodeTiled(
        getattr(types, prefix + name),
        len(dims),
        address,
        [cuda.cuuint64_t(n) for n in dims],
        [cuda.cuuint64_t(n) for n in strides or [0]],  # a vector has none, but null is refused
        [cuda.cuuint32_t(n) for n in box],
        [cuda.cuuint32_t(n) for n in steps],
        cuda.CUtensorMapInterleave(encoding.interleave),
        cuda.CUtensorMapSwizzle(encoding.swizzle),
        cuda.CUtensorMapL2promotion(encoding.l2_promotion),
        cuda.CUtensorMapFloatOOBfill(encoding.oob_fill),
    )
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise fault(
            "bad-arguments",
            f"The driver refused a tensor map with dims {dims}, strides {strides} and box {box}.",
        )
    return encoded
