"""A wrong shape, dtype, device, index or argument names the op and the values."""

import re

import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn, optim

NAMES = {"tp": tp, "F": F, "nn": nn, "optim": optim}

# x is float32 (2, 3), i is int64 (2,), and image is float32 (1, 3, 4, 4).
MISTAKES = [
    (
        "x @ x",
        tp.ShapeError,
        "matmul: cannot multiply (2, 3) by (2, 3): the inner sizes 3 and 2 differ.",
    ),
    (
        "tp.ones((2, 1, 1)) @ tp.ones((3, 1, 1))",
        tp.ShapeError,
        "matmul: cannot multiply (2, 1, 1) by",
    ),
    ("x + x.T", tp.ShapeError, "add: cannot broadcast (2, 3) and (3, 2)"),
    ("x + 'a'", tp.DTypeError, "add: b must be a Tensor, not str"),
    ("x + x.numpy()", tp.DTypeError, "add: b must be a Tensor, not ndarray"),
    ("tp.exp(1.0)", tp.DTypeError, "exp: at least one argument must be a Tensor"),
    (
        "x.to('bare') + x.to('reference')",
        tp.DeviceError,
        "bare:0 and reference. Move one with .to('bare:0')",
    ),
    ("x & x", tp.DTypeError, "bitwise_and: expected integers or bool, not float32"),
    ("i + i.to(tp.uint64)", tp.DTypeError, "add: no dtype holds both int64 and uint64"),
    ("i.to(tp.uint8) + 256", OverflowError, "add: 256 does not fit uint8"),
    ("i ** -1", ValueError, "pow: cannot raise integers to the power -1"),
    ("i.add_(0.5)", tp.DTypeError, "add: a float32 result cannot be written to a int64 tensor"),
    ("x[0].add_(x)", tp.ShapeError, "add: a result of shape (2, 3) cannot be written to (3,)"),
    ("x[:1].expand(2, 3).add_(1)", tp.ShapeError, "add: cannot write to a broadcast view"),
    ("x[:1].expand(2, 3).zero_()", tp.ShapeError, "cannot write to a broadcast view"),
    ("x[:1].expand(2, 3).__setitem__([0], 1)", tp.ShapeError, "cannot write to a broadcast view"),
    ("x.copy_(x.T)", tp.ShapeError, "copy_: cannot write shape (3, 2) to shape (2, 3)"),
    ("tp.where(x, x, x)", tp.DTypeError, "where: the condition must be bool, not float32"),
    ("x.sum(2)", tp.AxisError, "sum: axis 2 is out of range for 2 axes"),
    ("x.sum((0, -2))", tp.AxisError, "sum: the axes (0, -2) name one axis twice"),
    ("x.sum(1.0)", TypeError, "sum: the axis must be an integer, not 1.0"),
    ("x.sum(axes=1)", TypeError, "sum() got an unexpected keyword argument 'axes'"),
    ("x[:0].max()", tp.ShapeError, "max: there is no element to choose"),
    (
        "x.reshape(4, -1)",
        tp.ShapeError,
        "reshape: cannot arrange the 6 elements of (2, 3) as (4, -1)",
    ),
    ("x.reshape(-2, -3)", tp.ShapeError, "reshape: cannot arrange"),
    ("x.permute(0)", tp.AxisError, "permute_dims: 0 does not list each axis of shape (2, 3)"),
    ("x.expand(3)", tp.ShapeError, "broadcast_to: cannot broadcast (2, 3) to (3,)"),
    ("x.split([1, 1], 1)", tp.ShapeError, "split: cannot cut axis 1 of (2, 3)"),
    ("tp.concat([x, x.T])", tp.ShapeError, "concat: cannot join (2, 3) and (3, 2) along axis 0"),
    ("x[2]", IndexError, "index: index 2 is out of range for axis 0 of shape (2, 3)"),
    ("x[0, 0, 0]", IndexError, "index: 3 indices are too many for shape (2, 3)"),
    ("x[x]", IndexError, "index: an array index must hold integers or bool, not float32"),
    ("x[::0]", ValueError, "index: bad slice(None, None, 0)"),
    ("x[:0][i]", IndexError, "index: every index is out of range for size 0"),
    ("x.item()", tp.ShapeError, "item: a tensor of shape (2, 3) is not one value"),
    ("bool(x)", tp.ShapeError, "bool: a tensor of shape (2, 3) is not one value"),
    (
        "tp.zeros((2**40, 2**40))",
        tp.ShapeError,
        "zeros: shape (1099511627776, 1099511627776) is too large",
    ),
    ("tp.zeros(2**55)", MemoryError, "cannot allocate 128.0 PiB"),
    ("tp.zeros((2, -1))", tp.ShapeError, "zeros: shape (2, -1) has a negative size"),
    ("tp.zeros((1,) * 33)", tp.ShapeError, "zeros: a tensor can have 32 axes, not 33"),
    ("x[(None,) * 31]", tp.ShapeError, "index: a tensor can have 32 axes, not 33"),
    ("tp.zeros(2, dtype='real')", tp.DTypeError, "zeros: 'real' is not a dtype"),
    ("tp.asarray([[1], [1, 2]])", tp.ShapeError, "asarray: the data is not rectangular"),
    ("tp.asarray([1, None], dtype=tp.float32)", tp.DTypeError, "asarray: cannot hold list data"),
    ("tp.asarray([300], dtype=tp.uint8)", OverflowError, "asarray: a value does not fit uint8"),
    ("tp.arange(0, 5, 0)", ValueError, "arange: cannot count from 0 to 5 in steps of 0"),
    (
        "i.requires_grad_()",
        tp.DTypeError,
        "requires_grad: a tensor of int64 cannot have a gradient",
    ),
    ("x.sum().backward()", tp.AutogradError, "backward: this tensor does not depend"),
    ("x.requires_grad_().backward()", tp.AutogradError, "backward: the result has shape (2, 3)"),
    ("setattr(x, 'grad', x.T)", tp.ShapeError, "grad: expected shape (2, 3)"),
    ("tp.random.randint(3, 3)", ValueError, "randint: there is no integer from 3 up to 3"),
    ("tp.random.normal(2, std=-1)", ValueError, "normal: std must be between 0 and inf, not -1"),
    (
        "nn.Linear(4, 2)(x)",
        tp.ShapeError,
        "linear: an input of shape (2, 3) does not fit a weight of shape (2, 4)",
    ),
    ("nn.Linear(2, 2)(i)", tp.DTypeError, "linear: input must be floating point, not int64"),
    (
        "nn.Conv2d(2, 2, 3)(image)",
        tp.ShapeError,
        "conv2d: an input of shape (1, 3, 4, 4) has 3 channels",
    ),
    (
        "nn.Conv2d(3, 2, 5)(image)",
        tp.ShapeError,
        "conv2d: a (5, 5) kernel with dilation (1, 1) does not fit",
    ),
    (
        "nn.Conv2d(3, 2, 3, stride=0)",
        ValueError,
        "Conv2d: stride must be one or two integers from 1 up, not 0",
    ),
    ("nn.Conv2d(3, 2, 3, groups=2)", ValueError, "Conv2d: 2 groups do not divide 3 and 2 channels"),
    ("F.max_pool2d(x, 2)", tp.ShapeError, "max_pool2d: expected an input of (N, C, H, W)"),
    (
        "F.avg_pool2d(image, 2, padding=2)",
        tp.ShapeError,
        "avg_pool2d: the padding (2, 2) is more than half",
    ),
    (
        "nn.LayerNorm(2)(x)",
        tp.ShapeError,
        "layer_norm: an input of shape (2, 3) does not end in (2,)",
    ),
    ("nn.BatchNorm2d(2)(image)", tp.ShapeError, "has 3 channels, but running_mean has shape (2,)"),
    ("nn.BatchNorm1d(3)(x[:1])", tp.ShapeError, "batch_norm: training needs more than one value"),
    ("F.embedding(x, x)", tp.DTypeError, "embedding: the index must hold integers, not float32"),
    (
        "F.cross_entropy(x, i[:1])",
        tp.ShapeError,
        "cross_entropy: a target of shape (1,) does not fit logits of shape (2, 3)",
    ),
    (
        "F.cross_entropy(x, i.float())",
        tp.DTypeError,
        "cross_entropy: the target must hold integers",
    ),
    (
        "F.mse_loss(x, x[0])",
        tp.ShapeError,
        "mse_loss: the input has shape (2, 3), but the target (3,)",
    ),
    ("F.dropout(x, 1.5)", ValueError, "dropout: p must be between 0 and 1, not 1.5"),
    (
        "F.scaled_dot_product_attention(x, x.T, x)",
        tp.ShapeError,
        "query (2, 3), key (3, 2) and value (2, 3)",
    ),
    (
        "F.scaled_dot_product_attention(x, x, x, x)",
        tp.ShapeError,
        "a mask of shape (2, 3) does not fit scores of shape (2, 2)",
    ),
    ("optim.Adam(nn.ReLU())", TypeError, "Adam: expected tensors, such as model.parameters()"),
    ("F.dropout(x, 1j)", TypeError, "dropout: p must be a number"),
    ("optim.Adam([])", ValueError, "Adam: there are no parameters"),
    ("optim.SGD([x], lr=-1)", ValueError, "lr must be between 0 and inf, not -1"),
    ("optim.AdamW([x], betas=(0.9, 1))", ValueError, "AdamW: betas must be two numbers in [0, 1)"),
]


@pytest.mark.parametrize(
    ("mistake", "error", "message"), MISTAKES, ids=[row[0] for row in MISTAKES]
)
def test_a_mistake_is_explained(mistake, error, message):
    x, i, image = tp.ones((2, 3)), tp.asarray([0, 1]), tp.ones((1, 3, 4, 4))
    # The frozen backend allocates lazily, so only the reference can be asked for too much memory.
    scope = tp.device(
        "reference" if error is MemoryError and tp.backend().name == "frozen" else None
    )
    with scope, pytest.raises(error, match=re.escape(message)):
        eval(mistake, {**NAMES, "x": x, "i": i, "image": image})
    assert (x.sum().item(), i.tolist()) == (6, [0, 1])
