"""Running models: exported files, and named tensors to feed and fetch. None needs the compiler."""

from importlib import import_module as _import
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenplug.runtime._model import Model, load
    from tenplug.runtime._signature import Signature, TensorType
    from tenplug.runtime._workspace import Workspace, get_workspace

__all__ = ["Model", "Signature", "TensorType", "Workspace", "get_workspace", "load"]

_MODULES = {
    "Model": "_model",
    "load": "_model",
    "Signature": "_signature",
    "TensorType": "_signature",
    "Workspace": "_workspace",
    "get_workspace": "_workspace",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
