"""What scenarios say their expectations with. Unlike `assert`, these hold under `python -O`."""

from __future__ import annotations

import contextlib
import unittest
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from tenplug.testing._case import Array
from tenplug.testing._tolerance import Wrong


def require(condition: object, reason: str) -> None:
    """Skip the scenario unless the backend has the optional feature that it is about."""
    if not condition:
        raise unittest.SkipTest(reason)


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise Wrong(complaint)


def expect_equal(what: str, got: Array, expected: ArrayLike) -> None:
    """Raise `Wrong` unless all elements are exactly as expected."""
    wanted = np.broadcast_to(expected, got.shape)
    if (differ := got != wanted).any():
        at = tuple(np.argwhere(differ)[0].tolist())
        raise Wrong(
            f"{what} is wrong in {differ.sum():,} of {got.size:,} elements; at {at} it is"
            f" {got[at]}, not {wanted[at]}."
        )


@contextlib.contextmanager
def raises(kind: type[Exception], what: str, naming: str = "") -> Iterator[None]:
    """Return a scope that must end in an error of this kind, whose message has `naming` in it."""
    try:
        yield
    except kind as error:
        expect(naming in str(error), f"{what} raised {error!r}, which does not name {naming}.")
    else:
        raise Wrong(f"{what} raised no {kind.__name__}.")
