"""The machinery under every op: `Tensor`, `Op`, cached dispatch and the autograd tape. Private.

This package and `tenplug.ops` are one layer and need each other. Modules here use `ops` only
inside functions, so importing `ops` first is always safe, and the line below makes sure of it.
"""

import sys
from types import ModuleType
from typing import NoReturn

import tenplug.ops  # noqa: F401


class _Package(ModuleType):
    """Once imported, this package is `tp.tensor`, which people who know PyTorch will call."""

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("tp.tensor is not a function. Write tp.asarray(data) instead.")


sys.modules[__name__].__class__ = _Package
