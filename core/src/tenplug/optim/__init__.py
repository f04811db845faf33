"""Optimizers and learning-rate schedules, with PyTorch's names, arguments and state-dict keys."""

from tenplug.optim import lr_scheduler
from tenplug.optim._adam import LAMB, Adam, AdamW
from tenplug.optim._adaptive import Adadelta, Adagrad, RMSprop
from tenplug.optim._optimizer import Optimizer
from tenplug.optim._sgd import SGD

__all__ = [
    "LAMB",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
]
