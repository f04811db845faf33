"""The cases of the array ops that make, convert and move elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import tenplug as tp
from tenplug.plugin import DType
from tenplug.testing._case import (
    COMPLEX,
    EVERY,
    FLOATS,
    HALVES,
    INTEGERS,
    NUMBERS,
    ORDERED,
    SHAPES,
    Accuracy,
    Arg,
    Array,
    OpCase,
    Shape,
    both,
    namespace,
)

_exact = partial(OpCase, accuracy=Accuracy.EXACT)
_moving = partial(both, accuracy=Accuracy.EXACT)

_MANY_AXES = (2, 3, 1, 2, 2, 3, 2, 2, 2, 2)
"""More axes than a kernel is likely to have an unrolled form for."""


def _index(shape: Shape, size: int) -> Arg:
    return Arg(shape, -size, size, tp.int64)


def _cast(
    name: str, through: DType, args: Sequence[Arg], dtypes: Sequence[DType], special: bool = False
) -> OpCase:
    return OpCase(
        name,
        lambda x: x.to(through).to(x.dtype),
        lambda x: x.astype(through.numpy).astype(x.dtype),
        [[arg] for arg in args],
        dtypes,
        Accuracy.POINTWISE if through.complex or len(dtypes) > 1 else Accuracy.EXACT,
        special,
        gradient=False,
    )


def _with_ties(values: Array) -> Array:
    """Round to 13 bits or fewer, so that many values lie halfway between two of half precision."""
    return np.asarray(np.round(values * 2**11) / 2**11)


_CASTS = [
    # From 0 to 100, so that every dtype holds every value.
    *(
        _cast(
            f"cast to {dtype}",
            dtype,
            [Arg(shape, 0, 100) for shape in SHAPES],
            COMPLEX if dtype.complex else ORDERED,
        )
        for dtype in EVERY
    ),
    *(
        _cast(
            f"cast to {dtype} rounds to even",
            dtype,
            [Arg((9, 67), then=_with_ties), Arg((67,), -1e5, 1e5), Arg((66,), -1e-5, 1e-5)],
            [tp.float32],
            special=True,
        )
        for dtype in HALVES
    ),
    _cast("cast to float32 rounds", tp.float32, [Arg((3, 67))], [tp.float64], special=True),
    _cast("cast of negative floats truncates", tp.int32, [Arg((3, 67), -100, 100)], FLOATS),
    _cast("cast to int64 keeps large floats", tp.int64, [Arg((67,), -1e18, 1e18)], FLOATS[2:]),
    _cast("cast to int8 wraps", tp.int8, [Arg((3, 67))], INTEGERS, special=True),
    _cast("cast of anything but zero is True", tp.bool, [Arg((3, 67))], NUMBERS, special=True),
]


def _extremes(x: Any) -> tuple[Any, ...]:
    """A number that has been through a double has lost the last bits of these."""
    limits = namespace(x).iinfo(x.dtype)
    return tuple(namespace(x).full_like(x, value) for value in (limits.min + 1, limits.max - 1))


def _written(x: Any, key: Any, value: Any) -> Any:
    out = x.clone() if isinstance(x, tp.Tensor) else x
    out[key] = value
    return out


def _in_place(update: Callable[..., object]) -> Callable[..., Any]:
    """Write straight to an input, so that the output has its awkward layout."""

    def function(x: Any, *rest: Any) -> Any:
        if isinstance(x, tp.Tensor) and 0 in x.stride():
            x = x.clone()
        update(x, *rest)
        return x

    return function


def _add_and_fill(x: Any, y: Any) -> None:
    x += y
    x[..., ::2] = 1


def _expected_scatter_add(x: Array, index: Array, values: Array) -> Array:
    np.add.at(x, (index, np.arange(x.shape[1])), values)
    return x


def _bit_patterns(dtype: DType) -> OpCase:
    """A copy by way of arithmetic would change subnormals and the payloads of NaNs."""
    word = np.dtype(f"u{dtype.itemsize}")
    bits = np.arange(1 << 16, dtype=word).reshape(256, 256)
    bits |= bits << 8 * (dtype.itemsize - 2)

    def function() -> tp.Tensor:
        return tp.asarray(tp.asarray(bits.view(dtype.numpy)).T.contiguous().numpy().view(word))

    label = f"copy keeps the bits of {dtype}"
    return OpCase(label, function, lambda: bits.T, [[]], [dtype], gradient=False)


_UPDATED: list[list[Shape]] = [[(3, 67), (67,)], [(2, 3, 4, 5)] * 2, [(263, 257)] * 2]
_SCATTERED: list[list[Arg | Shape]] = [
    [(5, 3), Arg((40, 3), 0, 5, tp.int64), (40, 3)],
    [(67, 2), Arg((10_007, 2), 0, 67, tp.int64), (10_007, 2)],
]

_MOVES = [
    _exact(
        "copy",
        lambda x: x.contiguous().clone(),
        lambda x: x,
        [[s] for s in (*SHAPES, _MANY_AXES, (3, 65, 33))],
        EVERY,
        special=True,
    ),
    *map(_bit_patterns, FLOATS),
    _moving(
        "fill",
        lambda x: namespace(x).full_like(x, 3),
        *([s] for s in SHAPES),
        dtypes=EVERY,
        gradient=False,
    ),
    _moving("fill with extreme integers", _extremes, [(7,)], dtypes=INTEGERS),
    _exact(
        "arange",
        lambda: (tp.arange(7), tp.arange(-5, 70_000, 3)),
        lambda: (np.arange(7), np.arange(-5, 70_000, 3)),
        [[]],
        [tp.int64],
        about="iota",
    ),
    both(
        "in place",
        _in_place(_add_and_fill),
        *_UPDATED,
        dtypes=NUMBERS,
        accuracy=Accuracy.POINTWISE,
        gradient=False,
        about="add fill",
    ),
    _moving(
        "copy into a view",
        _in_place(lambda x, y: operator.setitem(x, ..., y)),
        *_UPDATED,
        dtypes=ORDERED,
        gradient=False,
    ),
    _moving(
        "cast into a view",
        _in_place(lambda x, y: operator.setitem(x, ..., y)),
        *([Arg(a), Arg(b, 0, 100, tp.int32)] for a, b in _UPDATED),
        gradient=False,
    ),
    both("add over many axes", operator.add, [_MANY_AXES, _MANY_AXES[1:]], dtypes=[tp.float32]),
    _moving("reshape", lambda x: x.reshape(6, -1).T.reshape(4, 30), [(2, 3, 4, 5)], about="copy"),
    _moving("slices", lambda x: x[1, ::-2, None, 1:4], [(2, 5, 4, 3)], about="copy"),
    _moving("diagonal", lambda x: x.diagonal(1, 2, 0), [(5, 3, 4)], about="copy"),
    _moving(
        "concat",
        lambda *xs: namespace(xs[0]).concat(xs, axis=1),
        [(2, 3, 4), (2, 0, 4), (2, 1, 4)],
        [(67, 130), (67, 1), (67, 193)],
        dtypes=EVERY,
    ),
    _moving(
        "stack",
        lambda *xs: namespace(xs[0]).stack(xs, axis=-1),
        [(3, 5), (3, 5)],
        [(), ()],
        about="concat",
    ),
    _moving(
        "concat of many",
        lambda x: namespace(x).concat([x[i : i + 1 + i % 3] for i in range(150)]),
        [(152, 3)],
        dtypes=[tp.int64],
    ),
    _moving("tril", lambda x: namespace(x).tril(x, k=1), [(2, 4, 5)], dtypes=EVERY, about="where"),
]

_gathering = partial(_moving, about="gather")
_scattering = partial(_moving, about="scatter")

_INDEXING = [
    _gathering(
        "rows",
        operator.getitem,
        [(9, 33), _index((4, 5), 9)],
        [(9,), _index((), 9)],
        [(9, 2), _index((0,), 9)],
        [(9, 2), _index((70_000,), 9)],
        dtypes=EVERY,
    ),
    _gathering(
        "two indices", lambda x, i, j: x[i, :, j], [(4, 3, 5), _index((2, 1), 4), _index((6,), 5)]
    ),
    _gathering("mask", operator.getitem, [(4, 5, 2), Arg((4, 5), dtype=tp.bool)]),
    _gathering(
        "take_along_axis",
        lambda x, i: namespace(x).take_along_axis(x, i, axis=1),
        [(3, 7, 4), _index((3, 9, 4), 7)],
        dtypes=EVERY,
    ),
    _scattering(
        "write rows",
        _written,
        [(9, 33), _index((6,), 9), (6, 33)],
        [(9, 4), _index((2, 3), 9), (4,)],
        dtypes=EVERY,
    ),
    _scattering(
        "write rows in place",
        _in_place(operator.setitem),
        [(9, 33), _index((6,), 9), (6, 33)],
        dtypes=[tp.float32],
        gradient=False,
    ),
    _scattering(
        "the last of many writes wins",
        _written,
        [(67,), _index((20_011,), 67), (20_011,)],
        dtypes=[tp.int64],
    ),
    _scattering(
        "write two indices",
        lambda x, i, j, v: _written(x, (i, slice(None), j), v),
        [(4, 3, 5), _index((6,), 4), _index((6,), 5), (6, 3)],
    ),
    _moving(
        "write slice",
        lambda x, v: _written(x, (slice(1, None, 2), 2), v),
        [(5, 4, 3), (3,)],
        about="copy",
    ),
    OpCase(
        "scatter_add",
        lambda x, index, values: tp.scatter_add(x, 0, index, values),
        _expected_scatter_add,
        _SCATTERED,
        NUMBERS,
    ),
    OpCase(
        "scatter_add in place",
        _in_place(lambda x, index, values: x.scatter_add_(0, index, values)),
        _expected_scatter_add,
        _SCATTERED[:1],
        [tp.float32],
        gradient=False,
    ),
]


def _drawn(draw: Callable[[tp.random.Generator], tp.Tensor], device: str | None) -> tp.Tensor:
    generator = tp.random.Generator(2**63 + 12345, device=device)
    draw(generator)
    return draw(generator)


def _random(
    name: str, about: str, draw: Callable[[tp.random.Generator], tp.Tensor], dtype: DType
) -> OpCase:
    """The definition of the stream is the reference backend's."""
    return OpCase(
        name,
        lambda: _drawn(draw, None),
        lambda: _drawn(draw, "reference").numpy(),
        [[]],
        [dtype],
        gradient=False,
        about=about,
    )


def _integers(generator: tp.random.Generator) -> tp.Tensor:
    return tp.random.randint(-(2**62), 2**62, (151, 67), generator=generator)


def _uniform_bits(generator: tp.random.Generator) -> tp.Tensor:
    return (tp.random.uniform(70_001, generator=generator) * 2**24).long()


CASES = [
    *_CASTS,
    *_MOVES,
    *_INDEXING,
    _random("randint", "random_bits", _integers, tp.int64),
    _random("uniform", "random_uniform", _uniform_bits, tp.int64),
    _random("normal", "", lambda g: tp.random.normal((3, 67), generator=g), tp.float32),
]
