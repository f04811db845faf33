"""The constants of the array API standard."""

from math import e, inf, nan, pi

__all__ = ["e", "inf", "nan", "newaxis", "pi"]

newaxis = None
"""In an index, adds an axis of size 1."""
