"""The cases of the array ops that move, reduce and multiply elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import tenplug as tp
from tenplug.plugin import DType
from tenplug.testing._case import (
    BITS,
    COMPLEX,
    EVERY,
    FLOATS,
    NUMBERS,
    ORDERED,
    SHAPES,
    Arg,
    Array,
    Case,
    Shape,
    both,
)


def _namespace(x: Any) -> Any:
    return tp if isinstance(x, tp.Tensor) else np


def _index(shape: Shape, size: int) -> Arg:
    return Arg(shape, -size, size, tp.int64)


def _cast(dtype: DType) -> Case:
    # From 0 to 100, so that every dtype holds every value.
    return Case(
        f"cast to {dtype}",
        lambda x: x.to(dtype).to(x.dtype),
        lambda x: x.astype(dtype.numpy).astype(x.dtype),
        [[Arg(shape, 0, 100)] for shape in SHAPES],
        COMPLEX if dtype.complex else ORDERED,
        pointwise=True,
        gradient=False,
    )


def _written(x: Any, key: Any, value: Any) -> Any:
    out = x.clone() if isinstance(x, tp.Tensor) else x
    out[key] = value
    return out


def _in_place(x: Any, y: Any) -> Any:
    """Write straight to an input, so that the output has its awkward layout."""
    if isinstance(x, tp.Tensor) and 0 in x.stride():
        x = x.clone()
    x += y
    x[..., ::2] = 1
    return x


def _expected_scatter_add(x: Array, index: Array, values: Array) -> Array:
    np.add.at(x, (index, np.arange(x.shape[1])), values)
    return x


_MOVES = [
    *map(_cast, EVERY),
    Case(
        "copy",
        lambda x: x.contiguous().clone(),
        lambda x: x,
        [[s] for s in SHAPES],
        EVERY,
        special=True,
    ),
    Case(
        "fill",
        lambda x: tp.full_like(x, 3),
        lambda x: np.full_like(x, 3),
        [[s] for s in SHAPES],
        NUMBERS,
        gradient=False,
    ),
    Case(
        "arange",
        lambda: tp.arange(-5, 70_000, 3),
        lambda: np.arange(-5, 70_000, 3),
        [[]],
        [tp.int64],
    ),
    both(
        "in place",
        _in_place,
        [(3, 67), (67,)],
        [(2, 3, 4, 5), (2, 3, 4, 5)],
        [(263, 257), (263, 257)],
        dtypes=NUMBERS,
        gradient=False,
    ),
    both("reshape", lambda x: x.reshape(6, -1).T.reshape(4, 30), [(2, 3, 4, 5)]),
    both("slices", lambda x: x[1, ::-2, None, 1:4], [(2, 5, 4, 3)]),
    both(
        "concat",
        lambda *xs: _namespace(xs[0]).concat(xs, axis=1),
        [(2, 3, 4), (2, 0, 4), (2, 1, 4)],
        dtypes=EVERY,
    ),
    both("stack", lambda *xs: _namespace(xs[0]).stack(xs, axis=-1), [(3, 5), (3, 5)], [(), ()]),
    both("tril", lambda x: _namespace(x).tril(x, k=1), [(2, 4, 5)], dtypes=EVERY),
    both(
        "rows",
        operator.getitem,
        [(9, 33), _index((4, 5), 9)],
        [(9,), _index((), 9)],
        [(9, 2), _index((0,), 9)],
        [(9, 2), _index((70_000,), 9)],
        dtypes=EVERY,
    ),
    both(
        "two indices", lambda x, i, j: x[i, :, j], [(4, 3, 5), _index((2, 1), 4), _index((6,), 5)]
    ),
    both("mask", operator.getitem, [(4, 5, 2), Arg((4, 5), dtype=tp.bool)]),
    both(
        "take_along_axis",
        lambda x, i: _namespace(x).take_along_axis(x, i, axis=1),
        [(3, 7, 4), _index((3, 9, 4), 7)],
        dtypes=EVERY,
    ),
    both(
        "write rows",
        _written,
        [(9, 33), _index((6,), 9), (6, 33)],
        [(9, 4), _index((2, 3), 9), (4,)],
        dtypes=EVERY,
    ),
    both(
        "write two indices",
        lambda x, i, j, v: _written(x, (i, slice(None), j), v),
        [(4, 3, 5), _index((6,), 4), _index((6,), 5), (6, 3)],
    ),
    both("write slice", lambda x, v: _written(x, (slice(1, None, 2), 2), v), [(5, 4, 3), (3,)]),
    Case(
        "scatter_add",
        lambda x, index, values: tp.scatter_add(x, 0, index, values),
        _expected_scatter_add,
        [[(5, 3), Arg((40, 3), 0, 5, tp.int64), (40, 3)]],
        NUMBERS,
    ),
    both("diagonal", lambda x: x.diagonal(1, 2, 0), [(5, 3, 4)]),
]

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
]


def _reductions(
    name: str, dtypes: Sequence[DType], low: float | None = None, high: float = 3, **options: Any
) -> list[Case]:
    return [
        Case(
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
    xp = _namespace(table)
    return xp.searchsorted(xp.sort(table), values, side=side)


_REDUCTIONS = [
    *_reductions("sum", EVERY, special=True),
    *_reductions("prod", NUMBERS, 0.9, 1.1),
    *(
        case
        for name in ("max", "min", "argmax", "argmin")
        for case in _reductions(name, ORDERED, special=True)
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
            dtypes=EVERY,
            special=True,
        )
        for axis in (0, 1)
    ),
    *(
        Case(
            f"argsort, descending={descending}",
            partial(tp.argsort, axis=0, descending=descending),
            partial(_sorted_positions, descending=descending),
            [[(1,)], [(70,)], [(33, 4, 2)], [(70_001,)]],
            ORDERED,
            special=True,
        )
        for descending in (False, True)
    ),
    *(
        Case(
            f"topk, largest={largest}",
            partial(lambda x, largest: tp.topk(x, 5, 0, largest).indices, largest=largest),
            partial(lambda x, largest: _sorted_positions(x, largest)[:5], largest=largest),
            [[(70,)], [(5,)], [(33, 4, 2)], [(70_001,)]],
            ORDERED,
            special=True,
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
    Case("sort", tp.sort, np.sort, [[(4, 33)]], NUMBERS, special=True),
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


def _drawn(draw: Callable[[tp.random.Generator], tp.Tensor], device: str | None) -> tp.Tensor:
    generator = tp.random.Generator(2**63 + 12345, device=device)
    draw(generator)
    return draw(generator)


def _random(name: str, draw: Callable[[tp.random.Generator], tp.Tensor], dtype: DType) -> Case:
    """The definition of the stream is the reference backend's."""
    return Case(
        name,
        lambda: _drawn(draw, None),
        lambda: _drawn(draw, "reference").numpy(),
        [[]],
        [dtype],
        gradient=False,
    )


def _uniform_bits(generator: tp.random.Generator) -> tp.Tensor:
    return (tp.random.uniform(70_001, generator=generator) * 2**24).long()


CASES = [
    *_MOVES,
    *_REDUCTIONS,
    both("matmul", operator.matmul, *_PRODUCTS, dtypes=NUMBERS),
    _random(
        "randint", lambda g: tp.random.randint(-(2**62), 2**62, (3, 67), generator=g), tp.int64
    ),
    _random("uniform", _uniform_bits, tp.int64),
    _random("normal", lambda g: tp.random.normal((3, 67), generator=g), tp.float32),
]
