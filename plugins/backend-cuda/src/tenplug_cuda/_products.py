"""Matrix products: by cuBLASLt where it can, or else by kernels/matmul.cuh."""

from __future__ import annotations

import math

from tenplug_cuda import _cublas, _elementwise
from tenplug_cuda._cublas import Epilogue
from tenplug_cuda._library_calls import filled_up
from tenplug_cuda._nest import counter, nest
from tenplug_cuda._recipe import Recipe, Shape, View, ceil_div, is_half

_VECTOR = 8  # Elements of half precision in 16 bytes.
_SHORTEST_PADDED = 128  # Along a shorter axis, copying the operands costs more than it saves.
_SMALLEST_PADDED = 2**26  # Multiplications.
_TILE = 64  # `Matmul::kSide`.


def matmul(recipe: Recipe) -> None:
    a, b, out = recipe.views
    out = recipe.lay_out(out)
    if not by_library(recipe, a, b, out, Epilogue()):
        _multiply(recipe, a, b, None, out)


def linear(recipe: Recipe) -> None:
    x, weight, *_, out = recipe.views
    out, bias = recipe.lay_out(out), recipe.inputs[2]
    if not by_library(recipe, x, weight.transposed(), out, Epilogue(bias)):
        _multiply(recipe, x, weight.transposed(), bias and recipe.lay_out(bias), out)


def by_library(recipe: Recipe, a: View, b: View, out: View, epilogue: Epilogue) -> bool:
    """Do as `_cublas.multiply`, but pad a large product whose rows are not whole vectors.

    Tensor cores run several times slower on such rows, as of a vocabulary of 50,257 tokens.
    """
    sizes = *a.shape[-2:], b.shape[-1]
    large = min(sizes) >= _SHORTEST_PADDED and math.prod(sizes) >= _SMALLEST_PADDED
    if not large or len(out.shape) > 2 or not is_half(out.dtype):
        return _cublas.multiply(recipe, a, b, out, epilogue)
    # An axis is padded if it is the fastest of some operand.
    rows, depth, columns = (
        ceil_div(size, _VECTOR) * _VECTOR if 1 in strides else size
        for size, strides in zip(
            sizes, ([a.strides[0]], [a.strides[1], b.strides[0]], [1]), strict=True
        )
    )
    kept, fits = len(recipe.steps), out.shape == (rows, columns)
    if epilogue.addend and not fits:
        return False
    a, b = _padded(recipe, a, (rows, depth)), _padded(recipe, b, (depth, columns))
    epilogue = epilogue._replace(bias=epilogue.bias and _padded(recipe, epilogue.bias, (columns,)))
    result = out if fits else recipe.temporary(out.dtype, (rows, columns))
    if not _cublas.multiply(recipe, a, b, result, epilogue):
        del recipe.steps[kept:]
        return False
    if not fits:
        _elementwise.join_rows(recipe, result, out)
    return True


def _padded(recipe: Recipe, x: View, shape: Shape) -> View:
    """Return `x` filled up to `shape` with zeros, in aligned rows or columns as it lies now."""
    whole = all(stride == 1 or stride % _VECTOR == 0 for stride in x.strides)
    if x.shape == shape and whole and recipe.is_aligned(x):
        return x
    return filled_up(recipe, x, shape, (1, 0) if len(shape) == 2 and x.strides[0] == 1 else None)


def _multiply(recipe: Recipe, a: View, b: View, bias: View | None, out: View) -> None:
    *batch, height, width = out.shape
    rank = len(out.shape)
    strides = [
        (*a.strides[:-2], _TILE * a.strides[-2], 0),
        (*b.strides[:-2], 0, _TILE * b.strides[-1]),
        (*out.strides[:-2], _TILE * width, _TILE),
        counter(rank, -2, _TILE),
        counter(rank, -1, _TILE),
    ]
    tiles = nest((*batch, ceil_div(height, _TILE), ceil_div(width, _TILE)), strides, lead=2)
    recipe.kernel(
        f"Matmul<{tiles.type}, {out.dtype}>",
        tiles.count,
        (tiles.fields, a.shape[-1]),
        (height, a.strides[-2], a.strides[-1], a.at),
        (width, b.strides[-1], b.strides[-2], b.at),
        (bias and bias.at, out.at),
    )
