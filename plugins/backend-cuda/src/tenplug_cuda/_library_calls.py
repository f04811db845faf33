"""What the calls into cuBLASLt and cuDNN share: a library that may be absent, and its operands."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
from ctypes import CDLL

from tenplug.plugin import BackendUnavailable, load_library
from tenplug_cuda import _elementwise
from tenplug_cuda._libraries import install_hint, search_path
from tenplug_cuda._nest import replaced
from tenplug_cuda._recipe import Recipe, Shape, View

LARGEST = 2**31 - 1
"""Of the sizes and strides that the libraries are given."""


class OptionalLibrary:
    """A library that is loaded when it is first needed, and without which the work is only slower.

    Args:
        serves: What is slower without it.
        bind: Hands the loaded library to the extension.
        version: The function that gives its version as major * 10000 + minor * 100 + patch, and
            the oldest that will do.
    """

    def __init__(
        self,
        name: str,
        package: str,
        serves: str,
        bind: Callable[[int], None],
        version: tuple[str, Sequence[int]] | None = None,
    ) -> None:
        self._name = name
        self._package = package
        self._serves = serves
        self._bind = bind
        self._version = version
        self._usable: bool | None = None
        self._lock = threading.Lock()

    def load(self) -> bool:
        """Return whether the library can be used. The first refusal warns."""
        with self._lock:
            if self._usable is not None:
                return self._usable
            problem = self._open()
            self._usable = problem is None
        if problem is not None:
            message = f"cuda: {self._serves} will be slow: {problem}. {install_hint(self._package)}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self._usable

    def _open(self) -> str | None:
        """Load the library, or return why that is not possible."""
        function, oldest = self._version or ("", ())

        def version_of(library: CDLL) -> tuple[int, int, int]:
            number: int = getattr(library, function)()
            return number // 10_000, number // 100 % 100, number % 100

        try:
            library = load_library(
                self._name,
                search=search_path(),
                symbols=[function] if function else [],
                version=(version_of, oldest) if function else None,
                fix=install_hint(self._package),
            )
            self._bind(library._handle)
        except BackendUnavailable as error:
            return error.reason.rstrip(".")
        except RuntimeError as error:
            return f"in {self._name}, {error}"
        return None


def is_dense(view: View, order: Sequence[int] | None = None) -> bool:
    """Return whether `view.dense(order)` has each element where `view` has it."""
    steps = zip(view.shape, view.strides, view.dense(order).strides, strict=True)
    return all(size == 1 or stride == wanted for size, stride, wanted in steps)


def copied(recipe: Recipe, view: View, order: Sequence[int] | None = None) -> View:
    """Return a dense and aligned copy of `view`, in working memory."""
    return filled_up(recipe, view, view.shape, order)


def filled_up(recipe: Recipe, view: View, shape: Shape, order: Sequence[int] | None = None) -> View:
    """Return `copied(view)`, with zeros after it up to `shape`."""
    copy = recipe.temporary(view.dtype, shape, order)
    for axis, size in enumerate(view.shape):
        if size < shape[axis]:
            rest = copy._replace(shape=replaced(shape, axis, shape[axis] - size))
            rest = rest.shifted(size * copy.strides[axis])
            _elementwise.copy(recipe, _elementwise.zeros_like(rest), rest)
    _elementwise.copy(recipe, view, copy._replace(shape=view.shape))
    return copy
