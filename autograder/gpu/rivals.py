"""Library routines that the course's kernels are timed beside. They need torch built for CUDA."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autograder.gpu.launching import Workspace


def _mm(a: Any, b: Any, d: Any, **_: Any) -> Any:
    import torch

    return torch.mm(a, b.T, out=d)


def _scaled_mm(a: Any, b: Any, a_scales: Any, b_scales: Any, d: Any, **_: Any) -> Any:
    import torch

    return torch._scaled_mm(a, b.T, a_scales.T, b_scales.T, out_dtype=d.dtype, out=d)


def _copy(source: Any, *rest: Any, **_: Any) -> Any:
    return rest[-1].view(-1).copy_(source.view(-1))


def _attention(backend: str) -> Callable[..., Any]:
    def attend(q: Any, k: Any, v: Any, *_: Any, causal: bool = False, **__: Any) -> Any:
        from torch.nn.attention import SDPBackend, sdpa_kernel
        from torch.nn.functional import scaled_dot_product_attention

        if q.ndim == 3:
            q, k, v = q[None], k[None], v[None]
        with sdpa_kernel(getattr(SDPBackend, backend)):
            grouped = q.shape[1] != k.shape[1]
            return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)

    return attend


def _decode(backend: str) -> Callable[..., Any]:
    """One query for each head. Passing a group's heads as several queries is no faster."""
    attend = _attention(backend)
    return lambda q, k, v, *_, **__: attend(q[:, :, None], k, v)


# Each takes the kernel's arrays as CUDA tensors, and its shape as keywords.
RIVALS: dict[str, Callable[..., Any]] = {
    "torch.mm": _mm,
    "torch._scaled_mm": _scaled_mm,
    "torch copy": _copy,
    "torch clone": lambda source, *_, **__: source.clone(),
    "SDPA flash": _attention("FLASH_ATTENTION"),
    "SDPA cuDNN": _attention("CUDNN_ATTENTION"),
    "SDPA flash decode": _decode("FLASH_ATTENTION"),
    "SDPA cuDNN decode": _decode("CUDNN_ATTENTION"),
}


def launchers(names: list[str], space: "Workspace", shape: dict[str, Any]) -> dict[str, Any]:
    """The named rivals, over the workspace's own memory. None of them with a CPU-only torch."""
    if not names:
        return {}
    import torch

    if not torch.cuda.is_available():
        return {}
    tensors = []
    for address, array in zip(space.addresses, space.arrays, strict=True):
        interface = {"shape": (array.nbytes,), "typestr": "|u1", "data": (address, False)}
        raw = SimpleNamespace(__cuda_array_interface__={**interface, "version": 2})
        dtype = getattr(torch, array.dtype.name)
        tensors.append(torch.as_tensor(raw, device="cuda").view(dtype).view(array.shape))
    return {name: lambda rival=RIVALS[name]: rival(*tensors, **shape) for name in names}


def refusals(rivals: dict[str, Any]) -> dict[str, str]:
    """Call each launcher once, and say why those that fail do. A back end may refuse a shape."""
    reasons = {}
    for name, launch in rivals.items():
        try:
            launch()
        except RuntimeError as error:
            reasons[name] = str(error).partition("\n")[0]
    return reasons
