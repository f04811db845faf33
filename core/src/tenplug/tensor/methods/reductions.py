"""Reductions, scans and sorting as methods."""

# mypy: disable-error-code="misc"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Unpack

from tenplug import ops
from tenplug.plugin import DType
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.rules import Axes, axes_of, floating
from tenplug.tensor.spelling import (
    StandardNames,
    both_spellings,
    refuse_standard,
    torch_axes,
)

if TYPE_CHECKING:
    from tenplug.ops.sorting import ValuesAndIndices
    from tenplug.tensor.tensor import Tensor


class Reductions:
    """Methods that work along axes. A 0-d tensor counts as having one, 0 or -1."""

    __slots__ = ()

    def sum(
        self: Tensor,
        dim: Axes = None,
        keepdim: bool = False,
        *,
        dtype: DType | None = None,
        **names: Unpack[StandardNames],
    ) -> Tensor:
        """Return the sum, over all axes or along `dim`."""
        return ops.reductions.sum(self, dim=dim, keepdim=keepdim, dtype=dtype, **names)

    def prod(
        self: Tensor,
        dim: Axes = None,
        keepdim: bool = False,
        *,
        dtype: DType | None = None,
        **names: Unpack[StandardNames],
    ) -> Tensor:
        """Return the product, over all axes or along `dim`."""
        return ops.reductions.prod(self, dim=dim, keepdim=keepdim, dtype=dtype, **names)

    def mean(
        self: Tensor,
        dim: Axes = None,
        keepdim: bool = False,
        *,
        dtype: DType | None = None,
        **names: Unpack[StandardNames],
    ) -> Tensor:
        """Return the mean, over all axes or along `dim`."""
        return ops.reductions.mean(self.to(dtype), dim=dim, keepdim=keepdim, **names)

    @both_spellings
    def nansum(
        self: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
    ) -> Tensor:
        """Return the sum of what is not NaN, over all axes or along `dim`."""
        return self.masked_fill(self.isnan(), 0).sum(dim, keepdim, dtype=dtype)

    @both_spellings
    def nanmean(self: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
        """Return the mean of what is not NaN, over all axes or along `dim`."""
        total = ops.reductions.widened(self).nansum(dim, keepdim)
        return (total / (self == self).sum(dim, keepdim)).to(floating(self.dtype))

    def all(
        self: Tensor, dim: Axes = None, keepdim: bool = False, **names: Unpack[StandardNames]
    ) -> Tensor:
        """Return whether all elements are true, over all axes or along `dim`."""
        return ops.reductions.all(self, dim=dim, keepdim=keepdim, **names)

    def any(
        self: Tensor, dim: Axes = None, keepdim: bool = False, **names: Unpack[StandardNames]
    ) -> Tensor:
        """Return whether any element is true, over all axes or along `dim`."""
        return ops.reductions.any(self, dim=dim, keepdim=keepdim, **names)

    def logsumexp(
        self: Tensor, dim: Axes = None, keepdim: bool = False, **names: Unpack[StandardNames]
    ) -> Tensor:
        """Return `log(sum(exp(self)))`, over all axes or along `dim`."""
        return ops.reductions.logsumexp(self, dim=dim, keepdim=keepdim, **names)

    def count_nonzero(self: Tensor, dim: Axes = None, **names: Unpack[StandardNames]) -> Tensor:
        """Return how many elements are not zero, over all axes or along `dim`."""
        return ops.reductions.count_nonzero(self, dim=dim, **names)

    @both_spellings
    def amax(self: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
        """Return the largest element, over all axes or along `dim`."""
        return ops.reductions.max(self, torch_axes(dim, self.ndim), keepdims=keepdim)

    @both_spellings
    def amin(self: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
        """Return the smallest element, over all axes or along `dim`."""
        return ops.reductions.min(self, torch_axes(dim, self.ndim), keepdims=keepdim)

    def argmax(
        self: Tensor, dim: int | None = None, keepdim: bool = False, **names: Unpack[StandardNames]
    ) -> Tensor:
        """Return the position of the first largest element, over all axes or along `dim`."""
        return ops.sorting.argmax(self, dim=dim, keepdim=keepdim, **names)

    def argmin(
        self: Tensor, dim: int | None = None, keepdim: bool = False, **names: Unpack[StandardNames]
    ) -> Tensor:
        """Return the position of the first smallest element, over all axes or along `dim`."""
        return ops.sorting.argmin(self, dim=dim, keepdim=keepdim, **names)

    def max(self: Tensor, dim: Any = None, keepdim: bool = False, **foreign: Any) -> Any:
        """Return the largest element or, along `dim`, the pair (values, indices)."""
        refuse_standard("max", foreign)
        return ops.sorting.extreme(self, dim, keepdim, largest=True)

    def min(self: Tensor, dim: Any = None, keepdim: bool = False, **foreign: Any) -> Any:
        """Return the smallest element or, along `dim`, the pair (values, indices)."""
        refuse_standard("min", foreign)
        return ops.sorting.extreme(self, dim, keepdim, largest=False)

    def var(
        self: Tensor,
        dim: Axes = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
        **foreign: Any,
    ) -> Tensor:
        """Return the variance, by default with Bessel's correction."""
        refuse_standard("var", foreign)
        axis, correction = _spread_arguments("var", self, dim, unbiased, correction)
        return ops.reductions.var(self, axis, correction=correction, keepdims=keepdim)

    def std(
        self: Tensor,
        dim: Axes = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
        **foreign: Any,
    ) -> Tensor:
        """Return the standard deviation, by default with Bessel's correction."""
        refuse_standard("std", foreign)
        axis, correction = _spread_arguments("std", self, dim, unbiased, correction)
        return ops.reductions.std(self, axis, correction=correction, keepdims=keepdim)

    @both_spellings
    def norm(
        self: Tensor,
        p: float | Literal["fro", "nuc"] = "fro",
        dim: Axes = None,
        keepdim: bool = False,
        dtype: DType | None = None,
    ) -> Tensor:
        """Return the `p`-norm, over all axes or along `dim`. "nuc" is of the matrices in two."""
        x = self.to(dtype)
        if p != "nuc":
            order, axes = 2 if p == "fro" else p, torch_axes(dim, x.ndim)
            return ops.magnitudes.vector_norm(x, order, axis=axes, keepdims=keepdim)
        axes = axes_of("norm", dim, x.ndim)
        if len(axes) != 2:
            raise ShapeError(f"norm: the nuclear norm needs two axes, not {axes} of {x.shape}.")
        out = ops.magnitudes.matrix_norm(x.movedim(axes, (-2, -1)), "nuc")
        return out.reshape(ops.reductions.reduced_shape(x.shape, axes, keepdim))

    def trace(self: Tensor) -> Tensor:
        """Return the sum of the main diagonal of a matrix."""
        if self.ndim != 2:
            raise ShapeError(f"trace: expected a matrix, not shape {self.shape}.")
        return self.diagonal().sum()

    # Along an axis, keeping it

    @both_spellings
    def cumsum(self: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
        """Return the running sum along `dim`."""
        out = ops.scans.cumulative_sum(self, dim, dtype=dtype)
        return out if self.shape else out[0]

    @both_spellings
    def cumprod(self: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
        """Return the running product along `dim`."""
        out = ops.scans.cumulative_prod(self, dim, dtype=dtype)
        return out if self.shape else out[0]

    @both_spellings
    def cummax(self: Tensor, dim: int) -> ValuesAndIndices:
        """Return the pair (values, indices) of the running maximum. Of equals, the last counts."""
        return ops.sorting.running_extreme(self, dim, largest=True)

    @both_spellings
    def cummin(self: Tensor, dim: int) -> ValuesAndIndices:
        """Return the pair (values, indices) of the running minimum; otherwise as `cummax`."""
        return ops.sorting.running_extreme(self, dim, largest=False)

    @both_spellings
    def diff(
        self: Tensor,
        n: int = 1,
        dim: int = -1,
        prepend: Tensor | None = None,
        append: Tensor | None = None,
    ) -> Tensor:
        """Return each element less the one before it along `dim`, `n` times over."""
        return ops.scans.diff(self, axis=dim, n=n, prepend=prepend, append=append)

    @both_spellings
    def softmax(self: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
        """Return the softmax along `dim`, of the elements cast to `dtype`."""
        return ops.softmax.softmax(self.to(dtype), dim)

    @both_spellings
    def log_softmax(self: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
        """Return the logarithm of the softmax along `dim`, of the elements cast to `dtype`."""
        return ops.softmax.log_softmax(self.to(dtype), dim)

    # Order

    def sort(
        self: Tensor,
        dim: int = -1,
        descending: bool = False,
        *,
        stable: bool = True,
        **foreign: Any,
    ) -> ValuesAndIndices:
        """Return the pair (values, indices), sorted along `dim`. The sort is always stable."""
        refuse_standard("sort", foreign)
        return ops.sorting.sorted_with_indices(self, dim, descending)

    @both_spellings
    def argsort(
        self: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True
    ) -> Tensor:
        """Return the positions that sort the elements along `dim`. The sort is always stable."""
        out = ops.sorting.argsort(self if self.shape else self[None], dim, descending=descending)
        return out if self.shape else out[0]

    @both_spellings
    def topk(
        self: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
    ) -> ValuesAndIndices:
        """Return `tp.topk(self, ...)`."""
        return ops.sorting.topk(self, k, dim, largest, sorted)

    @both_spellings
    def kthvalue(self: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
        """Return the pair (values, indices) of the `k`-th smallest along `dim`, from 1 on."""
        return ops.sorting.kth_value(self, k, dim, keepdim)

    @both_spellings
    def median(self: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the lower middle element or, along `dim`, the pair (values, indices)."""
        if dim is not None:
            return ops.sorting.median(self, dim, keepdim)
        value = ops.sorting.median(self.flatten(), 0, False).values
        return value.reshape((1,) * self.ndim) if keepdim else value

    def unique(
        self: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
    ) -> Any:
        """Return the distinct elements, always sorted; in a tuple if more is asked for."""
        if not (return_inverse or return_counts):
            return ops.sets.unique_values(self)
        values, _, inverse, counts = ops.sets.unique_all(self)
        return values, *[inverse] * return_inverse, *[counts] * return_counts

    def bincount(self: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
        """Return how often each of 0, 1, 2, ... occurs in a vector, or the sum of its `weights`."""
        return ops.sets.bincount(self, weights, minlength)


def _spread_arguments(
    op: str, x: Tensor, dim: Axes, unbiased: bool | None, correction: float | None
) -> tuple[Axes, float]:
    """Return the axes and the correction, from any of the ways that PyTorch takes them."""
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError(f"{op}: give unbiased or correction, not both.")
    if correction is None:
        correction = 1 if unbiased is None else bool(unbiased)
    return torch_axes(dim, x.ndim), correction
