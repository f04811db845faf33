"""Learning-rate schedules, with PyTorch's names and arguments.

Call a schedule's `step()` after the optimizer's, and outside any compiled function: it works on
the host, and writes each new rate to the tensor that the optimizer reads.
"""

from tenplug.optim._combined import ChainedScheduler, SequentialLR
from tenplug.optim._cycles import CosineAnnealingLR, CosineAnnealingWarmRestarts, OneCycleLR
from tenplug.optim._factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from tenplug.optim._plateau import ReduceLROnPlateau
from tenplug.optim._scheduler import LRScheduler

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
