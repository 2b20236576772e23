"""Put arguments on the card, and bind a bundle to them."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from cuda.bindings import driver as cuda

from autograder.core.findings import fault
from autograder.core.launch_plan import Encoding, Operand, evaluate
from autograder.core.tensor_map import TensorMap
from autograder.gpu.arguments import bind, distinct_arrays
from autograder.gpu.bundle import Bundle
from autograder.gpu.driver import Function, allocate, call

_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_L2_PROMOTION_128_BYTES = 2  # as TVM's own tensor maps have
_BITS_OF_WIDTH = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


class Workspace:
    """Arguments on the card, each beside a pristine copy that `restore` returns it to."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.arguments = arguments
        self.arrays, self._slots = distinct_arrays(arguments)
        self.addresses = [allocate(array.nbytes) for array in self.arrays]
        self._pristine = [allocate(array.nbytes) for array in self.arrays]
        self._functions: list[Function] = []
        for address, array in zip(self._pristine, self.arrays, strict=True):
            call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)

    def address(self, index: int) -> int:
        slot = self._slots[index]
        assert slot is not None
        return self.addresses[slot]

    def restore(self) -> None:
        for target, source, array in zip(self.addresses, self._pristine, self.arrays, strict=True):
            call("cuMemcpyDtoDAsync", target, source, array.nbytes, 0)

    def download(self) -> list[np.ndarray]:
        """What `arrays` now hold on the card."""
        copies = [np.empty_like(array) for array in self.arrays]
        for copy, address in zip(copies, self.addresses, strict=True):
            call("cuMemcpyDtoH", copy.ctypes.data, address, copy.nbytes)
        return copies

    def load(self, bundle: Bundle) -> "Launcher":
        plan = bundle.plan
        names = bind(plan, self.arguments)
        grid, block, cluster = (
            [evaluate(n, names) for n in extents]
            for extents in (plan.grid, plan.block, plan.cluster)
        )
        shared = plan.dynamic_shared_bytes
        function = Function(
            bundle.cubin, plan.symbol, grid, block, cluster, shared, plan.cooperative
        )
        self._functions.append(function)
        return Launcher(function, [self._bytes(operand, names) for operand in plan.operands])

    def _bytes(self, operand: Operand, names: Mapping[str, Any]) -> bytes:
        value = evaluate(operand.value, names)
        if operand.dtype:
            return np.array(value, operand.dtype).tobytes()
        address = self.address(operand.parameter) + value
        argument = self.arguments[operand.parameter]
        if operand.encoding:
            return _encode(operand.encoding, address, names)
        if isinstance(argument, TensorMap):
            return _encode(_encoding_of(argument), address, names)
        return np.uint64(address).tobytes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Unchecked: after a fault every call fails, and the first failure is the one to report.
        for address in self.addresses + self._pristine:
            cuda.cuMemFree(address)
        for function in self._functions:
            function.unload()


class Launcher:
    def __init__(self, function: Function, operands: list[bytes]) -> None:
        self._function, self._operands = function, operands

    def __call__(self) -> None:
        self._function.launch(self._operands)


def _encoding_of(given: TensorMap) -> Encoding:
    if given.swizzle not in _SWIZZLES:
        raise fault("bad-arguments", f"A swizzle is 0, 32, 64 or 128 bytes, not {given.swizzle}.")
    return Encoding(
        dtype=given.tensor.dtype.name,
        dims=[*given.dims],
        strides=[*given.strides],
        box=[*given.box],
        element_strides=[1] * len(given.dims),
        swizzle=_SWIZZLES[given.swizzle],
        l2_promotion=_L2_PROMOTION_128_BYTES,
        oob_fill=int(given.nan_fill),
    )


def _encode(encoding: Encoding, address: int, names: Mapping[str, Any]) -> bytes:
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
    return ctypes.string_at(encoded.getPtr(), 128)
