"""Matrix products: by cuBLASLt where it can, or else by kernels/matmul.cuh."""

from __future__ import annotations

from tenplug.plugin import Call, Prepared
from tenplug_cuda import _cublas
from tenplug_cuda._nest import counter, nest
from tenplug_cuda._recipe import Recipe, View, ceil_div

_TILE = 64  # `Matmul::kSide`.


def matmul(call: Call) -> Prepared:
    if prepared := _cublas.matmul(call):
        return prepared
    recipe = Recipe(call)
    a, b, out = recipe.views
    _multiply(recipe, a, b, None, recipe.lay_out(out))
    return recipe.finish()


def linear(call: Call) -> Prepared:
    if prepared := _cublas.linear(call):
        return prepared
    recipe = Recipe(call)
    x, weight, *bias, out = recipe.views
    vector = recipe.lay_out(bias[0]) if bias else None
    _multiply(recipe, x, weight.transposed(), vector, recipe.lay_out(out))
    return recipe.finish()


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
