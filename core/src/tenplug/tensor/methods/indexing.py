"""Methods that read and write at given positions."""

# mypy: disable-error-code="misc"

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tenplug import ops
from tenplug.tensor.numbers import Number
from tenplug.tensor.spelling import (
    both_spellings,
)

if TYPE_CHECKING:
    from tenplug.tensor.tensor import Operand, Tensor


class Indexing:
    """`x[key]` as in NumPy, and PyTorch's gathers and scatters."""

    __slots__ = ()

    def __getitem__(self: Tensor, key: Any) -> Tensor:
        return ops.indexing.read(self, key)

    def __setitem__(self: Tensor, key: Any, value: Any) -> None:
        ops.indexing.write(self, key, value)

    # Reading

    @both_spellings
    def gather(self: Tensor, dim: int, index: Tensor) -> Tensor:
        """Return `tp.gather(self, dim, index)`."""
        return ops.gathering.gather(self, dim, index)

    @both_spellings
    def index_select(self: Tensor, dim: int, index: Tensor) -> Tensor:
        """Return `tp.index_select(self, dim, index)`."""
        return ops.gathering.index_select(self, dim, index)

    def take(self: Tensor, index: Tensor) -> Tensor:
        """Return the elements at `index` of the flattened tensor."""
        return ops.gathering.take(self.flatten(), index)

    @both_spellings
    def take_along_dim(self: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
        """Return `tp.take_along_axis` along `dim`, or of both tensors flattened."""
        if dim is None:
            return self.take(indices).flatten()
        return ops.gathering.take_along_axis(self, indices, axis=dim)

    def masked_select(self: Tensor, mask: Tensor) -> Tensor:
        """Return a vector of the elements where `mask` holds. The two broadcast."""
        return ops.gathering.masked_select(self, mask)

    def nonzero(self: Tensor, *, as_tuple: bool = False) -> Any:
        """Return a row of positions for each true element, or `tp.nonzero(self)` `as_tuple`."""
        found = ops.gathering.nonzero(self if self.shape else self[None])
        return found if as_tuple else ops.joining.stack(found, 1)[:, : self.ndim]

    # Writing in place, at the cost of what is written

    @both_spellings
    def scatter_(
        self: Tensor,
        dim: int,
        index: Tensor,
        src: Operand | None = None,
        *,
        value: Operand | None = None,
    ) -> Tensor:
        """Do `tp.scatter` in place."""
        values = ops.gathering.source_or_value("scatter_", src, value)
        return ops.gathering.scatter_in_place("scatter_", self, dim, index, values)

    @both_spellings
    def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
        """Do `tp.scatter_add` in place."""
        return ops.gathering.scatter_in_place("scatter_add_", self, dim, index, src, add=True)

    @both_spellings
    def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        """Set slice `index[i]` along `dim` to slice `i` of `source`."""
        return ops.gathering.write_slices("index_copy_", self, dim, index, source)

    @both_spellings
    def index_add_(
        self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
    ) -> Tensor:
        """Add `alpha` times slice `i` of `source` to slice `index[i]` along `dim`."""
        scaled = source if alpha == 1 else source * alpha
        return ops.gathering.write_slices("index_add_", self, dim, index, scaled, add=True)

    @both_spellings
    def index_fill_(self: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
        """Set the slices along `dim` that `index` names to `value`."""
        return ops.gathering.write_slices("index_fill_", self, dim, index, value, wrap=True)

    def index_put_(
        self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
    ) -> Tensor:
        """Do `self[indices] = values` or, with `accumulate`, add every one of them."""
        return ops.indexing.put(self, indices, values, accumulate)

    # Writing to a copy

    @both_spellings
    def scatter(
        self: Tensor,
        dim: int,
        index: Tensor,
        src: Operand | None = None,
        *,
        value: Operand | None = None,
    ) -> Tensor:
        """Return `tp.scatter(self, ...)`."""
        return ops.gathering.scatter(self, dim, index, src, value=value)

    @both_spellings
    def scatter_add(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
        """Return `tp.scatter_add(self, ...)`."""
        return ops.gathering.scatter_add(self, dim, index, src)

    @both_spellings
    def index_copy(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        """Return a copy after `index_copy_`."""
        return self.clone().index_copy_(dim, index, source)

    @both_spellings
    def index_add(
        self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
    ) -> Tensor:
        """Return a copy after `index_add_`."""
        return self.clone().index_add_(dim, index, source, alpha=alpha)

    @both_spellings
    def index_fill(self: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
        """Return a copy after `index_fill_`."""
        return self.clone().index_fill_(dim, index, value)

    def index_put(
        self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
    ) -> Tensor:
        """Return a copy after `index_put_`."""
        return self.clone().index_put_(indices, values, accumulate)

    def masked_scatter(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
        """Return a copy with the first elements of `source`, in order, where `mask` holds."""
        return ops.gathering.masked_scatter(self, mask, source)
