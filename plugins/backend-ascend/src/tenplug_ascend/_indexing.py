"""Reading and writing by index. No index reaches CANN unless it is in range and not negative."""

from __future__ import annotations

from tenplug_ascend._copies import cast, clone, contiguous, copy, reshape, store
from tenplug_ascend._dtypes import BOOL, FLOAT32, INT64, carrier
from tenplug_ascend._recipe import Recipe
from tenplug_ascend._reductions import sort
from tenplug_ascend._views import View

_EXACT_IN_FLOAT32 = 2**24
_REPLACE = 0


def _checked(r: Recipe, index: View, size: int, origin: str, wrap: bool = False) -> View:
    """Return safe indices, with size 1 along the axes that `index` is broadcast over."""
    index, least = index.unexpanded(), -size if wrap else 0
    flat = reshape(r, index, index.size)
    for name in ("Amin", "Amax"):
        r.check_index(r.new(name, (1,), INT64, flat, [0], True), origin, least, size)
    safe = r.map("Clamp", flat, least, size - 1)
    if wrap:
        behind = r.map("LtTensor", safe, 0, dtype=BOOL)
        safe = r.map("SWhere", behind, r.map("Add", safe, size, 1), safe)
    return safe.reshaped(*index.shape)


def _along_axis(r: Recipe, x: View, index: View) -> tuple[int, View]:
    axis = r.attrs["axis"]
    return axis, _checked(r, index, x.shape[axis], r.attrs["origin"], r.attrs["wrap"])


def gather(r: Recipe, x: View, index: View, out: View) -> None:
    axis, safe = _along_axis(r, x, index)
    dtype = carrier(x.dtype)
    r.call("Gather", x.typed(dtype), axis, safe.expanded(index.shape), out.typed(dtype))


def scatter(r: Recipe, x: View, index: View, values: View, out: View) -> None:
    """aclnnScatter does not say which of several writes wins, so all but the last go astray."""
    axis, safe = _along_axis(r, x, index)
    size, count, dtype = x.shape[axis], index.shape[axis], carrier(x.dtype)
    values = values.typed(dtype)
    if safe.shape[axis] == 1:
        values = values.narrowed(axis, count - 1, 1)
    else:
        # Only floats are sorted on the AI Core.
        keys = cast(r, safe, FLOAT32) if size <= _EXACT_IN_FLOAT32 else safe
        ranked = sort(r, keys, axis, False, order := r.empty(keys.shape, INT64))
        values = r.new("Gather", index.shape, dtype, values, axis, order.expanded(index.shape))
        safe = cast(r, ranked, INT64)
        earlier, later = (safe.narrowed(axis, start, count - 1) for start in (0, 1))
        overwritten = r.map("EqTensor", earlier, later, dtype=BOOL)
        copy(r, r.map("SWhere", overwritten, size, earlier), earlier)
    padded = r.empty((*x.shape[:axis], size + 1, *x.shape[axis + 1 :]), dtype)
    copy(r, x, inside := padded.narrowed(axis, 0, size))
    r.call("Scatter", padded, axis, safe.expanded(values.shape), values, _REPLACE, padded)
    copy(r, inside, out)


def scatter_add(r: Recipe, x: View, index: View, values: View, out: View) -> None:
    axis, safe = _along_axis(r, x, index)
    dtype = carrier(x.dtype)
    # As in torch_npu, it works in place on a copy.
    sums, terms = clone(r, x.typed(dtype)), contiguous(r, values.typed(dtype))
    r.call("ScatterAdd", sums, axis, safe.expanded(index.shape), terms, sums)
    copy(r, sums, out)


def _rows(r: Recipe, index: View, rows: int) -> View:
    safe = _checked(r, index, rows, "embedding")
    return reshape(r, safe.expanded(index.shape), index.size)


def embedding(r: Recipe, weight: View, index: View, out: View) -> None:
    (rows, width), dtype = weight.shape, carrier(weight.dtype)
    found = r.new(
        "Embedding", (index.size, width), dtype, weight.typed(dtype), _rows(r, index, rows)
    )
    store(r, found, out)


def embedding_backward(r: Recipe, grad: View, index: View, out: View) -> None:
    rows, width = out.shape
    grad, no_padding_row = reshape(r, grad, index.size, width), -1
    r.call("EmbeddingDenseBackward", grad, _rows(r, index, rows), rows, no_padding_row, False, out)
