"""Running sums and products, and differences between neighbours."""

from __future__ import annotations

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin import DType
from tenplug.plugin._dtypes import bool_
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, axis_of
from tenplug.tensor.spelling import both_spellings
from tenplug.tensor.tensor import Operand, Tensor


def _scan_rule(x: Type, axis: int) -> Typing:
    out = Type(x.shape, ops.reductions.total_dtype(x.dtype))
    return Typing([out], [out])


def _sum_gradient(grad: Tensor, axis: int) -> Tensor:
    return ops.views.flip(_CUMULATIVE_SUM(ops.views.flip(grad, axis=axis), axis), axis=axis)


def _prod_gradient(grad: Tensor, x: Tensor, axis: int) -> Tensor:
    # It is the product before i, times later[i] = grad[i] + x[i + 1] * later[i + 1]. Doubling the
    # reach of that recurrence solves it without a division, so zeros need no special care.
    later, x = (ops.reductions.widened(each).movedim(axis, 0) for each in (grad, x))
    factors, reach = x[1:], 1
    while reach < x.shape[0]:
        later = ops.joining.concat([later[:-reach] + factors * later[reach:], later[-reach:]])
        factors, reach = factors[:-reach] * factors[reach:], 2 * reach
    return (cumulative_prod(x, 0, include_initial=True)[:-1] * later).movedim(0, axis)


_CUMULATIVE_SUM = Op("cumulative_sum", _scan_rule, _sum_gradient)
_CUMULATIVE_PROD = Op("cumulative_prod", _scan_rule, _prod_gradient, identity=1)


def _scan(op: Op, x: Tensor, axis: int | None, dtype: DType | None, initial: bool) -> Tensor:
    if arguments.tensor(op.name, x).ndim > 1 and axis is None:
        raise ShapeError(f"{op.name}: say along which axis of shape {x.shape}.")
    x = x if x.shape else x[None]
    axis = axis_of(op.name, 0 if axis is None else axis, x.ndim)
    dtype = None if dtype is None else arguments.dtype(op.name, dtype, dtype)
    out = op(x.to(dtype), axis).to(dtype)
    if initial:
        start = out.new_full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), op.identity)
        out = ops.joining.concat([start, out], axis)
    return out


@both_spellings
def cumulative_sum(
    x: Tensor,
    /,
    axis: int | None = None,
    *,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Return the running sum along `axis`, which only a vector may leave out.

    Integers and bool add up in 64 bits. With `include_initial`, a zero comes first.
    """
    return _scan(_CUMULATIVE_SUM, x, axis, dtype, include_initial)


@both_spellings
def cumulative_prod(
    x: Tensor,
    /,
    axis: int | None = None,
    *,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Return the running product, whose initial value is one; otherwise as `cumulative_sum`."""
    return _scan(_CUMULATIVE_PROD, x, axis, dtype, include_initial)


@both_spellings
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return `cumulative_sum` along `dim`, under PyTorch's name."""
    return arguments.tensor("cumsum", input).cumsum(dim, dtype=dtype)


@both_spellings
def diff(
    x: Tensor,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Tensor:
    """Return each element less the one before it along `axis`, `n` times over.

    `prepend` and `append` are joined to `x` first. For bool, it is whether the two differ.
    """
    axis = axis_of("diff", axis, arguments.tensor("diff", x).ndim)
    times, edge = arguments.count("diff", "n", n), (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = [ops.creation.beside("diff", p, x) for p in (prepend, x, append) if p is not None]
    if len(parts) > 1 or not times:
        x = ops.joining.joined("diff", [p if p.shape else p.expand(edge) for p in parts], axis)
    before = (slice(None),) * axis
    for _ in range(times):
        after, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = after != earlier if x.dtype is bool_ else after - earlier
    return x
