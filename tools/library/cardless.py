"""Runs the library's own host code with no card, up to its launches, which go to the simulator.

Its tensors are made on the CPU, its tensor maps become `TensorMap`s, and its timer calls the
kernel once. So each kernel gets the very arguments that its makers pass.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from threading import Event
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.distributed.tensor  # `assert_close` would import it while `Generator` is replaced
import tvm
from torch.overrides import TorchFunctionMode

from autograder import TensorMap
from autograder.core.cards import facts
from autograder.core.tensor_map import SWIZZLES, map_dtype

ARCH = "sm_100a"
_CARD = facts("B200")
_PROPERTIES = SimpleNamespace(
    name=_CARD.name,
    major=10,
    minor=0,
    multi_processor_count=_CARD.sms,
    shared_memory_per_block_optin=_CARD.cta_shared_bytes,
)
_ANSWERS = {
    "is_available": True,
    "current_device": 0,
    "device_count": 1,
    "get_device_capability": (10, 0),
    "get_device_name": _CARD.name,
    "get_device_properties": _PROPERTIES,
    "current_stream": mock.Mock(cuda_stream=0),
    "device": nullcontext(),
    **dict.fromkeys(("synchronize", "set_device", "empty_cache", "manual_seed_all")),
}
timing = Event()  # set while the makers' timer would run
Launcher = Callable[[Any, list[Any]], None]  # takes a PrimFunc and its arguments


def _on_cpu(value: Any) -> Any:
    named = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return "cpu" if named else value


class _Tensors(TorchFunctionMode):
    """Keeps tensors on the CPU, and gives them addresses as well aligned as a card's."""

    def __init__(self) -> None:
        self.addressed: dict[int, torch.Tensor] = {}
        self._bases: dict[int, int] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.device:
            return func(*args, **kwargs or {})
        if func is torch.Tensor.cuda:
            return args[0]
        if func == torch.Tensor.is_cuda.__get__:  # type: ignore[attr-defined]
            return True
        if func is torch.Tensor.data_ptr:
            return self._address(args[0])
        return func(*map(_on_cpu, args), **{k: _on_cpu(v) for k, v in (kwargs or {}).items()})

    def _address(self, tensor: torch.Tensor) -> int:
        storage = tensor.untyped_storage().data_ptr()
        base = self._bases.setdefault(storage, len(self._bases) + 1 << 36)
        address = base + int(tensor.storage_offset()) * tensor.itemsize
        self.addressed[address] = tensor
        return address

    def at(self, address: int) -> torch.Tensor:
        if address in self.addressed:
            return self.addressed[address]
        start = max(known for known in self.addressed if known < address)
        return self.addressed[start].reshape(-1).view(torch.uint8)[address - start :]


class _Host:
    def __init__(self, launcher: Launcher) -> None:
        self.tensors, self._launcher = _Tensors(), launcher
        self._maps: dict[int, TensorMap] = {}
        self._global_function = tvm.get_global_func

    def global_function(self, name: str, *options: Any, **more: Any) -> Any:
        if name == "runtime.cuTensorMapEncodeTiled":
            return self._encode
        return self._global_function(name, *options, **more)

    def _encode(self, where: Any, dtype: str, rank: int, data: Any, *numbers: int) -> None:
        dims, strides = numbers[:rank], numbers[rank : 2 * rank - 1]
        box, (_, swizzle, _, fill, *forced) = numbers[2 * rank - 1 :], numbers[4 * rank - 1 :]
        tensor, kind = self.tensors.at(_address(data)), map_dtype(str(dtype), *forced)
        self._maps[_address(where)] = TensorMap(
            tensor, box[:rank], dims, strides, SWIZZLES[swizzle], bool(fill), kind
        )

    def compile(self, module: Any, *_: Any, **__: Any) -> Any:
        def launch(*arguments: Any) -> None:
            self._launcher(module, [self._argument(argument) for argument in arguments])

        executable = mock.MagicMock(side_effect=launch)
        executable.mod = executable.main = executable.__getitem__.return_value = executable
        executable.jit.return_value = executable
        executable.get_function.side_effect = lambda name: executable if name == "main" else None
        return executable

    def _argument(self, value: Any) -> Any:
        if isinstance(value, ctypes.c_void_p):
            return self._maps.get(_address(value)) or self.tensors.at(_address(value))
        return value


def _address(pointer: Any) -> int:
    return int(getattr(pointer, "value", pointer))


def _call_once(implementations: dict[str, Any], *_: Any, **__: Any) -> dict[str, Any]:
    timing.set()
    try:
        next(call for name, call in implementations.items() if name.startswith("tir"))()
    finally:
        timing.clear()
    return {}


@contextmanager
def without_a_card(launcher: Launcher = lambda kernel, arguments: None) -> Iterator[None]:
    host, generator = _Host(launcher), torch.Generator
    # The package reads these in place of asking a card, and sets others for the whole process.
    profile = {"TIRX_PREPARE_CUDA_ARCH": ARCH, "TIRX_PREPARE_NUM_SMS": str(_CARD.sms)}
    # TVM's timer imports Triton. Not `patch.dict`, which would unload all that is imported within.
    sys.modules.setdefault("tvm.tirx.bench", mock.Mock(bench=_call_once))
    answers = {name: mock.Mock(return_value=answer) for name, answer in _ANSWERS.items()}
    with (
        mock.patch.dict(os.environ, profile),
        mock.patch.multiple(tvm, compile=host.compile, get_global_func=host.global_function),
        mock.patch("torch.Generator", lambda device=None: generator()),
        mock.patch.multiple("torch.cuda", **answers),  # type: ignore[call-overload]
        host.tensors,
    ):
        yield
