"""Preparing the neural-network ops, and choosing the layouts that their kernels work in."""

from __future__ import annotations

from tenplug.plugin import MAX_RANK, Call, Launch, Prepare, Prepared, Spec
from tenplug_cpu import _native
from tenplug_cpu._array_ops import elementwise
from tenplug_cpu._launch import (
    Layout,
    dense,
    floats_only,
    launch,
    on_dense,
    strides_of,
    with_backward,
    without_half,
)
from tenplug_cpu._widening import Widening

ACTIVATIONS = (
    *("sigmoid", "relu", "silu", "gelu", "gelu_tanh"),
    *("relu_backward", "silu_backward", "gelu_backward", "gelu_tanh_backward"),
)

_WITH_BIAS = _native.Positions(0, 1, 2, 3)


def _softmax(call: Call) -> Prepared:
    return on_dense(call, getattr(_native, call.op)(call.specs[0]))


def _cross_entropy(call: Call) -> Prepared:
    return on_dense(call, _native.cross_entropy(call.specs[0], call.attrs["ignore_index"]))


def _cross_entropy_backward(call: Call) -> Prepared:
    grad, logits = call.specs[:2]
    kernel = _native.cross_entropy_backward(logits, call.attrs["ignore_index"], grad.strides[0])
    prepared = on_dense(call, kernel)
    return prepared._replace(input_strides=[None, *prepared.input_strides[1:]])


def _layer_norm(call: Call) -> Prepared:
    x = call.specs[0]
    return on_dense(call, getattr(_native, call.op)(x.dtype, x.size // x.shape[-1], x.shape[-1]))


def _linear(call: Call) -> Prepared:
    x, weight, *bias, out = call.specs
    wide = Widening(call)
    for vector in bias:
        wide.input(2, Spec(vector.shape, (1,), vector.dtype, call.device))
    wide.output(dense(out))
    kernel = wide.around(_native.linear(wide.input(0, x), weight).kernel(_WITH_BIAS, None))
    strides = (None, None, *strides_of(call.inputs[2:]))
    return Prepared(launch(call, kernel), kernel.scratch, input_strides=strides)


def _embedding(call: Call) -> Launch | None:
    """Gather along a new first axis, in which only the table is longer than 1."""
    weight, index, out = call.specs
    if len(out.shape) == MAX_RANK:
        return None
    (row_step, step), shape = weight.strides, (1, *out.shape)
    still = (0,) * len(index.shape)
    table = Layout(weight.dtype, (weight.shape[0], *out.shape), (row_step, *still, step))
    rows = Layout(index.dtype, shape, (0, *index.strides, 0))
    picked = Layout(out.dtype, shape, (0, *out.strides))
    return launch(call, _native.gather(table, rows, picked, _native.IndexRule(0, False, call.op)))


def _like_heads(spec: Spec, model: Spec) -> Layout:
    """Lay `spec` out with contiguous features, and its other axes in the order of `model`'s.

    Heads are usually a transposed view of (batch, position, head, feature). A result in the same
    order makes the transpose and reshape that join them free.
    """
    return dense(spec, [*(axis for axis in model.order if axis != 3), 3])


def _attention(call: Call) -> Prepared:
    query, key, value = call.specs[:3]
    mask, out = call.inputs[3], _like_heads(call.specs[-2], query)
    wide = Widening(call)
    layouts = _native.AttentionLayouts(
        wide.input(0, query), key, value, mask and wide.input(3, mask), wide.output(out)
    )
    kernel = wide.around(_native.attention(layouts, call.attrs["causal"]))
    return Prepared(launch(call, kernel), kernel.scratch, output_strides=(out.strides, None))


def _attention_backward(call: Call) -> Prepared:
    grad, query, key, value = call.specs[:4]
    out, logsumexp = call.specs[-5:-3]
    grad_copy, out_copy = (None if x.strides[3] == 1 else dense(x) for x in (grad, out))
    gradients = [_like_heads(x, x) for x in (query, key, value)]
    grad_query, grad_key, grad_value = gradients
    layouts = _native.AttentionLayouts(query, key, value, call.inputs[4], out_copy or out)
    kernel = _native.attention_backward(
        layouts, grad_copy or grad, grad_query, grad_key, grad_value, call.attrs["causal"]
    )
    copies = (grad_copy, None, None, None, None, out_copy, dense(logsumexp))
    return Prepared(
        launch(call, kernel),
        input_strides=[None if copy is None else copy.strides for copy in copies],
        output_strides=[gradient.strides for gradient in gradients],
    )


def _optimizer_step(call: Call) -> Launch:
    # The last two inputs are the 0-d `lr` and `step`.
    arrays = [spec for spec in (*call.inputs[:-2], *call.outputs) if spec is not None]
    if call.op == "sgd_step":
        return launch(call, _native.sgd_step(arrays, call.attrs["nesterov"]))
    return launch(call, _native.adam_step(arrays, call.attrs["decoupled"]))


_ANY_PRECISION: dict[str, Prepare] = {
    **dict.fromkeys(ACTIVATIONS, elementwise),
    "linear": _linear,
    "embedding": _embedding,
    "attention": _attention,
}

_FULL_PRECISION: dict[str, Prepare] = {
    **with_backward(_softmax, "softmax", "log_softmax"),
    "cross_entropy": _cross_entropy,
    "cross_entropy_backward": _cross_entropy_backward,
    **with_backward(_layer_norm, "layer_norm", "rms_norm"),
    "attention_backward": _attention_backward,
    "sgd_step": _optimizer_step,
    "adam_step": _optimizer_step,
}

# The gradient of an embedding is left to its decomposition: scatter adds whole rows as it is.
PREPARE = {
    **{op: floats_only(prepare) for op, prepare in _ANY_PRECISION.items()},
    **{op: floats_only(without_half(prepare)) for op, prepare in _FULL_PRECISION.items()},
}
