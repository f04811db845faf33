"""Methods that rearrange the elements."""

# mypy: disable-error-code="misc"

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tenplug import ops
from tenplug.plugin import DType
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.rules import Axes, axis_of, integer
from tenplug.tensor.spelling import (
    Sizes,
    both_spellings,
    one_or_many,
    refuse_standard,
    torch_axes,
)

if TYPE_CHECKING:
    from tenplug.tensor.tensor import Tensor


class Shapes:
    """Other shapes and orders, as views where that is said."""

    __slots__ = ()

    # Views

    @property
    def T(self: Tensor) -> Tensor:
        """The transpose of a matrix."""
        return ops.views.transpose_2d(self)

    @property
    def mT(self: Tensor) -> Tensor:
        """The last two axes swapped."""
        return ops.views.matrix_transpose(self)

    def t(self: Tensor) -> Tensor:
        """Return the transpose of a matrix; a vector or a 0-d tensor stays as it is."""
        return self if self.ndim < 2 else ops.views.transpose_2d(self)

    def reshape(self: Tensor, *sizes: Sizes, shape: Sizes | None = None) -> Tensor:
        """Return the elements in another shape: a view if the strides allow, else a copy."""
        return ops.views.reshape(self, one_or_many(sizes, shape))

    def reshape_as(self: Tensor, other: Tensor) -> Tensor:
        """Return `self.reshape(other.shape)`."""
        return self.reshape(ops.arguments.tensor("reshape_as", other, "other").shape)

    def view(self: Tensor, *shape: Any) -> Tensor:
        """Return a view in another shape, or raise if the strides allow none."""
        if shape and isinstance(shape[0], DType):
            raise TypeError(
                f"view: a tensor cannot be viewed as {shape[0]}. x.to(dtype) converts the values,"
                " and tp.from_numpy(x.numpy().view(dtype.numpy)) keeps the bits."
            )
        return ops.views.view(self, one_or_many(shape))

    def view_as(self: Tensor, other: Tensor) -> Tensor:
        """Return `self.view(other.shape)`."""
        return self.view(ops.arguments.tensor("view_as", other, "other").shape)

    def flatten(self: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        """Return the axes from `start_dim` to `end_dim` merged into one."""
        return ops.views.flatten(self, start_dim, end_dim)

    def ravel(self: Tensor) -> Tensor:
        """Return the elements as a contiguous vector."""
        return self.contiguous().flatten()

    @both_spellings
    def unflatten(self: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
        """Return a view with one axis split into several, of which one size may be -1."""
        return ops.manipulation.unflatten(self, dim, sizes)

    def permute(self: Tensor, *axes: Sizes, dims: Sizes | None = None) -> Tensor:
        """Return a view with the axes in another order."""
        return ops.views.permute_dims(self, one_or_many(axes, dims))

    def transpose(self: Tensor, dim0: int, dim1: int) -> Tensor:
        """Return a view with two axes swapped."""
        if not self.shape:
            return self[None].transpose(dim0, dim1)[0]
        return ops.views.swap_axes(self, dim0, dim1)

    def movedim(self: Tensor, source: Sizes, destination: Sizes) -> Tensor:
        """Return a view with the `source` axes at the `destination` positions."""
        return ops.views.moveaxis(self, source, destination)

    swapaxes, swapdims, moveaxis = transpose, transpose, movedim

    def expand(self: Tensor, *sizes: Sizes) -> Tensor:
        """Return a broadcast view; -1 keeps a size."""
        return ops.views.expand(self, one_or_many(sizes))

    def expand_as(self: Tensor, other: Tensor) -> Tensor:
        """Return `self.expand(other.shape)`."""
        return self.expand(ops.arguments.tensor("expand_as", other, "other").shape)

    broadcast_to = expand

    @both_spellings
    def unsqueeze(self: Tensor, dim: int) -> Tensor:
        """Return a view with a new axis of size 1."""
        return ops.views.unsqueeze(self, dim)

    @both_spellings
    def squeeze(self: Tensor, dim: Axes = None) -> Tensor:
        """Return a view without the axes of size 1, among all or those given."""
        return ops.views.drop_ones(self, torch_axes(dim, self.ndim))

    @both_spellings
    def unsqueeze_(self: Tensor, dim: int) -> Tensor:
        """Give this tensor the shape of `unsqueeze(dim)`."""
        return ops.autograd.take_shape("unsqueeze_", self, self.unsqueeze(dim))

    @both_spellings
    def squeeze_(self: Tensor, dim: Axes = None) -> Tensor:
        """Give this tensor the shape of `squeeze(dim)`."""
        return ops.autograd.take_shape("squeeze_", self, self.squeeze(dim))

    @both_spellings
    def narrow(self: Tensor, dim: int, start: int, length: int) -> Tensor:
        """Return a view of `length` positions along `dim`, from `start` on."""
        return ops.manipulation.narrow(self, dim, start, length)

    @both_spellings
    def select(self: Tensor, dim: int, index: int) -> Tensor:
        """Return a view of one position along `dim`, without that axis."""
        before = (slice(None),) * axis_of("select", dim, self.ndim)
        return self[(*before, integer("select", "index", index))]

    def diagonal(self: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
        """Return the view `tp.diagonal(self, ...)`."""
        return ops.manipulation.diagonal(self, offset, dim1, dim2)

    @both_spellings
    def split(self: Tensor, split_size: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
        """Return views of `split_size` elements along `dim`, or of each of several sizes."""
        return ops.views.split(self, split_size, dim)

    @both_spellings
    def tensor_split(self: Tensor, indices_or_sections: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
        """Return a number of nearly equal views along `dim`, or those between some positions."""
        return ops.manipulation.tensor_split(self, indices_or_sections, dim)

    @both_spellings
    def chunk(self: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        """Return at most `chunks` views of equal size along `dim`; the last may be smaller."""
        return ops.views.chunk(self, chunks, dim)

    @both_spellings
    def unbind(self: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
        """Return a view for each position along `dim`."""
        return ops.views.unstack(self, axis=dim)

    # Copies

    def flip(self: Tensor, *axes: Sizes, dims: Sizes | None = None) -> Tensor:
        """Return a copy that runs backwards along the given axes. `tp.flip` returns a view."""
        if not axes and dims is None:
            raise TypeError("flip: say along which axes.")
        chosen = torch_axes(one_or_many(axes, dims), self.ndim)
        return ops.views.flip(self, axis=chosen).clone()

    def roll(self: Tensor, shifts: Sizes, dims: Axes = None) -> Tensor:
        """Return `tp.roll(self, shifts, axis=dims)`."""
        return ops.manipulation.roll(self, shifts, axis=dims)

    def repeat(self: Tensor, *repeats: Sizes, **foreign: Any) -> Tensor:
        """Return copies of the whole side by side, with a count for each axis or more."""
        refuse_standard("repeat", foreign)
        counts = ops.arguments.shape("repeat", one_or_many(repeats))
        if len(counts) < self.ndim:
            raise ShapeError(f"repeat: {counts} lacks a count for some axes of {self.shape}.")
        return ops.manipulation.tile(self, counts)

    def tile(self: Tensor, *dims: Sizes) -> Tensor:
        """Return `tp.tile(self, dims)`."""
        return ops.manipulation.tile(self, one_or_many(dims))

    @both_spellings
    def repeat_interleave(
        self: Tensor,
        repeats: Sizes | Tensor,
        dim: int | None = None,
        *,
        output_size: int | None = None,
    ) -> Tensor:
        """Return `tp.repeat_interleave(self, ...)`."""
        return ops.manipulation.repeat_interleave(self, repeats, dim, output_size=output_size)

    def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
        """Return `tp.unfold(self, ...)`, which is a copy."""
        return ops.manipulation.unfold(self, dimension, size, step)

    def diag(self: Tensor, diagonal: int = 0) -> Tensor:
        """Return `tp.diag(self, diagonal)`."""
        return ops.manipulation.diag(self, diagonal)

    def tril(self: Tensor, diagonal: int = 0) -> Tensor:
        """Return the elements with zeros above a diagonal of the last two axes."""
        return ops.creation.tril(self, k=diagonal)

    def triu(self: Tensor, diagonal: int = 0) -> Tensor:
        """Return the elements with zeros below a diagonal of the last two axes."""
        return ops.creation.triu(self, k=diagonal)
