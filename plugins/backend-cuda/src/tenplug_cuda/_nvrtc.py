"""NVRTC, which compiles CUDA C++ for a device. It needs neither a driver nor a GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import NamedTuple

from tenplug.plugin import load_library
from tenplug_cuda._libraries import install_hint, search_path

OPTIONS = ("--std=c++20", "-default-device", "--fmad=false", "--no-cache")
"""NVRTC's own cache would repeat ours, and start the driver. See `multiply_add` about fusing."""

_OLDEST_ARCHITECTURE = 80


class Image(NamedTuple):
    """A compiled kernel: a cubin or PTX, and the kernel's mangled name in it."""

    code: bytes
    symbol: str


class Nvrtc:
    """The library.

    Attributes:
        architectures: Those that it has a code generator for, such as 90.
    """

    def __init__(self) -> None:
        search, fix = search_path(), install_hint("nvidia-cuda-nvrtc==13.*")
        self._library = load_library("libnvrtc.so.13", search=search, fix=fix)
        self._library.nvrtcGetErrorString.restype = c_char_p
        major, minor, count = c_int(), c_int(), c_int()
        self._call("Version", byref(major), byref(minor))
        # NVRTC opens this by its bare name, which in a wheel works only if it is loaded already.
        builtins = f"libnvrtc-builtins.so.{major.value}.{minor.value}"
        load_library(builtins, search=search, optional=True)
        self._call("GetNumSupportedArchs", byref(count))
        numbers = (c_int * count.value)()
        self._call("GetSupportedArchs", numbers)
        self.architectures = [number for number in numbers if number >= _OLDEST_ARCHITECTURE]

    def compile(
        self, source: str, headers: Mapping[str, str], kernel: str, architecture: int
    ) -> Image:
        """Compile the template instance `kernel`. Other threads run meanwhile.

        A device that is newer than the library gets PTX, which its driver translates.
        """
        native = architecture in self.architectures
        nearest = max(number for number in self.architectures if number <= architecture)
        options = [*OPTIONS, f"--gpu-architecture={'sm' if native else 'compute'}_{nearest}"]
        program, symbol = c_void_p(), c_char_p()
        texts, names = _strings(*headers.values()), _strings(*headers)
        self._call(
            "CreateProgram",
            byref(program),
            source.encode(),
            b"kernel.cu",
            len(headers),
            texts,
            names,
        )
        try:
            self._call("AddNameExpression", program, kernel.encode())
            try:
                self._call("CompileProgram", program, len(options), _strings(*options))
            except RuntimeError as error:
                log = self._read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise RuntimeError(f"{error} It was compiling {kernel}:\n{log}") from None
            self._call("GetLoweredName", program, kernel.encode(), byref(symbol))
            code = self._read(program, "CUBIN" if native else "PTX")
            return Image(code, (symbol.value or b"").decode())
        finally:
            self._call("DestroyProgram", byref(program))

    def _read(self, program: c_void_p, what: str) -> bytes:
        size = c_size_t()
        self._call(f"Get{what}Size", program, byref(size))
        data = ctypes.create_string_buffer(size.value)
        self._call(f"Get{what}", program, data)
        return data.raw

    def _call(self, name: str, *arguments: object) -> None:
        if result := getattr(self._library, f"nvrtc{name}")(*arguments):
            meaning = self._library.nvrtcGetErrorString(result).decode()
            raise RuntimeError(f"cuda: nvrtc{name} failed with {meaning}.")


nvrtc = cache(Nvrtc)
"""Return the library, which is loaded at the first call, or raise `BackendUnavailable`."""


def _strings(*texts: str) -> ctypes.Array[c_char_p]:
    return (c_char_p * len(texts))(*(text.encode() for text in texts))
