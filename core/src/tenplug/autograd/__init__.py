"""Gradients beyond `Tensor.backward`, with PyTorch's names."""

from tenplug.tensor.backward import backward, grad
from tenplug.tensor.function import Function, FunctionCtx, once_differentiable

__all__ = ["Function", "FunctionCtx", "backward", "grad", "once_differentiable"]
