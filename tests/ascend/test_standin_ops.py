"""The stand-in's ops agree with PyTorch wherever Huawei's documents give no reason not to."""

import pytest
import torch
from tests.ascend.standin.remote import DTYPES, Image, Scalar, aclnn

F = torch.nn.functional
OUT = object()
ALL = [True, True, True]


@pytest.fixture(autouse=True)
def _seeded_torch():
    torch.manual_seed(0)


def agree(expected, op, *arguments, tolerance=None):
    """Run `op` with a new tensor for each `OUT`, in order, and compare those with `expected`."""
    expected = [expected] if torch.is_tensor(expected) else list(expected)
    outputs = [torch.full(each.shape, 77, dtype=each.dtype) for each in expected]
    unused = iter(outputs)

    def place(argument):
        if isinstance(argument, Image):
            return Image(place(argument.tensor))
        return next(unused) if argument is OUT else argument

    aclnn(op, *map(place, arguments))
    limits = {} if tolerance is None else {"rtol": tolerance, "atol": tolerance}
    torch.testing.assert_close(outputs, expected, equal_nan=True, **limits)


def strided(*shape, dtype=torch.float32):
    """Return random values that are transposed, stepped and offset."""
    values = torch.randn(*reversed(shape), 2) * (1 if dtype.is_floating_point else 20)
    return values.to(dtype)[..., 1].permute(*reversed(range(len(shape))))


def derive(function, *inputs):
    """Return the result, a gradient for it, and the gradients of the inputs."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    result = function(*leaves)
    gradient = torch.randn(result.shape, dtype=result.dtype)
    return result.detach(), gradient, torch.autograd.grad(result, leaves, gradient)


UNARY = "Neg Abs Floor Ceil Trunc Round Sqrt Rsqrt Exp Expm1 Log Log1p Log2 Log10 Sin Cos Tan Sign"
UNARY += " Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Relu Sigmoid Silu"


@pytest.mark.parametrize("op", UNARY.split())
def test_functions_of_one_tensor(op):
    function = getattr(torch, op.lower(), F.silu)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        x = strided(5, 7, dtype=dtype)
        agree(function(x), op, x, OUT)


ANY_NUMBER = {
    "Mul": torch.mul,
    "Div": torch.div,
    "FloorDivide": torch.floor_divide,
    "RemainderTensorTensor": torch.remainder,
    "Atan2": torch.atan2,
    "Maximum": torch.maximum,
    "Minimum": torch.minimum,
    "EqTensor": torch.eq,
    "NeTensor": torch.ne,
    "LtTensor": torch.lt,
    "LeTensor": torch.le,
    "LogicalAnd": torch.logical_and,
    "LogicalOr": torch.logical_or,
    "PowTensorTensor": torch.pow,
}
INTEGERS_ONLY = {
    "BitwiseAndTensor": torch.bitwise_and,
    "BitwiseOrTensor": torch.bitwise_or,
    "BitwiseXorTensor": torch.bitwise_xor,
    "LeftShift": torch.bitwise_left_shift,
    "RightShift": torch.bitwise_right_shift,
}


@pytest.mark.parametrize("op", [*ANY_NUMBER, *INTEGERS_ONLY])
def test_functions_of_two_tensors(op):
    x = strided(3, 4, 5, dtype=torch.int32)
    y = torch.tensor([[3], [-2 if op in ANY_NUMBER else 0], [1], [7]], dtype=torch.int16)
    pairs = [(x, y), (x.long(), y)] + [(x / 4, y), (x.double(), y)] * (op in ANY_NUMBER)
    for left, right in pairs:
        agree({**ANY_NUMBER, **INTEGERS_ONLY}[op](left, right), op, left, right, OUT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int8])
def test_functions_with_scalars(dtype):
    x, y = strided(3, 4, dtype=dtype), strided(4, dtype=dtype)
    two, three = Scalar(2, torch.int64), Scalar(3, torch.int64)
    agree(x + 2 * y, "Add", x, y, two, OUT)
    agree(x - 2 * y, "Sub", x, y, two, OUT)
    agree(x + 6, "Adds", x, three, two, OUT)
    agree(x * 0.5, "Muls", x, Scalar(0.5), OUT)
    agree(x.clamp(max=2), "Clamp", x, None, two, OUT)
    agree(x.clamp(-0.5, 3), "Clamp", x, Scalar(-0.5), three, OUT)
    agree(torch.where(x > 0, x, y), "SWhere", x > 0, x, y, OUT)
    agree(torch.full_like(x, 3), "InplaceFillScalar", OUT, three)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast(source):
    x = torch.tensor([0, 1, 2.75, 100.5]).to(source)
    for target in DTYPES:
        agree(x.to(target), "Cast", x, target, OUT, tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_short_floats_are_exact_and_round_to_even(dtype):
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    agree(every.float(), "Cast", every, torch.float32, OUT, tolerance=0)
    ties = ((every[1:].double() + every[:-1].double()) / 2).float()
    x = torch.cat([ties, ties.nextafter(ties * 2), torch.tensor([65519.0, 65520.0, 3.4e38])])
    agree(x.to(dtype), "Cast", x, dtype, OUT, tolerance=0)


def test_making_and_moving():
    x, wide = strided(3, 4, 5), torch.zeros(3, 8, 5)
    aclnn("InplaceCopy", wide[:, 1::2], x[0])
    assert wide[:, 1::2].equal(x[0].expand(3, 4, 5))
    assert not wide[:, ::2].any()
    agree(x.flip(0, 2), "Flip", x, [0, -1], OUT)
    agree(torch.cat([x, wide, x[:, :0]], 1), "Cat", [x, wide, x[:, :0]], -2, OUT)
    agree(torch.arange(1, 2, 0.3), "Arange", Scalar(1), Scalar(2), Scalar(0.3), OUT)
    ends = [Scalar(end, torch.int64) for end in (2**60 + 9, 2**60, -3)]
    agree(torch.tensor([9, 6, 3]) + 2**60, "Arange", *ends, OUT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_reductions_scans_and_sorting(dtype, axis):
    x = strided(3, 4, 5, dtype=dtype).round()
    if dtype.is_floating_point:
        x[1, 2, 3] = torch.nan
    agree(x.sum((0, 2), dtype=dtype), "ReduceSum", x, [2, 0], False, dtype, OUT)
    agree(x.sum(dtype=dtype), "ReduceSum", x, [], False, dtype, OUT)
    agree(x.prod(axis, True, dtype=dtype), "ProdDim", x, axis, True, dtype, OUT)
    agree(x.amax(axis), "Amax", x, [axis], False, OUT)
    agree(x.amin(axis, True), "Amin", x, [axis], True, OUT)
    agree(x.argmax(axis), "ArgMax", x, axis, False, OUT)
    agree(x.argmin(axis, True).int(), "ArgMin", x, axis, True, OUT)
    agree(x.cumsum(axis, dtype=dtype), "Cumsum", x, axis, dtype, OUT)
    agree(x.cumprod(axis, dtype=dtype), "Cumprod", x, Scalar(axis, torch.int32), dtype, OUT)
    for descending in (False, True):
        expected = x.sort(dim=axis, descending=descending, stable=True)
        agree(expected, "Sort", x, True, axis, descending, OUT, OUT)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_indexing(axis):
    x, source, index = strided(3, 4, 5), torch.randn(3, 4, 4), torch.randint(3, (2, 3, 4))
    agree(x.gather(axis, index), "Gather", x, axis, index - x.shape[axis], OUT)
    agree(x.scatter_add(axis, index, source), "ScatterAdd", x, axis, index, source, OUT)
    unique = index.narrow(axis, 0, 1)
    agree(x.scatter(axis, unique, source), "Scatter", x, axis, unique, source, 0, OUT)
    agree(x.scatter_reduce(axis, index, source, "prod"), "Scatter", x, axis, index, source, 2, OUT)


@pytest.mark.parametrize(("padding", "by_use"), [(None, False), (1, True)])
def test_embedding(padding, by_use):
    table, rows = strided(6, 3), torch.tensor([[0, 1, 5], [5, 5, 2]])
    y, dy, grads = derive(lambda w: F.embedding(rows, w, padding, scale_grad_by_freq=by_use), table)
    agree(y, "Embedding", table, rows, OUT)
    agree(grads, "EmbeddingDenseBackward", dy, rows, 6, padding or -1, by_use, OUT)


def test_activations_and_their_gradients():
    x = strided(4, 6)
    _, dy, dx = derive(F.relu, x)
    agree(dx, "ThresholdBackward", dy, x, Scalar(0), OUT)
    _, dy, dx = derive(F.silu, x)
    agree(dx, "SiluBackward", dy, x, OUT)
    for number, name in enumerate(["none", "tanh"]):
        y, dy, dx = derive(torch.nn.GELU(name), x)
        agree(y, "GeluV2", x, number, OUT)
        agree(dx, "GeluBackwardV2", dy, x, name, OUT)
    for op in ("Softmax", "LogSoftmax"):
        y, dy, dx = derive(getattr(torch.nn, op)(0), x)
        agree(y, op, x, 0, OUT)
        agree(dx, f"{op}Backward", dy, y, 0, OUT)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7, 300), (300, 37)),
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 3, 5), (4, 5, 2)),
        ((3, 0), (0, 2)),
    ],
)
def test_matmul(left, right):
    a, b = strided(*left), strided(*right)
    agree(a @ b, "Matmul", a, b, OUT, 0, tolerance=1e-4)


def test_other_products():
    a, b, c = strided(2, 3, 5), strided(2, 5, 4), strided(4)
    agree(a @ b, "BatchMatMul", a, b, OUT, 0)
    agree(2 * c + 3 * a[0] @ b[0], "Addmm", c, a[0], b[0], Scalar(2), Scalar(3), OUT, 0)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_convolution(axes, transposed):
    x, bias = strided(2, 4, *[7, 6, 5][:axes]), strided(6)
    weight = strided(*((4, 3) if transposed else (6, 2)), *[3, 2, 2][:axes])
    stride, padding, dilation, extra = [2, 1, 3], [1, 0, 2], [1, 2, 1], [int(transposed), 0, 0]
    settings = stride[:axes], padding[:axes], dilation[:axes], transposed, extra[:axes], 2
    y, dy, grads = derive(lambda *inputs: torch.convolution(*inputs, *settings), x, weight, bias)
    x, weight, out = Image(x), Image(weight), Image(OUT)
    agree(y, "Convolution", x, weight, bias, *settings, out, 0)
    backward = Image(dy), x, weight, [6], *settings, ALL, 0, out, out, OUT
    agree(grads, "ConvolutionBackward", *backward, tolerance=1e-4)


def test_convolution_pads_each_side_by_itself():
    x, weight = strided(1, 2, 4, 4), strided(3, 2, 2, 2)
    settings = [1, 1], [0, 1, 2, 3], [1, 1], False, [0, 0], 1
    expected = F.conv2d(F.pad(x, (2, 3, 0, 1)), weight)
    agree(expected, "Convolution", Image(x), Image(weight), None, *settings, Image(OUT), 0)


@pytest.mark.parametrize("ceiling", [False, True])
def test_pooling(ceiling):
    x, window = strided(2, 3, 8, 5), ([3, 2], [2], [1, 1])
    y, where = F.max_pool2d_with_indices(x, *window, 1, ceiling)
    agree([y, where], "MaxPool2dWithIndices", x, *window, [1], ceiling, OUT, OUT)
    _, dy, dx = derive(lambda x: F.max_pool2d(x, *window, 1, ceiling), x)
    agree(dx, "MaxPool2dWithIndicesBackward", dy, x, where.int(), *window, [1], ceiling, OUT)
    for padding_counts, divisor in [(True, 0), (False, 0), (False, 5)]:
        settings = *window, ceiling, padding_counts
        y, dy, dx = derive(torch.nn.AvgPool2d(*settings, divisor or None), x)
        agree(y, "AvgPool2d", Image(x), *settings, divisor, 0, Image(OUT))
        agree(dx, "AvgPool2dBackward", Image(dy), Image(x), *settings, divisor, 0, Image(OUT))


def test_norms_over_trailing_axes():
    x, weight, bias, shape = strided(3, 4, 5), strided(4, 5), strided(4, 5), [4, 5]
    y, mean, rstd = torch.native_layer_norm(x, shape, weight, bias, 0.1)
    agree([y, mean, rstd], "LayerNorm", x, shape, weight, bias, 0.1, OUT, OUT, OUT)
    agree(F.layer_norm(x, shape, eps=0.1), "LayerNorm", x, shape, None, None, 0.1, OUT, None, None)
    _, dy, grads = derive(lambda x, w, b: F.layer_norm(x, shape, w, b, 0.1), x, weight, bias)
    agree(grads, "LayerNormBackward", dy, x, shape, mean, rstd, weight, bias, ALL, OUT, OUT, OUT)
    y, dy, grads = derive(lambda x, w: F.rms_norm(x, shape, w, 0.1), x, weight)
    rstd = (x.square().mean((1, 2), True) + 0.1).rsqrt()
    agree([y, rstd], "RmsNorm", x, weight, 0.1, OUT, OUT)
    agree(grads, "RmsNormGrad", dy, x, rstd, weight, OUT, OUT)


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_saves_the_variance(training):
    x, weight, bias = strided(4, 3, 5), strided(3), strided(3)
    running = [torch.randn(3), torch.rand(3)]
    updated = [each.clone() for each in running]
    settings = training, 0.25, 0.1
    y, dy, grads = derive(
        lambda x, w, b: F.batch_norm(x, *updated, w, b, *settings), x, weight, bias
    )
    saved = [x.mean((0, 2)), x.var((0, 2), correction=0)]
    outputs = Image(OUT), *[OUT if training else None] * 2
    expected = [y, *saved] if training else y
    agree(expected, "BatchNorm", Image(x), weight, bias, *running, *settings, *outputs)
    torch.testing.assert_close(running, updated)
    inputs = Image(dy), Image(x), weight, *running, *saved
    agree(grads, "BatchNormBackward", *inputs, training, 0.1, ALL, Image(OUT), OUT, OUT)


LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
}


@pytest.mark.parametrize(("layout", "mode"), list(zip(LAYOUTS, range(4), strict=True)))
def test_attention(layout, mode):
    q, k, v, shift = (
        strided(2, 4, 3, 8),
        strided(2, 2, 5, 8),
        strided(2, 2, 5, 6),
        strided(1, 4, 3, 5),
    )
    hidden = torch.ones(3, 5, dtype=torch.bool).triu(3 if mode == 3 else 1)
    mask = hidden if mode < 2 else torch.ones(2048, 2048, dtype=torch.bool).triu(1)
    bias = (shift * 0.5).masked_fill(hidden, -torch.inf)

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, bias, scale=0.5, enable_gqa=True)

    y, dy, grads = derive(attend, q, k, v)
    q, k, v, y, dy, *grads = map(LAYOUTS[layout], (q, k, v, y, dy, *grads))
    optional, saved = (shift, None, None, mask), (torch.empty(2, 4, 3, 8), torch.empty(2, 4, 3, 8))
    settings = None, 0.5, 1.0, 3, 0, 4, layout, 0, mode
    agree(y, "FlashAttentionScore", q, k, v, *optional, *settings, *saved, None, OUT)
    inputs = q, k, v, dy, *optional, *saved, None, y
    agree(grads, "FlashAttentionScoreGrad", *inputs, *settings, OUT, OUT, OUT, None)
