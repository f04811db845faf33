"""The source of a kernel: the headers in kernels/ that its body needs, and no others."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).with_name("kernels")


class Source(NamedTuple):
    """The arguments of `Nvrtc.compile`, but for the architecture."""

    text: str
    headers: dict[str, str]
    kernel: str


def source_of(body: str) -> Source:
    """Return what compiles the kernel whose body is a type such as `Softmax<float32, false>`."""
    homes = _homes()
    needed = sorted({"launch.cuh", *(homes[n] for n in re.findall(r"\w+", body) if n in homes)})
    text = "".join(f'#include "{name}"\n' for name in needed) + "using namespace tenplug;\n"
    headers: dict[str, str] = {}
    while needed:
        if (name := needed.pop()) not in headers:
            headers[name] = _headers()[name]
            needed += re.findall(r'#include "(.+)"', headers[name])
    return Source(text, headers, f"tenplug::run<{body}>")


@cache
def _headers() -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in _FOLDER.glob("*.cuh")}


@cache
def _homes() -> dict[str, str]:
    """Return the header that defines each struct."""
    return {
        struct: name
        for name, text in _headers().items()
        for struct in re.findall(r"\nstruct (\w+)", text)
    }
