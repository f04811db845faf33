"""Gradient clipping, norms of weights and packed sequences, where PyTorch keeps them."""

from tenplug.nn._derived_weights import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)
from tenplug.nn.utils import rnn
from tenplug.ops.clipping import clip_grad_norm_, clip_grad_value_

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "weight_norm",
]
