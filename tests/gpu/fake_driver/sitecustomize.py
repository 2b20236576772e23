"""A stand-in for NVIDIA's driver, for any Python process that has this folder on its path.

Device memory is host memory, and a "kernel" is the function below that has its symbol's name.
The types are cuda-bindings' own. Each call that matters is logged to $FAKE_CARD_LOG.
"""

import ctypes
import json
import os
import time
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

OK = driver.CUresult.CUDA_SUCCESS
ATTRIBUTES = {"MAJOR": 9, "MINOR": 0, "COUNT": 132, "SIZE": 4096}
SHARED_LIMIT = 232448
card = SimpleNamespace(memory={}, milliseconds=0.0, status=OK)


def log(event, **details):
    with open(os.environ["FAKE_CARD_LOG"], "a") as file:
        print(json.dumps({"event": event, **details}), file=file)


def read(pointer, dtype):
    return np.frombuffer(ctypes.string_at(pointer, np.dtype(dtype).itemsize), dtype)[0]


def floats(pointer):
    return card.memory[int(read(pointer, "uint64"))].view("float32")


def sweep(operands):
    card.milliseconds += 5


def accumulate_kernel(operands, milliseconds=0.002):
    floats(operands[1])[:] += floats(operands[0]) * read(operands[2], "float32")
    card.milliseconds += milliseconds


def slower_kernel(operands):
    accumulate_kernel(operands, 0.006)
    floats(operands[1])[:] = -1


def add_kernel(operands):
    floats(operands[2])[:] = floats(operands[0]) + floats(operands[1])
    card.milliseconds += 0.001


def idle_kernel(operands):
    card.milliseconds += 0.001


def hang_kernel(operands):
    time.sleep(3600)


def fault_kernel(operands):
    card.status = driver.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS


def die_kernel(operands):
    os._exit(1)


def cuLaunchKernelEx(config, symbol, operands, extra):
    size = config.attrs[0].value.clusterDim if config.numAttrs else None
    log(
        symbol,
        grid=[config.gridDimX, config.gridDimY, config.gridDimZ],
        threads=config.blockDimX,
        cluster=size and [size.x, size.y, size.z],
        shared=config.sharedMemBytes,
    )
    globals()[symbol](ctypes.cast(operands, ctypes.POINTER(ctypes.c_void_p)))
    return (OK,)


def cuMemAlloc(size):
    memory = np.full(size, 0xAB, np.uint8)
    card.memory[memory.ctypes.data] = memory
    return OK, memory.ctypes.data


def copy(target, source, size, stream=None):
    ctypes.memmove(target, source, size)
    return (OK,)


def cuMemsetD8Async(address, byte, size, stream):
    ctypes.memset(address, byte, size)
    return (OK,)


def cuEventRecord(event, stream):
    event.at = card.milliseconds
    return (OK,)


def cuTensorMapEncodeTiled(dtype, rank, address, dims, strides, box, steps, _, swizzle, *rest):
    dims, strides, box = ([int(n) for n in numbers] for numbers in (dims, strides, box))
    log("map", dtype=dtype.name, dims=dims, strides=strides, box=box, swizzle=int(swizzle))
    if address not in card.memory or max(box) > 256:
        return driver.CUresult.CUDA_ERROR_INVALID_VALUE, None
    return OK, driver.CUtensorMap()


def cuFuncSetAttribute(function, key, value):
    return (OK if value <= SHARED_LIMIT else driver.CUresult.CUDA_ERROR_INVALID_VALUE,)


vars(driver).update(
    {name: value for name, value in globals().items() if name.startswith("cu")},
    cuInit=lambda flags: (driver.CUresult(int(os.environ.get("FAKE_CARD_INIT", 0))),),
    cuDriverGetVersion=lambda: (OK, int(os.environ.get("FAKE_CARD_VERSION", 13000))),
    cuDeviceGet=lambda index: (OK, index),
    cuDeviceGetName=lambda size, device: (OK, b"Fake H100\0 "),
    cuDeviceGetAttribute=lambda key, device: (OK, ATTRIBUTES[key.name.rpartition("_")[2]]),
    cuDevicePrimaryCtxRetain=lambda device: (OK, 1),
    cuCtxSetCurrent=lambda context: (OK,),
    cuModuleLoadData=lambda image: (OK, image),
    cuModuleGetFunction=lambda image, symbol: (OK, symbol.decode()),
    cuModuleUnload=lambda module: (OK,),
    cuMemFree=lambda address: (card.memory.pop(address), OK)[1:],
    cuMemcpyHtoD=copy,
    cuMemcpyDtoH=copy,
    cuMemcpyDtoDAsync=copy,
    cuEventCreate=lambda flags: (OK, SimpleNamespace()),
    cuEventElapsedTime=lambda start, end: (OK, end.at - start.at),
    cuStreamSynchronize=lambda stream: (card.status,),
)
