"""The cases of reductions, scans, sorts and matrix products."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import tenplug as tp
from tenplug.plugin import DType
from tenplug.testing._case import (
    BITS,
    EVERY,
    FLOATS,
    HALVES,
    NUMBERS,
    ORDERED,
    Accuracy,
    Arg,
    Array,
    OpCase,
    Shape,
    both,
    namespace,
)

_REDUCED: list[tuple[Shape, Any]] = [
    ((), None),
    ((67,), 0),
    ((5, 70), 1),
    ((70, 5), 0),
    ((3, 1, 33), 1),
    ((2, 3, 4, 5), (0, 2)),
    ((2, 19, 4, 5), (0, 2, 3)),
    ((263, 257), None),
    ((1031, 67), 0),
    ((3, 10_007), 1),
    ((4099, 5), 1),
]


def _reductions(
    name: str, dtypes: Sequence[DType], low: float | None = None, high: float = 3, **options: Any
) -> list[OpCase]:
    return [
        OpCase(
            f"{name} of {shape} over {axis}",
            partial(getattr(tp, name), axis=axis),
            partial(getattr(np, name), axis=axis),
            [[Arg(shape, low, high)]],
            dtypes,
            **options,
        )
        for shape, axis in _REDUCED
        if not (name.startswith("arg") and isinstance(axis, tuple))
        and not (name == "prod" and math.prod(shape) > 1000)
    ]


def _sorted_positions(x: Array, descending: bool) -> Array:
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis=0, kind="stable")


def _searched(table: Any, values: Any, side: str) -> Any:
    xp = namespace(table)
    return xp.searchsorted(xp.sort(table), values, side=side)


def _nan_at_each_position(name: str) -> OpCase:
    """Every lane of a vector or a warp must pass a NaN on, along rows and along columns."""

    def function(x: Any) -> tuple[Any, ...]:
        return tuple(getattr(namespace(x), name)(x, axis=axis) for axis in (0, 1))

    spoilt = Arg((70, 70), then=lambda x: np.where(np.eye(70), np.nan, x))
    label = f"{name} with NaN at each position"
    return both(label, function, [spoilt], dtypes=[tp.float32], gradient=False)


def _among_ties(name: str) -> OpCase:
    """The first must win, even if another block or thread finds its equal sooner."""
    inputs = [Arg((20_011,), then=np.round)], [Arg((67,), then=np.round)]
    label = f"{name} among ties"
    return both(label, lambda x: getattr(namespace(x), name)(x), *inputs, dtypes=[tp.float32])


_REDUCTIONS = [
    *_reductions("sum", EVERY, accuracy=Accuracy.ACCUMULATED, special=True),
    *_reductions("prod", NUMBERS, 0.9, 1.1),
    both(
        "prod of many signs",
        lambda x: (x.prod(), x.prod(0), x.cumprod(0)),
        [Arg((10_007, 3), then=lambda x: np.where(x < 0, -1, 1))],
        dtypes=[tp.float32],
        accuracy=Accuracy.EXACT,
        gradient=False,
        about="prod cumulative_prod",
    ),
    *(
        case
        for name in ("max", "min", "argmax", "argmin")
        for case in _reductions(name, ORDERED, accuracy=Accuracy.POINTWISE, special=True)
    ),
    *_reductions("mean", FLOATS),
    *_reductions("std", FLOATS)[1:4],
    *_reductions("any", EVERY)[:4],
    *_reductions("all", EVERY)[:4],
    both(
        "sum of nothing",
        lambda x: x.sum(axis=0, keepdims=True) + x.prod(axis=0),
        [(0, 3)],
        dtypes=NUMBERS,
    ),
    both("prod of integers", lambda x: x.prod(axis=1), [(4, 9)], dtypes=BITS, special=True),
    *(
        both(
            f"cumulative_sum along {axis}",
            partial(lambda x, axis: x.cumsum(axis), axis=axis),
            [(5, 70)],
            [(3, 4, 5)],
            [(263, 257)],
            [(3, 10_007) if axis else (10_007, 3)],
            dtypes=EVERY,
            accuracy=Accuracy.ACCUMULATED,
            special=True,
        )
        for axis in (0, 1)
    ),
    *(
        OpCase(
            f"argsort, descending={descending}",
            partial(tp.argsort, axis=0, descending=descending),
            partial(_sorted_positions, descending=descending),
            [[(1,)], [(70,)], [(33, 4, 2)], [(1031, 3)], [(20_011,)]],
            ORDERED,
            special=True,
        )
        for descending in (False, True)
    ),
    *(
        OpCase(
            f"topk, largest={largest}",
            partial(lambda x, largest: tp.topk(x, 5, 0, largest).indices, largest=largest),
            partial(lambda x, largest: _sorted_positions(x, largest)[:5], largest=largest),
            [[(70,)], [(5,)], [(33, 4, 2)], [(20_011,)]],
            ORDERED,
            special=True,
            about="argtopk",
        )
        for largest in (False, True)
    ),
    *(
        both(
            f"searchsorted, side={side}",
            partial(_searched, side=side),
            [(70,), (3, 11)],
            [(1,), ()],
            [(0,), (4,)],
            [(999,), (70_001,)],
            dtypes=ORDERED,
            special=True,
        )
        for side in ("left", "right")
    ),
    *(
        both(
            f"cumulative_prod along {axis}",
            partial(lambda x, axis: x.cumprod(axis), axis=axis),
            *([Arg(shape, 0.9, 1.1)] for shape in ((5, 70), (3, 4, 5), (263, 257))),
        )
        for axis in (0, 1)
    ),
    both(
        "cumulative_prod of any values",
        lambda x: x.cumprod(1),
        [(9, 3)],
        dtypes=(*BITS, tp.float32, tp.float64),
        special=True,
    ),
    OpCase("sort", tp.sort, np.sort, [[(4, 33)]], NUMBERS, special=True, about="argsort"),
]

_PRODUCTS: list[list[Shape]] = [
    [(7,), (7,)],
    [(1, 130), (130, 67)],
    [(67, 130), (130,)],
    [(13, 5), (5, 17)],
    [(3, 0), (0, 4)],
    [(0, 3), (3, 4)],
    [(2, 7, 9), (9, 4)],
    [(2, 1, 7, 9), (3, 9, 4)],
    [(9,), (2, 9, 4)],
    [(97, 530), (530, 131)],
    [(70_000, 1, 2), (70_000, 2, 2)],
]


# Libraries turn to tensor cores, and so to TF32, only for sizes that are multiples of 8.
_ROUND_PRODUCTS: list[list[Shape]] = [[(64, 256), (256, 32)], [(2, 16, 2048), (2, 2048, 16)]]

CASES = [
    *_REDUCTIONS,
    *map(_nan_at_each_position, ("max", "min", "argmax", "argmin", "argsort")),
    *map(_among_ties, ("argmax", "argmin")),
    OpCase(
        "sum of many positive terms",
        lambda x: (x.sum(0), x.sum()),
        lambda x: (x.sum(0), x.sum()),
        [[Arg((20_011, 3), 0, 1)]],
        (tp.float32, *HALVES),
        Accuracy.ACCUMULATED,
        gradient=False,
    ),
    both("matmul", operator.matmul, *_PRODUCTS, dtypes=NUMBERS, accuracy=Accuracy.ACCUMULATED),
    both(
        "matmul in full precision",
        operator.matmul,
        *_ROUND_PRODUCTS,
        accuracy=Accuracy.ACCUMULATED,
    ),
    both(
        "matmul of special values",
        operator.matmul,
        [(13, 2), (2, 17)],
        accuracy=Accuracy.ACCUMULATED,
        special=True,
    ),
]
