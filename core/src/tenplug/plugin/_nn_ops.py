"""The neural-network ops of the contract, offered through `tenplug_nn`.

Each has a decomposition into primitives, and a backend may implement any subset: nothing that a
forward op hands to its backward op is private to a backend. Tensors share one floating dtype,
except that statistics (`mean`, `rstd`, `variance`, `logsumexp`) and the 0-d `lr` and `step` are
float32 beside half precision; see also `Hal.wide_weights`. Shapes are logical: an image is
(N, C, H, W) whatever its strides. In a backward op, `grad` is the gradient of the forward op's
first output.
"""

from __future__ import annotations

from functools import partial

from tenplug.plugin._schema import Schema, schema

_map = partial(schema, elementwise=True)

_ACTIVATIONS = [
    _map("relu", "x", "maximum(x, 0)."),
    _map("relu_backward", "grad out", "0 where out <= 0, else `grad`.", outputs="grad_x"),
    _map("sigmoid", "x", "1 / (1 + exp(-x))."),
    _map("silu", "x", "x * sigmoid(x)."),
    _map("silu_backward", "grad x", "`grad` times the derivative of `silu`."),
    _map("gelu", "x", "x * (1 + erf(x / sqrt(2))) / 2."),
    _map("gelu_backward", "grad x", "`grad` times the derivative of `gelu`."),
    _map("gelu_tanh", "x", "x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2."),
    _map("gelu_tanh_backward", "grad x", "`grad` times the derivative of `gelu_tanh`."),
]

_ROWS = [
    schema("softmax", "x", "exp(x) / sum(exp(x)) along the last axis."),
    schema("softmax_backward", "grad out", "out * (grad - sum(grad * out)).", outputs="grad_x"),
    schema("log_softmax", "x", "x - log(sum(exp(x))) along the last axis."),
    schema("log_softmax_backward", "grad out", "grad - exp(out) * sum(grad).", outputs="grad_x"),
    schema(
        "cross_entropy",
        "logits target",
        "-log_softmax(logits)[n, target[n]] for (N, C) logits and (N,) int64 targets, and 0 where"
        " the target is `ignore_index`. Any other target outside [0, C) raises an IndexError.",
        attrs="ignore_index",
    ),
    schema(
        "cross_entropy_backward",
        "grad logits target",
        "grad[n] * (softmax(logits)[n] - one_hot(target[n])), and 0 in ignored rows.",
        attrs="ignore_index",
    ),
]

_NORMS = [
    schema(
        "layer_norm",
        "x weight? bias?",
        "(x - mean) * rstd * weight + bias along the last axis, where rstd is 1 / sqrt(biased"
        " variance + eps). The statistics have the shape of `x` without that axis.",
        scalars="eps",
        outputs="out mean rstd",
    ),
    schema(
        "layer_norm_backward",
        "grad x weight? mean rstd",
        "The gradients of `layer_norm`.",
        scalars="eps",
        attrs="needs",
        outputs="grad_x? grad_weight? grad_bias?",
    ),
    schema(
        "rms_norm",
        "x weight?",
        "x * rstd * weight along the last axis, where rstd is 1 / sqrt(mean(x**2) + eps) and has"
        " the shape of `x` without that axis.",
        scalars="eps",
        outputs="out rstd",
    ),
    schema(
        "rms_norm_backward",
        "grad x weight? rstd",
        "The gradients of `rms_norm`.",
        scalars="eps",
        attrs="needs",
        outputs="grad_x? grad_weight?",
    ),
    schema(
        "batch_norm",
        "x weight? bias?",
        "(x - mean) / sqrt(variance + eps) * weight + bias for each channel (axis 1), with the"
        " mean and biased variance of this batch, both of shape (C,).",
        scalars="eps",
        outputs="out mean variance",
    ),
    schema(
        "batch_norm_backward",
        "grad x weight? mean variance",
        "The gradients of `batch_norm`.",
        scalars="eps",
        attrs="needs",
        outputs="grad_x? grad_weight? grad_bias?",
    ),
]

_LAYERS = [
    schema("linear", "x weight bias?", "x @ weight.T + bias, for (M, K), (N, K) and (N,)."),
    schema(
        "embedding",
        "weight index",
        "The rows of the 2-d `weight` at the int64 `index`. One outside [0, rows) raises an"
        " IndexError.",
    ),
    schema(
        "embedding_backward",
        "grad index",
        "A table of `rows` rows, each the sum of the rows of `grad` that `index` sends there.",
        attrs="rows",
    ),
    schema(
        "attention",
        "query key value mask?",
        "softmax(scale * query @ key.mT + mask) @ value, for (B, H, L, E), (B, H, S, E),"
        " (B, H, S, V) and (B, H, L, S). With `causal`, query i sees keys 0 to i. A row whose"
        " scores are all -inf gives zeros, and +inf in the (B, H, L) `logsumexp`.",
        scalars="scale",
        attrs="causal",
        outputs="out logsumexp",
    ),
    schema(
        "attention_backward",
        "grad query key value mask? out logsumexp",
        "The gradients of `attention`. Where a mask is huge but finite, exp(score - logsumexp) does"
        " not sum to 1, because of rounding: divide each row by its sum.",
        scalars="scale",
        attrs="causal",
        outputs="grad_query grad_key grad_value",
    ),
]

# Window attributes are (height, width) pairs, and `padding` is added on both sides.
_WINDOWS = [
    schema(
        "conv2d",
        "x weight bias?",
        "The cross-correlation of (N, C, H, W) with (O, C / groups, KH, KW), padded with zeros.",
        attrs="stride padding dilation groups",
    ),
    schema(
        "conv2d_backward_input",
        "grad weight",
        "The gradient of `conv2d` for an `x` of shape `shape`.",
        attrs="shape stride padding dilation groups",
    ),
    schema(
        "conv2d_backward_weight",
        "grad x",
        "The gradient of `conv2d` for a `weight` of shape `shape`.",
        attrs="shape stride padding dilation groups",
    ),
    schema(
        "max_pool2d",
        "x",
        "The largest element of each window, padded with -inf. The output's shape gives the"
        " number of windows: the last may hang over the padding.",
        attrs="kernel stride padding dilation ceil_mode",
    ),
    schema(
        "max_pool2d_backward",
        "grad x",
        "Adds each element of `grad` at the `argmax` of its window of `x`, padding excluded.",
        attrs="kernel stride padding dilation",
    ),
    schema(
        "sum_pool2d",
        "x",
        "`scale` times the sum of each window, padded with zeros and counted as in `max_pool2d`.",
        scalars="scale",
        attrs="kernel stride padding ceil_mode",
    ),
    schema(
        "sum_pool2d_backward",
        "grad",
        "The gradient of `sum_pool2d` for an `x` of shape `shape`.",
        scalars="scale",
        attrs="shape kernel stride padding",
    ),
]

# `step` counts from 1 and includes this step. Each output is usually the input of its name.
_OPTIMIZERS = [
    schema(
        "sgd_step",
        "param grad velocity? lr step?",
        "g = grad + weight_decay * param. With a velocity: it becomes g at step 1 and momentum *"
        " velocity + (1 - dampening) * g later, and g becomes g + momentum * velocity if"
        " `nesterov`, else the velocity. Then param - lr * g.",
        scalars="weight_decay momentum dampening",
        attrs="nesterov",
        outputs="new_param new_velocity?",
        in_place=True,
    ),
    schema(
        "adam_step",
        "param grad average square lr step",
        "If `decoupled`, param shrinks by lr * weight_decay of itself; otherwise grad grows by"
        " weight_decay * param. The average and square move towards grad and grad**2 by 1 - beta1"
        " and 1 - beta2. Then param - lr * average / (1 - beta1**step) / (sqrt(square / (1 -"
        " beta2**step)) + eps).",
        scalars="beta1 beta2 eps weight_decay",
        attrs="decoupled",
        outputs="new_param new_average new_square",
        in_place=True,
    ),
]

NN_OPS: dict[str, Schema] = {
    op.name: op for op in (*_ACTIVATIONS, *_ROWS, *_NORMS, *_LAYERS, *_WINDOWS, *_OPTIMIZERS)
}
"""The schema of each neural-network op, by name."""
