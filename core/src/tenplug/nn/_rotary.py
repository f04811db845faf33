"""Rotary position embeddings (Su et al., 2021)."""

from __future__ import annotations

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn._module import Module, shown
from tenplug.ops import Tensor, arguments
from tenplug.plugin import DType
from tenplug.plugin._dtypes import float32
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.rules import integer, statistics_dtype, stretches


def rotary_embedding(
    input: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False
) -> Tensor:
    """Return `input` with pairs of its features turned through some angles.

    `cos` and `sin` have one column for each of P pairs, and their other axes broadcast to those
    of `input`. Pair i is the features i and P + i, as in Llama, or with `interleaved` 2i and
    2i + 1, as in GPT-J. Features from 2P on stay as they are.
    """
    op = "rotary_embedding"
    shape, table = arguments.floating(op, input).shape, arguments.tensor(op, cos, "cos").shape
    fits = shape and table and 2 * table[-1] <= shape[-1] and stretches(table[:-1], shape[:-1])
    if arguments.tensor(op, sin, "sin").shape != table or not fits:
        raise ShapeError(
            f"{op}: cos {table} and sin {sin.shape} do not fit an input of shape {shape}: they"
            " take one column for each pair of features."
        )
    pairs, end = table[-1], 2 * table[-1]
    if interleaved:
        first, second = input[..., 0:end:2], input[..., 1:end:2]
    else:
        first, second = input[..., :pairs], input[..., pairs:end]
    parts = [first * cos - second * sin, second * cos + first * sin]
    if interleaved:
        parts = [ops.joining.stack(parts, -1).flatten(-2)]
    if end < shape[-1]:
        parts.append(input[..., end:])
    return (parts[0] if len(parts) == 1 else ops.joining.concat(parts, -1)).to(input.dtype)


class RotaryEmbedding(Module):
    """Turns the first `dim` features of queries or keys by angles that grow with their position.

    Pair i turns by `base ** (-2 * i / dim)` radians per position; see
    `functional.rotary_embedding`. The module holds no tensors, so it has no greatest length,
    and casting a model to half precision does not blur its positions.
    """

    def __init__(self, dim: int, base: float = 10000.0, *, interleaved: bool = False) -> None:
        name = "RotaryEmbedding"
        if integer(name, "dim", dim) < 2 or dim % 2:
            raise ValueError(f"{name}: dim must be a positive even number, not {dim}.")
        self.dim, self.base = dim, arguments.number(name, "base", base, 1)
        self.interleaved = interleaved

    def frequencies(self, dtype: DType = float32, device: DeviceLike = None) -> Tensor:
        """Return each pair's angle per position. Override it to stretch the context."""
        exponents = ops.creation.arange(0, self.dim, 2, dtype=dtype, device=device) / self.dim
        return 1 / self.base**exponents

    def cos_sin(self, positions: Tensor, dtype: DType = float32) -> tuple[Tensor, Tensor]:
        """Return the tables, of (*positions.shape, dim / 2), that several layers can share."""
        wide = statistics_dtype(dtype)
        column = arguments.tensor("RotaryEmbedding", positions, "positions").to(wide)[..., None]
        angles = column * self.frequencies(wide, positions.device)
        return angles.cos().to(dtype), angles.sin().to(dtype)

    def forward(self, input: Tensor, positions: Tensor | None = None) -> Tensor:
        """Turn (..., L, E) at `positions` of (L,), by default 0 to L - 1.

        Positions of (N, L) give each sample of (N, ..., L, E) its own.
        """
        name = "RotaryEmbedding"
        shape = arguments.tensor(name, input, "the input").shape
        if len(shape) < 2 or shape[-1] < self.dim:
            raise ShapeError(f"{name}: expected (..., L, {self.dim} or more), not {shape}.")
        if positions is None:
            positions = ops.creation.iota(shape[-2], input.device)
        given = arguments.tensor(name, positions, "positions").shape
        if len(given) == 2:
            positions = positions.reshape(given[0], *[1] * (len(shape) - 3), given[1])
        if given[-1:] != shape[-2:-1] or not stretches(positions.shape, shape[:-1]):
            raise ShapeError(f"{name}: positions of shape {given} do not fit an input of {shape}.")
        tables = self.cos_sin(positions, statistics_dtype(input.dtype))
        return rotary_embedding(input, *tables, interleaved=self.interleaved)

    def extra_repr(self) -> str:
        return shown(self, "dim", "base", "interleaved")
