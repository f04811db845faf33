"""The way into the compiler, which says why if there is none."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from tenplug.loader._settings import lookup
from tenplug.plugin._errors import CompileError


def absence() -> str | None:
    """Return why tenplug is in runtime-only mode, or None. This does not import the compiler."""
    only, source = lookup("runtime_only")
    if only:
        return f"runtime_only is set by {source}"
    found = importlib.util.find_spec("tenplug.compiler")
    # A folder that has been emptied, or holds only `__pycache__`, is a package without an origin.
    folders = (found and found.submodule_search_locations) or ()
    present = found and (found.origin or any(any(Path(each).glob("*.py")) for each in folders))
    return None if present else "tenplug/compiler/ is not installed"


def mode() -> tuple[Literal["full", "runtime-only", "broken"], str]:
    """Return whether the compiler can be used, and if not, why. This imports it if it may."""
    if reason := absence():
        return "runtime-only", reason
    try:
        from tenplug.compiler import Compiled, compiled_module, export  # noqa: F401
    except Exception as error:
        return "broken", f"importing it raised {type(error).__name__}: {error}"
    return "full", ""


def compiler(function: str) -> ModuleType:
    """Return the compiler, on behalf of `function`."""
    state, reason = mode()
    if state == "runtime-only":
        raise CompileError(
            f"{function}: tenplug is in runtime-only mode, because {reason}. Eager code and"
            " tp.runtime.load work as usual."
        )
    if state == "broken":
        raise CompileError(
            f"{function}: the compiler is installed but broken: {reason}. Reinstall tenplug."
        )
    return importlib.import_module("tenplug.compiler")


def compile(function: Callable[..., Any] | None = None, /, *, cache_size: int = 32) -> Any:
    """Return a function or Module that is traced once for each kind of call, and then replayed.

    The trace may hold a whole training step. It gives what eager code would, or raises
    `CompileError`. Tensors are live: parameters, buffers, gradients, optimizer state, the learning
    rate and the random stream. New shapes, and changes to the Python state that the function
    reads, make it trace again. Its Python side effects happen only while it is traced.

    The result has `explain()`, `cache_info()` and `cache_clear()`. For a Module it is a Module with
    the same attributes and state dict.

    Args:
        function: Leave it out to get a decorator.
        cache_size: The most traces to keep; the one that was used longest ago goes first.
    """
    if type(cache_size) is not int or cache_size < 1:
        raise ValueError(f"compile: cache_size must be a positive integer, not {cache_size!r}.")
    if function is None:
        return functools.partial(compile, cache_size=cache_size)
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"compile: expected a function or a Module, not {function!r}.")
    found = compiler("compile")
    from tenplug.nn import Module

    return (found.compiled_module if isinstance(function, Module) else found.Compiled)(
        function, cache_size
    )


def export(
    model: Callable[..., Any],
    example_inputs: Any,
    path: str | os.PathLike[str],
    *,
    dynamic: Mapping[str | int, Mapping[int, str | None]] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Write a Module or a function, with its weights, to one file for `tp.runtime.load`.

    The model is traced under `no_grad`, in the mode that it is in. The first axis of the first
    input is the size `batch`, and so is that of each input in which it is as long. Named sizes can
    differ at run time; where the model fixes one, the `CompileError` names the line.

    Args:
        example_inputs: A tuple of arguments, a dict of keyword arguments, or one tensor. What is
            not a tensor is fixed in the file.
        dynamic: For inputs, by name or position, `{axis: name}` of further sizes that may differ.
            A name of None fixes the size, as in `{"mask": {0: None}}`.
        input_names: By default, the names of the model's parameters.
        output_names: By default "output", "output_0" and so on, or the names in the result.
    """
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"export: expected a Module or a function, not {model!r}.")
    compiler("export").export(model, example_inputs, path, dynamic or {}, input_names, output_names)
