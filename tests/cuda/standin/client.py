"""Just enough of a CUDA program, through ctypes, for the stand-in's own tests to drive it."""

import ctypes
import os
import struct
from ctypes import byref, c_char_p, c_size_t, c_void_p

LEGACY, PER_THREAD, NON_BLOCKING = 1, 2, 1

driver = ctypes.CDLL("libcuda.so.1")
nvrtc = ctypes.CDLL(os.environ["TENPLUG_CUDA_LIBRARIES"] + "/libnvrtc.so.13")
driver.standin_calls.restype = driver.standin_live.restype = ctypes.c_long


def status(name: str, *arguments: object) -> str:
    """Call the driver, and return the name of the result without its prefix."""
    function = getattr(driver, name + "_v2", None) if name != "cuCtxSynchronize" else None
    wide = [c_void_p(each) if isinstance(each, int) else each for each in arguments]
    text = c_char_p()
    driver.cuGetErrorName((function or getattr(driver, name))(*wide), byref(text))
    return (text.value or b"").decode().removeprefix("CUDA_").removeprefix("ERROR_")


def call(name: str, *arguments: object) -> None:
    if (result := status(name, *arguments)) != "SUCCESS":
        raise RuntimeError(f"{name}: {result}")


def get(name: str, *arguments: object) -> int:
    """Return what a function writes through its first parameter."""
    result = c_size_t()
    call(name, byref(result), *arguments)
    return result.value


def start(device: int = 0) -> int:
    """Make a device's context current, and return it."""
    call("cuInit", 0)
    context = get("cuDevicePrimaryCtxRetain", device)
    call("cuCtxSetCurrent", context)
    return context


def upload(code: str, values: list[float]) -> int:
    data = struct.pack(f"{len(values)}{code}", *values)
    pointer = get("cuMemAlloc", len(data))
    call("cuMemcpyHtoDAsync", pointer, data, len(data), 0)
    return pointer


def download(code: str, pointer: int, count: int = 1, stream: int = 0) -> list[float]:
    data = ctypes.create_string_buffer(count * struct.calcsize(code))
    call("cuMemcpyDtoHAsync", data, pointer, len(data), stream)
    call("cuStreamSynchronize", stream)
    return list(struct.unpack(f"{count}{code}", data))


def compiled(source: str, name: str = "k", arch: str = "sm_90") -> tuple[bytes, bytes]:
    """Return the image of a program that includes `source` as a header, and the lowered name."""
    program, size, lowered = c_void_p(), c_size_t(), c_char_p()
    header = byref(c_char_p(source.encode())), byref(c_char_p(b"kernels/k.cuh"))
    nvrtc.nvrtcCreateProgram(byref(program), b'#include "kernels/k.cuh"', b"k.cu", 1, *header)
    nvrtc.nvrtcAddNameExpression(program, name.encode())
    options = (c_char_p * 3)(f"-arch={arch}".encode(), b"--std=c++20", b"-default-device")
    failed = nvrtc.nvrtcCompileProgram(program, len(options), options)
    part = "ProgramLog" if failed else "CUBIN" if arch.startswith("sm") else "PTX"
    getattr(nvrtc, f"nvrtcGet{part}Size")(program, byref(size))
    contents = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{part}")(program, contents)
    if failed:
        raise SyntaxError(contents.value.decode())
    nvrtc.nvrtcGetLoweredName(program, name.encode(), byref(lowered))
    result = contents.raw, lowered.value or b""
    nvrtc.nvrtcDestroyProgram(byref(program))
    return result


def kernel(source: str, name: str = "k") -> int:
    image, lowered = compiled(source, name)
    return get("cuModuleGetFunction", get("cuModuleLoadData", image), lowered)


def launch(
    function: int,
    *words: int,
    grid: tuple[int, int, int] = (1, 1, 1),
    block: tuple[int, int, int] = (1, 1, 1),
    stream: int = 0,
) -> str:
    """Launch with parameters of eight bytes each, packed in one buffer."""
    packed, size = (c_size_t * len(words))(*words), c_size_t(8 * len(words))
    extra = (c_void_p * 5)(1, ctypes.addressof(packed), 2, ctypes.addressof(size), 0)
    return status("cuLaunchKernel", function, *grid, *block, 0, stream, None, extra)
