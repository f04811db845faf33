"""Layers, activations and losses as functions, with PyTorch's names and arguments."""

from tenplug.nn._attention import scaled_dot_product_attention
from tenplug.nn._convolution import conv2d
from tenplug.nn._dropout import dropout
from tenplug.nn._linear import embedding
from tenplug.nn._losses import cross_entropy, mse_loss
from tenplug.nn._normalization import batch_norm, layer_norm, rms_norm
from tenplug.nn._pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from tenplug.nn._rotary import rotary_embedding
from tenplug.ops.activations import gelu, leaky_relu, relu, sigmoid, silu
from tenplug.ops.maths import tanh
from tenplug.ops.matmul import linear
from tenplug.ops.softmax import log_softmax, softmax

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "relu",
    "rms_norm",
    "rotary_embedding",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
]
