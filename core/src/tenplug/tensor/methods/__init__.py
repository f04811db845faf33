"""The methods of `Tensor`, a family to a file, each a line or two that leads to `tenplug.ops`.

The classes are parts of `Tensor` and of nothing else, so `self` is declared as one. mypy takes
that for a mistake ("misc"), and each file turns the complaint off.
"""
