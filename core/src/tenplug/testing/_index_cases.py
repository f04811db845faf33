"""An index out of range must be an error that names its op, and must leave the device usable."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import tenplug as tp
import tenplug.nn.functional as F
from tenplug.testing._case import Scenario
from tenplug.testing._expect import expect_equal, raises

_ROWS = 10
_BAD = (_ROWS, -_ROWS - 1, 2**32 + 1)
"""Just past either end, and one that is in range once it is cut to 32 bits."""


def _refusing(about: str, origin: str, call: Callable[[tp.Tensor, tp.Tensor], object]) -> Scenario:
    def run(device: tp.Device) -> None:
        values = np.arange(_ROWS * 4, dtype=np.float32).reshape(_ROWS, 4)
        for bad in _BAD:
            table, index = tp.asarray(values, copy=True), tp.asarray([0, bad, 1])
            with raises(IndexError, f"Index {bad} of {_ROWS}", naming=origin):
                call(table, index)
                tp.hal.synchronize(device)
            expect_equal("A result after an error", (tp.asarray(values) * 2).numpy(), values * 2)

    return Scenario(f"{about.split()[0]} with a bad index", run, guarded=True, about=about)


def _column(index: tp.Tensor) -> tp.Tensor:
    return index[:, None].expand(3, 4)


CASES = [
    _refusing("gather", "take", lambda x, i: tp.take(x, i, axis=0)),
    _refusing("scatter", "scatter", lambda x, i: x.scatter(0, _column(i), x[:3])),
    _refusing("scatter_add", "scatter_add", lambda x, i: x.scatter_add(0, _column(i), x[:3])),
    _refusing("embedding gather", "embedding", lambda x, i: F.embedding(i, x)),
    _refusing("cross_entropy gather", "cross_entropy", lambda x, i: F.cross_entropy(x.T[:3], i)),
]
