"""Gradients beyond `Tensor.backward`, with PyTorch's names."""

from tenplug.autograd._anomaly import detect_anomaly
from tenplug.autograd._checkpoint import checkpoint, checkpoint_sequential
from tenplug.autograd._gradcheck import GradcheckError, gradcheck, gradgradcheck
from tenplug.tensor.backward import backward, grad
from tenplug.tensor.function import Function, FunctionCtx, once_differentiable

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "backward",
    "checkpoint",
    "checkpoint_sequential",
    "detect_anomaly",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "once_differentiable",
]
