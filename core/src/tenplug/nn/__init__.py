"""What models are made of, with PyTorch's names, defaults, weight layouts and state-dict keys."""

from tenplug.nn import functional, init
from tenplug.nn._activations import GELU, LeakyReLU, LogSoftmax, ReLU, Sigmoid, SiLU, Softmax, Tanh
from tenplug.nn._attention import MultiheadAttention
from tenplug.nn._containers import ModuleDict, ModuleList, Sequential
from tenplug.nn._convolution import Conv2d
from tenplug.nn._dropout import Dropout
from tenplug.nn._linear import Embedding, Flatten, Identity, Linear
from tenplug.nn._losses import CrossEntropyLoss, MSELoss
from tenplug.nn._module import Module
from tenplug.nn._normalization import BatchNorm1d, BatchNorm2d, LayerNorm, RMSNorm
from tenplug.nn._parameter import Buffer, Parameter
from tenplug.nn._pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d
from tenplug.nn._rotary import RotaryEmbedding
from tenplug.nn._summary import summary
from tenplug.nn._transformer import TransformerEncoderLayer

__all__ = [
    "GELU",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Buffer",
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2d",
    "Module",
    "ModuleDict",
    "ModuleList",
    "MultiheadAttention",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "RotaryEmbedding",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "TransformerEncoderLayer",
    "functional",
    "init",
    "summary",
]
