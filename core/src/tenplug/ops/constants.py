"""The constants of the array API standard."""

import math

__all__ = ["e", "inf", "nan", "newaxis", "pi"]

e = math.e
"""The base of the natural logarithm, as a Python float."""

inf = math.inf
"""Positive infinity, as a Python float."""

nan = math.nan
"""Not a number, as a Python float."""

pi = math.pi
"""The ratio of a circle's circumference to its diameter, as a Python float."""

newaxis = None
"""In an index, adds an axis of size 1."""
