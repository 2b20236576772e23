"""Launches a bundle on torch's own memory and stream. All but the addresses is prepared once."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cache
from math import prod
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver as cuda

from autograder.core.arguments import bind, workspace_bytes
from autograder.core.formulas import evaluate
from autograder.core.launch_plan import LaunchPlan
from autograder.core.tensor_map import TensorMap, encoding_of
from autograder.gpu import Bundle, Card
from autograder.gpu.driver import Function, call, open_card, require_success
from autograder.gpu.launching import encoded_map
from autograder.gpu.worker import require_fit
from autograder.ops.tensors import ALIGNMENT, misaligned, outline, tensor_of

_ANY_ADDRESS = 1 << 20  # until a call gives the real one


@cache
def card_at(index: int) -> tuple[Card, Any]:
    """A card, and the context that torch uses on it."""
    torch.cuda.init()
    before = call("cuCtxGetCurrent")
    try:
        return open_card(index), call("cuCtxGetCurrent")
    finally:
        call("cuCtxSetCurrent", before)


@cache
def _replace_address() -> Any:
    """Through ctypes, since the bindings' conversions take longer than the call itself."""
    function = ctypes.PyDLL("libcuda.so.1").cuTensorMapReplaceAddress
    function.argtypes = ctypes.c_void_p, ctypes.c_void_p
    return function


class Loaded:
    """A bundle's functions on one card. They stay loaded, since a CUDA graph may hold them."""

    def __init__(self, bundle: Bundle, device: torch.device) -> None:
        card, self.context = card_at(device.index)
        require_fit(bundle, card)
        self.bundle, self.device = bundle, device
        self._functions: dict[str, Function] = {}

    def function(self, plan: LaunchPlan, names: Mapping[str, Any]) -> Function:
        *extents, shared = (evaluate(size, names) for size in plan.sizes)
        options = plan.cooperative, plan.dependent, plan.required_block
        settings = (extents[:3], extents[3:6], extents[6:], shared, *options)
        call("cuCtxPushCurrent", self.context)
        try:
            if plan.symbol not in self._functions:
                self._functions[plan.symbol] = Function(self.bundle.cubin, plan.symbol, *settings)
            self._functions[plan.symbol].configure(*settings)
            return copy(self._functions[plan.symbol])
        finally:
            call("cuCtxPopCurrent")


class Call:
    """The launches for arguments of one description."""

    def __init__(self, loaded: Loaded, arguments: Sequence[Any]) -> None:
        first, outlines = loaded.bundle.plan, list(map(outline, arguments))
        names = bind(first, outlines)
        self._context, self._device = loaded.context, loaded.device
        self._handle, self._index = int(loaded.context), loaded.device.index
        self._parameters = first.parameters
        self._tensors = [i for i, given in enumerate(arguments) if tensor_of(given) is not None]
        self._has_maps = any(isinstance(given, TensorMap) for given in arguments)
        self._workspace = [
            (torch.zeros if buffer.name in first.zeroed else torch.empty, size)
            for buffer, size in zip(first.workspace, workspace_bytes(first, names), strict=True)
        ]
        self._launches = [
            _Launch(loaded.function(plan, names), plan, outlines, names)
            for plan in loaded.bundle.plans
            if evaluate(plan.condition, names) and prod(evaluate(n, names) for n in plan.grid)
        ]
        self._lock = threading.Lock()  # autograd calls from a thread of its own

    def __call__(self, arguments: Sequence[Any]) -> None:
        if self._has_maps:
            arguments = list(map(tensor_of, arguments))
        addresses = [0] * len(arguments)
        for index in self._tensors:
            addresses[index] = address = arguments[index].data_ptr()
            if address % ALIGNMENT:
                raise misaligned(self._parameters[index], address)
        if self._workspace:
            # From torch's allocator, which knows of streams and graphs
            held = [new(n, dtype=torch.uint8, device=self._device) for new, n in self._workspace]
            addresses += [buffer.data_ptr() for buffer in held]
        # The public `current_stream` builds an object, which takes longer than the launch.
        stream = torch._C._cuda_getCurrentRawStream(self._index)
        elsewhere = int(cuda.cuCtxGetCurrent()[1]) != self._handle  # another card, or a new thread
        if elsewhere:
            call("cuCtxPushCurrent", self._context)
        try:
            with self._lock:
                for launch in self._launches:
                    launch.start(addresses, stream)
        finally:
            if elsewhere:
                call("cuCtxPopCurrent")


class _Launch:
    def __init__(
        self, function: Function, plan: LaunchPlan, given: list[Any], names: Mapping[str, Any]
    ) -> None:
        self._function, self._stream = function, 0
        self._pointers: list[tuple[ctypes.c_uint64, int, int]] = []
        self._maps: list[tuple[int, int, int]] = []
        self._held: list[Any] = []  # the scalars and maps that `places` points into
        places = []
        for operand in plan.operands:
            value, index = evaluate(operand.value, names), operand.parameter
            argument = given[index] if 0 <= index < len(given) else None
            if operand.dtype:
                self._held.append(np.array([value]).astype(operand.dtype))
                places.append(self._held[-1].ctypes.data)
            elif operand.encoding or isinstance(argument, TensorMap):
                encoding = operand.encoding or encoding_of(given[index])
                self._held.append(encoded_map(encoding, _ANY_ADDRESS, names))
                places.append(self._held[-1].getPtr())
                self._maps.append((places[-1], index, value))
            elif index < 0:
                self._held.append(np.zeros(1, np.uint64))
                places.append(self._held[-1].ctypes.data)
            else:
                self._pointers.append((ctypes.c_uint64(), index, value))
                places.append(ctypes.addressof(self._pointers[-1][0]))
        self._places = (ctypes.c_void_p * max(len(places), 1))(*places)

    def start(self, addresses: list[int], stream: int) -> None:
        for slot, index, offset in self._pointers:
            slot.value = addresses[index] + offset
        for place, index, offset in self._maps:
            if status := _replace_address()(place, addresses[index] + offset):
                require_success("cuTensorMapReplaceAddress", cuda.CUresult(status))
        if stream != self._stream:
            self._function.config.hStream = self._stream = stream
        self._function.launch_from(self._places)
