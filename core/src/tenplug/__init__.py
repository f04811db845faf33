"""Tensors, autograd and neural networks, with all hardware support as plugins."""

__version__ = "0.1.0"
