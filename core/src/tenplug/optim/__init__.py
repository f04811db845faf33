"""Optimizers, with PyTorch's names, arguments and state-dict keys."""

from tenplug.optim._adam import Adam, AdamW
from tenplug.optim._optimizer import Optimizer
from tenplug.optim._sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
