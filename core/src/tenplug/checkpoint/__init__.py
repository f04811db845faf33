"""Checkpoints, as safetensors files. Private: use `tp.save` and `tp.load`."""

from tenplug.checkpoint._files import load, save

__all__ = ["load", "save"]
