"""Gradient clipping and packed sequences, where PyTorch keeps them."""

from tenplug.nn.utils import rnn
from tenplug.ops.clipping import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_", "rnn"]
