"""Lookup tables."""

from __future__ import annotations

from typing import Any, Self

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn import init
from tenplug.nn._linear import blank
from tenplug.nn._module import Module, shown
from tenplug.nn._parameter import Parameter
from tenplug.ops import Tensor, arguments
from tenplug.ops.comparisons import where
from tenplug.ops.gathering import EMBEDDING, SCATTER, scattered_sum, spread
from tenplug.ops.magnitudes import vector_norm
from tenplug.plugin import DType
from tenplug.plugin._dtypes import int64
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.rules import integer, statistics_dtype

_MODES = ("sum", "mean", "max")


def _padding_row(op: str, padding_idx: int, rows: int) -> int:
    if not -rows <= integer(op, "padding_idx", padding_idx) < rows:
        raise IndexError(f"{op}: padding_idx {padding_idx} is out of range for {rows} rows.")
    return padding_idx % rows


def _refuse_sparse(op: str, sparse: bool) -> None:
    if sparse:
        raise ValueError(f"{op}: there are no sparse gradients; leave sparse=False.")


def _tally(op: str, index: Tensor, weights: Tensor, size: int) -> Tensor:
    """Return, for each integer below `size`, the sum of the `weights` where `index` holds it."""
    return scattered_sum((size,), index, weights.to(int64), 0, False, op)


@no_grad()
def _limit_norms(weight: Tensor, input: Tensor, max_norm: float, norm_type: float) -> None:
    rows = EMBEDDING(weight, input.flatten())
    norms = vector_norm(rows, norm_type, axis=1, keepdims=True)
    limited = where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    index = spread(input.to(int64), weight.shape, 0)
    ops.autograd.update(SCATTER, weight, index, limited, 0, False, "embedding")


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return the rows of `weight` that `input` numbers. Row `padding_idx` gets no gradient.

    Rows that are read and are longer than `max_norm` are first shortened to it, in `weight`
    itself. With `scale_grad_by_freq`, a row's gradient is the mean over its uses, not the sum.
    """
    op = "embedding"
    _refuse_sparse(op, sparse)
    if max_norm is not None and arguments.tensor(op, input, "the input").size:
        _limit_norms(weight, input, arguments.number(op, "max_norm", max_norm, 0), norm_type)
    out = EMBEDDING(weight, input)
    row = None if padding_idx is None else _padding_row(op, padding_idx, weight.shape[0])
    if not out.requires_grad:
        return out
    if scale_grad_by_freq:
        index = input.to(int64).flatten()
        counts = _tally(op, index, ops.creation.ones_like(index), weight.shape[0])
        uses = ops.gathering.taken(op, counts, index, 0).reshape(*input.shape, 1)
        out = out.detach() + (out - out.detach()) / uses
    return out if row is None else where((input == row)[..., None], out.detach(), out)


def _bags(op: str, input: Tensor, offsets: Tensor | None, include_last: bool) -> tuple[Tensor, int]:
    """Return the bag of each entry, counted from 1 with 0 for none, and how many bags there are."""
    if input.ndim == 2 and offsets is None:
        rows = ops.creation.iota(input.shape[0], input.device)[:, None] + 1
        return rows.expand(input.shape).flatten(), input.shape[0]
    starts = None if offsets is None else ops.gathering.int64_indices(op, offsets)
    if input.ndim != 1 or starts is None or starts.ndim != 1 or starts.size < include_last:
        given = "no offsets" if starts is None else f"offsets of shape {starts.shape}"
        raise ShapeError(
            f"{op}: expected a 2-d input alone, or a 1-d one with 1-d offsets, not shape"
            f" {input.shape} with {given}."
        )
    bags = _tally(op, starts, ops.creation.ones_like(starts), input.size + 1).cumsum(0)[:-1]
    count = starts.size - include_last
    return where(bags > count, 0, bags), count


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Return the "sum", "mean" or "max" of the embeddings in each bag; zeros for an empty one.

    The bags are the rows of a 2-d `input`, or start at the rising `offsets` into a 1-d one. With
    `include_last_offset`, the last offset ends the last bag. Entries of `padding_idx` are left out.
    """
    op = "embedding_bag"
    arguments.choice(op, "mode", mode, _MODES)
    _refuse_sparse(op, sparse)
    index = ops.gathering.int64_indices(op, input).flatten()
    bags, count = _bags(op, input, offsets, bool(include_last_offset))
    options = None, max_norm, norm_type, scale_grad_by_freq
    rows = arguments.speaking_as(op, embedding, index, weight, *options)
    rows = rows.to(statistics_dtype(rows.dtype))
    if padding_idx is not None:
        bags = where(index == _padding_row(op, padding_idx, weight.shape[0]), 0, bags)
    if per_sample_weights is not None:
        if mode != "sum":
            raise ValueError(f"{op}: per_sample_weights need the mode 'sum', not {mode!r}.")
        if arguments.tensor(op, per_sample_weights, "per_sample_weights").shape != input.shape:
            raise ShapeError(
                f"{op}: per_sample_weights have shape {per_sample_weights.shape}, not"
                f" {input.shape}."
            )
        rows = rows * per_sample_weights.flatten()[:, None]
    shape = (count + 1, weight.shape[1])
    places = spread(bags, shape, 0)
    if mode == "max":  # Written in rising order, the largest is the one that stays.
        order = ops.sorting.argsort(rows, axis=0)
        places, rows = (ops.gathering.GATHER(x, order, 0, False, op) for x in (places, rows))
        out = ops.creation.zeros(shape, dtype=rows.dtype, device=rows.device)
        out = SCATTER(out, places, rows, 0, False, op) if index.size else out
    else:
        out = scattered_sum(shape, places, rows, 0, False, op)
    if mode == "mean":
        out = out / _tally(op, bags, ops.creation.ones_like(bags), count + 1).clamp(min=1)[:, None]
    return out[1:].to(weight.dtype)


class _Table(Module):
    def __init__(
        self,
        shape: tuple[int, int],
        padding_idx: int | None,
        given: Tensor | None,
        device: DeviceLike,
        dtype: DType | None,
    ) -> None:
        name = type(self).__name__
        self.num_embeddings, self.embedding_dim = arguments.shape(name, shape)
        self.padding_idx = (
            None if padding_idx is None else _padding_row(name, padding_idx, shape[0])
        )
        if given is None:
            self.weight = blank(shape, device, dtype)
            self.reset_parameters()
        elif arguments.tensor(name, given, "the table").shape == shape:
            self.weight = Parameter(given.to(device=device, dtype=dtype))
        else:
            raise ShapeError(f"{name}: the table has shape {given.shape}, not {shape}.")

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, **options: Any) -> Self:
        """Return a layer that shares the matrix `embeddings`. The options are the constructor's."""
        if arguments.tensor("from_pretrained", embeddings, "embeddings").ndim != 2:
            raise ShapeError(f"from_pretrained: expected a matrix, not shape {embeddings.shape}.")
        make: Any = cls
        layer: Self = make(*embeddings.shape, _weight=embeddings, **options)
        return layer.requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        """Draw the table from the standard normal distribution, with a padding row of zeros."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def extra_repr(self) -> str:
        return shown(self, "num_embeddings", "embedding_dim", "padding_idx")


class Embedding(_Table):
    """A table with one vector for each integer below `num_embeddings`.

    See `functional.embedding`.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        _refuse_sparse("Embedding", sparse)
        super().__init__((num_embeddings, embedding_dim), padding_idx, _weight, device, dtype)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq = scale_grad_by_freq

    def forward(self, input: Tensor) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return embedding(input, self.weight, *options)


class EmbeddingBag(_Table):
    """A table whose vectors are pooled over bags of integers; see `functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        _refuse_sparse("EmbeddingBag", sparse)
        self.mode = arguments.choice("EmbeddingBag", "mode", mode, _MODES)
        super().__init__((num_embeddings, embedding_dim), padding_idx, _weight, device, dtype)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.include_last_offset = scale_grad_by_freq, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return embedding_bag(
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {shown(self, 'mode')}"
