"""Attention in half precision, and its gradients, through cuDNN's fused kernels.

Each plan compiles a kernel for its own sizes, so lengths that keep changing are padded to a few
round ones. kernels/fused_attention.cuh redoes the rows that cuDNN cannot be trusted with.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenplug.plugin import DTYPES, Call, Prepared, dense_strides
from tenplug_cuda import _elementwise, _native
from tenplug_cuda._cudnn_plans import CUDNN, add_step, is_settled, problem_of
from tenplug_cuda._library_calls import LARGEST, OptionalLibrary, filled_up, is_dense
from tenplug_cuda._nest import replaced
from tenplug_cuda._recipe import THREADS, Field, Operand, Recipe, Shape, View, ceil_div, is_half

_RUNTIME = OptionalLibrary(
    "libcudart.so.13", "nvidia-cuda-runtime>=13,<14", "attention", _native.load_cuda_runtime
)

_VECTOR = 8  # Elements in 16 bytes. Rows start on a multiple of this, and are as long as one.
_WIDEST = 256
_MOST_HEADS = 65_535  # And items of a batch: each lies along a short axis of the grid.
_TILE = 128
_ROWS_OUTSIDE_HEADS = (0, 2, 1, 3)


def attention(call: Call) -> Prepared | None:
    recipe = Recipe(call)
    query, key, value, *_, out, logsumexp = recipe.views
    mask = recipe.inputs[3]
    if not _is_supported(query, value, mask):
        return None
    if not key.strides[1] and not value.strides[1]:  # Heads that share their keys and values.
        key, value = (x._replace(shape=replaced(x.shape, 1, 1)) for x in (key, value))
    graph = _Graph(recipe, query, key, value, mask)
    result = graph.output(out, like=graph.query)
    statistics = graph.output(logsumexp, like=graph.query)
    if not graph.run(result, statistics):
        return None
    fields = graph.scores(statistics), graph.rows(graph.value), graph.rows(result)
    recipe.each(f"RedoAttention<{out.dtype}>", graph.row_count, fields)
    return graph.finish()


def attention_backward(call: Call) -> Prepared | None:
    recipe = Recipe(call)
    grad, query, key, value, *_, out, logsumexp = recipe.views[:-3]
    mask = recipe.inputs[4]
    if not _is_supported(query, value, mask):
        return None
    graph = _Graph(recipe, query, key, value, mask)
    out, grad = (graph.input(x, graph.query.shape[2]) for x in (out, grad))
    sources = graph.query, graph.key, graph.value
    results = [graph.output(x, like) for x, like in zip(recipe.views[-3:], sources, strict=True)]

    scores, dtype = graph.scores(_as_column(logsumexp)), out.dtype
    hidden = recipe.temporary(logsumexp.dtype, (*graph.query.shape[:3], 1))
    recipe.each(f"HideRows<{dtype}>", math.prod(hidden.shape), scores, hidden.shape[2], hidden.at)
    if not graph.run(out, hidden, grad, *results):
        return None

    notes = recipe.temporary(logsumexp.dtype, (graph.row_count, 3))
    shared = scores, graph.rows(graph.value), graph.rows(grad), notes.at
    grad_query, *others = map(graph.rows, results)
    recipe.each(f"RedoQueryGradients<{dtype}>", graph.row_count, shared, grad_query)
    chunks = math.prod(key.shape[:2]) * ceil_div(key.shape[2], THREADS)
    recipe.kernel(f"AddKeyGradients<{dtype}>", chunks, shared, others)
    return graph.finish()


def _is_supported(query: View, value: View, mask: View | None) -> bool:
    batch, heads, queries, depth = query.shape
    keys, width = value.shape[2:]
    longest = _rounded(max(queries, keys))
    planes = math.prod(_planes(mask)) if mask else 0
    return (
        is_half(query.dtype)
        and all(size % _VECTOR == 0 and size <= _WIDEST for size in (depth, width))
        and min(queries, keys) > 1
        and max(batch, heads) <= _MOST_HEADS
        and batch * heads * longest * max(depth, width) <= LARGEST
        and planes * _rounded(queries) * _rounded(keys) <= LARGEST
        and CUDNN.load()
        and _RUNTIME.load()
    )


def _rounded(length: int) -> int:
    """Return the next of 128, 256, 384, 512, 768, 1024, 1536 and so on."""
    step = max(_TILE, 1 << max((length - 1).bit_length() - 2, 0))
    return ceil_div(length, step) * step


def _planes(mask: View) -> Shape:
    """Return how many items and heads have a mask of their own."""
    return tuple(mask.shape[axis] if mask.strides[axis] else 1 for axis in (0, 1))


def _as_column(view: View) -> View:
    return view.over((*view.shape, 1), (*view.strides, 1))


class _Graph:
    """One call into cuDNN, with the copies that bring tensors to it and back.

    Attributes:
        query: As cuDNN gets it, like `key`, `value` and `mask`.
    """

    def __init__(
        self, recipe: Recipe, query: View, key: View, value: View, mask: View | None
    ) -> None:
        self._recipe = recipe
        (self._batch, self._heads, queries, depth), keys = query.shape, key.shape[2]
        self._lengths = queries, keys
        self._causal = bool(recipe.call.attrs["causal"])
        self._copies_back: list[tuple[View, View]] = []
        self.row_count = math.prod(query.shape[:3])

        layer = self._heads, depth, value.shape[3], self._causal, mask is None
        self._padded = not is_settled(recipe.call, layer, (self._batch, queries, keys))
        if self._padded:
            queries, keys = _rounded(queries), _rounded(keys)
        self.query = self.input(query, queries)
        self.key, self.value = (self.input(x, keys) for x in (key, value))
        self.mask = mask and self._mask(mask, queries, keys)

    def input(self, view: View, length: int) -> View:
        """Return a tensor of rows as cuDNN can read it, with zeros up to `length`."""
        shape = replaced(view.shape, 2, length)
        steps = zip(view.shape, view.strides, dense_strides(shape), strict=True)
        strides = [stride if size > 1 else dense for size, stride, dense in steps]
        readable = (
            strides[3] == 1
            and all(stride >= shape[3] and stride % _VECTOR == 0 for stride in strides[:3])
            and sum(map(math.prod, zip(shape, strides, strict=True))) <= LARGEST
            and self._recipe.is_aligned(view)
        )
        if readable and shape == view.shape:
            return view.over(shape, strides)
        return filled_up(self._recipe, view, shape)  # cuDNN multiplies the padding too.

    def output(self, view: View, like: View) -> View:
        """Return where cuDNN writes an output, with the rows of `like`, lying as it does."""
        recipe, order = self._recipe, None
        if len(view.shape) == 3:  # The logsumexp, whose strides some kernels ignore.
            view = _as_column(recipe.lay_out(view))
        else:
            order = _ROWS_OUTSIDE_HEADS if like.strides[1] < like.strides[2] else None
            view = recipe.lay_out(view, order)
        shape = replaced(view.shape, 2, like.shape[2])
        if shape == view.shape and recipe.is_aligned(view):
            return view
        written = recipe.temporary(view.dtype, shape, order)
        self._copies_back.append((written._replace(shape=view.shape), view))
        return written

    def run(self, out: View, logsumexp: View, *gradients: View) -> bool:
        """Add the call, or return False if cuDNN declines it."""
        views = [self.query, self.key, self.value, out, logsumexp]
        views += [*filter(None, [self.mask]), *self._real_lengths(), *gradients]
        problem = problem_of(self._recipe.call, views)._replace(
            causal=self._causal, masked=self.mask is not None, padded=self._padded
        )
        (scale,) = self._recipe.scalars
        assert isinstance(scale, Operand)
        return add_step(self._recipe, problem, views, scale)

    def finish(self) -> Prepared:
        for written, output in self._copies_back:
            _elementwise.copy(self._recipe, written, output)
        return self._recipe.finish()

    def rows(self, view: View | None) -> Field:
        """Return the fields of `HeadRows`."""
        if view is None:
            return (0,) * 6
        steps = zip(view.shape[:3], view.strides, strict=False)
        strides = [stride if size > 1 else 0 for size, stride in steps]
        return view.at, self._heads, view.shape[3], strides

    def scores(self, logsumexp: View) -> Field:
        """Return the fields of `AttentionScores`."""
        sizes = self._batch * self._heads, *self._lengths, int(self._causal)
        tensors = [self.rows(x) for x in (self.query, self.key, self.mask, logsumexp)]
        return sizes, self._recipe.scalars, tensors

    def _mask(self, mask: View, queries: int, keys: int) -> View:
        """Return the mask as cuDNN can read it: dense, and repeated only for items and heads."""
        planes = _planes(mask)
        mask = mask._replace(shape=(*planes, *self._lengths))
        if self._lengths == (queries, keys) and is_dense(mask) and self._recipe.is_aligned(mask):
            return mask.dense()
        return filled_up(self._recipe, mask, (*planes, queries, keys))

    def _real_lengths(self) -> Sequence[View]:
        if not self._padded:
            return ()
        views = [self._recipe.temporary(DTYPES["int32"], (self._batch, 1, 1, 1)) for _ in "qk"]
        fields = self._batch, self._lengths, [view.at for view in views]
        self._recipe.each("FillLengths", self._batch, fields)
        return views
