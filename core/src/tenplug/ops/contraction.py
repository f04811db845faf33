"""Sums of products over shared axes. `einsum` and `tensordot` come down to `matmul`."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tenplug import ops
from tenplug.ops import arguments, subscripts
from tenplug.ops.subscripts import Label, Labels
from tenplug.plugin import DType
from tenplug.plugin._errors import AxisError, DeviceError, DTypeError, ShapeError
from tenplug.tensor.rules import (
    Type,
    axes_of,
    axis_of,
    common_dtype,
    integer,
    several,
    statistics_dtype,
)
from tenplug.tensor.spelling import either_axis
from tenplug.tensor.tensor import Tensor


class _Term(NamedTuple):
    """A tensor with a distinct label for each axis."""

    tensor: Tensor
    labels: Labels

    def sizes(self, labels: Sequence[Label]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[Label]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[Label]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        total = ops.reductions.sum(self.tensor, axes, dtype=self.tensor.dtype)
        return _Term(total, tuple([label for label in self.labels if label in kept]))


def _common(op: str, tensors: Sequence[object]) -> DType:
    """Return the dtype in which the operands of a product meet, which must be numbers."""
    first, *_ = checked = [arguments.tensor(op, x, "each operand") for x in tensors]
    for x in checked:
        if x.device is not first.device:
            raise DeviceError(
                f"{op}: the tensors are on different devices, {first.device} and {x.device}. Move"
                f" one with .to({str(first.device)!r})."
            )
    try:
        dtype = common_dtype(*[Type((), x.dtype) for x in checked])
    except DTypeError as error:
        raise DTypeError(f"{op}: {error}") from None
    if dtype.kind == "bool" and len(checked) > 1:
        raise DTypeError(f"{op}: cannot multiply tensors of bool; cast them first.")
    return dtype


def _contracted(a: _Term, b: _Term, kept: Collection[Label]) -> _Term:
    """Return the product of two terms, summed over the labels that they share and nothing keeps."""
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = (*batch, *rows, *columns)
    leading, heights, widths = a.sizes(batch), a.sizes(rows), b.sizes(columns)
    left, right = a.arranged([*batch, *rows, *inner]), b.arranged([*batch, *inner, *columns])
    if not inner:
        left = left.reshape([*leading, *heights, *[1] * len(columns)])
        return _Term(left * right.reshape([*leading, *[1] * len(rows), *widths]), labels)
    depth = math.prod(a.sizes(inner))
    left = left.reshape([*leading, math.prod(heights), depth])
    product = left @ right.reshape([*leading, depth, math.prod(widths)])
    return _Term(product.reshape([*leading, *heights, *widths]), labels)


def _label_sizes(operands: Sequence[Tensor], inputs: Sequence[Labels]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for position, (x, labels) in enumerate(zip(operands, inputs, strict=True)):
        own: dict[Label, int] = {}
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.get(label, 1)
            if own.setdefault(label, size) != size or (size != known and 1 not in (size, known)):
                raise ShapeError(
                    f"einsum: {subscripts.describe(label)} has size {size} in operand {position},"
                    f" of shape {x.shape}, but {known} before that."
                )
            sizes[label] = known if size == 1 else size
    return sizes


def _term(x: Tensor, labels: Labels, sizes: Mapping[Label, int]) -> _Term:
    """Return an operand with repeated labels as diagonals, and without the axes that broadcast."""
    names = list(labels)
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first = names.index(label)
            second = names.index(label, first + 1)
            x = ops.manipulation.diagonal(x, 0, first, second)
            del names[second], names[first]
            names.append(label)
    kept = [label for label, size in zip(names, x.shape, strict=True) if size == sizes[label]]
    return _Term(x.reshape([sizes[label] for label in kept]), tuple(kept))


def _needed(terms: Sequence[_Term], output: Labels, without: Collection[int]) -> set[Label]:
    """Return the labels that must outlive the terms at some positions."""
    return set(output).union(*[t.labels for i, t in enumerate(terms) if i not in without])


def _cheapest_pair(
    terms: Sequence[_Term], output: Labels, sizes: Mapping[Label, int]
) -> tuple[int, int]:
    """Return which two terms to contract next: those that take least work, and share an axis."""

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        a, b = (set(terms[position].labels) for position in pair)
        result = math.prod([sizes[label] for label in (a | b) & _needed(terms, output, pair)])
        return a.isdisjoint(b), math.prod([sizes[label] for label in a | b]), result

    return min(itertools.combinations(range(len(terms)), 2), key=cost) if terms[2:] else (0, 1)


def einsum(*args: Any) -> Tensor:
    """Return a sum of products in Einstein's notation, such as `einsum("bij,bjk->bik", a, b)`.

    Each letter names an axis. A letter that is not in the output is summed over, and one that is
    repeated in an operand takes its diagonal. `...` stands for the remaining axes. Those, and any
    axis of size 1, broadcast. Without `->`, the output is `...` and then the letters that occur
    once, in alphabetical order with capitals first.

    The operands may also come in one list, or each be followed by a list of integer labels, as in
    `einsum(a, [0, 1], b, [1, 2], [0, 2])`. They are multiplied two at a time, cheapest pair first.
    """
    operands, inputs, output = subscripts.parse(args)
    dtype, sizes = _common("einsum", operands), _label_sizes(operands, inputs)
    terms = [_term(x.to(dtype), labels, sizes) for x, labels in zip(operands, inputs, strict=True)]
    terms = [term.summed_to(_needed(terms, output, [i])) for i, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = pair = _cheapest_pair(terms, output, sizes)
        terms[first] = _contracted(terms[first], terms[second], _needed(terms, output, pair))
        del terms[second]
    return terms[0].arranged(output)


def tensordot(
    x1: Tensor,
    x2: Tensor,
    /,
    axes: int | Sequence[Sequence[int]] = 2,
    *,
    dims: int | Sequence[Sequence[int]] | None = None,
) -> Tensor:
    """Return the sum of products over pairs of axes; the other axes of `x1`, then of `x2`, remain.

    `axes`, or `dims`, is two lists of axes, or a count: the last so many of `x1` with the first so
    many of `x2`. Paired axes do not broadcast.
    """
    _common("tensordot", [x1, x2])
    paired = either_axis("tensordot", axes, dims, default=2)
    if not several(paired):
        count = integer("tensordot", "axes", paired)
        if not 0 <= count <= min(x1.ndim, x2.ndim):
            raise AxisError(f"tensordot: cannot pair {count} axes of {x1.shape} and {x2.shape}.")
        paired = range(-count, 0), range(count)
    if len(paired := tuple(paired)) != 2:
        raise AxisError(f"tensordot: axes must be a count or two lists of axes, not {paired}.")
    left, right = axes_of("tensordot", paired[0], x1.ndim), axes_of("tensordot", paired[1], x2.ndim)
    if [x1.shape[axis] for axis in left] != [x2.shape[axis] for axis in right]:
        raise ShapeError(
            f"tensordot: the axes {left} of {x1.shape} and {right} of {x2.shape} differ in size."
        )
    partners = dict(zip(right, left, strict=True))
    labels = tuple([partners.get(axis, x1.ndim + axis) for axis in range(x2.ndim)])
    return _contracted(_Term(x1, tuple(range(x1.ndim))), _Term(x2, labels), ()).tensor


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return the products of two stacks of matrices, (B, M, K) and (B, K, N), with equal B."""
    _common("bmm", [input, mat2])
    a, b = input.shape, mat2.shape
    if len(a) != 3 or len(b) != 3 or (a[0], a[2]) != b[:2]:
        raise ShapeError(f"bmm: expected shapes (B, M, K) and (B, K, N), not {a} and {b}.")
    return input @ mat2


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return the matrix of the products of each element of one vector with each of another."""
    _common("outer", [x1, x2])
    if x1.ndim != 1 or x2.ndim != 1:
        raise ShapeError(f"outer: expected two vectors, not shapes {x1.shape} and {x2.shape}.")
    return x1[:, None] * x2


def _vectors(op: str, x1: Tensor, x2: Tensor, axis: int) -> tuple[Tensor, Tensor, int, DType]:
    """Return two stacks of vectors, half precision widened; their axis; and the result's dtype."""
    dtype, rank = _common(op, [x1, x2]), min(x1.ndim, x2.ndim)
    position = axis_of(op, axis, rank) - rank
    shapes = f"{x1.shape} and {x2.shape}"
    if axis >= 0 and x1.ndim != x2.ndim:
        raise AxisError(f"{op}: axis {axis} is not the same axis of {shapes}; count from the end.")
    if x1.shape[position] != x2.shape[position]:
        raise ShapeError(f"{op}: the shapes {shapes} differ along axis {axis}.")
    ops.views.common_shape(op, x1.shape, x2.shape)
    wide = statistics_dtype(dtype) if dtype.floating else dtype
    return x1.to(wide), x2.to(wide), position, dtype


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1, dim: int | None = None) -> Tensor:
    """Return `sum(conj(x1) * x2)` along `axis`. The other axes broadcast."""
    a, b, axis, dtype = _vectors("vecdot", x1, x2, either_axis("vecdot", axis, dim, default=-1))
    return ops.reductions.sum(ops.complex_numbers.conj(a) * b, axis).to(dtype)


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1, dim: int | None = None) -> Tensor:
    """Return the cross products of vectors of 3 elements along `axis`. The other axes broadcast."""
    a, b, axis, dtype = _vectors("cross", x1, x2, either_axis("cross", axis, dim, default=-1))
    if a.shape[axis] != 3:
        raise ShapeError(f"cross: axis {axis} of {x1.shape} and {x2.shape} must have size 3.")
    u, v = a.unbind(axis), b.unbind(axis)
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return ops.joining.stack(parts, axis).to(dtype)
