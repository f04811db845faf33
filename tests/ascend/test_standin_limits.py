"""The stand-in's ops refuse what CANN's do, and differ from PyTorch's where the documents say."""

import re
from math import inf, nan, sin

import pytest
import torch
from tests.ascend.standin.remote import Image, RefusedError, Scalar, aclnn

f16, bf16, f64 = torch.float16, torch.bfloat16, torch.float64
i8, i16, i32, i64 = torch.int8, torch.int16, torch.int32, torch.int64
OUT = object()
WINDOW = [2], [2], [0]


def z(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype)


def t(values, dtype=None):
    return torch.tensor(values, dtype=dtype)


def convolution(x, weight, out, padding=0, mode=0):
    return "Convolution", x, weight, None, [1], [padding], [1], False, [0], 1, out, mode


def attention(x, mask, out, *, precision=0, after=9):
    saved = z(*x.shape[:3], 8), z(*x.shape[:3], 8)
    settings = None, 1.0, 1.0, 9, after, 1, "BNSD", precision, 0
    return "FlashAttentionScore", x, x, x, None, None, None, mask, *settings, *saved, None, out


ROW, SQUARE, PLANE = z(4), z(2, 2), z(1, 1, 2, 2)
REFUSED = {
    "self is DT_INT16, but must be one of": ("Neg", z(2, dtype=i16), z(2, dtype=i16)),
    "self is DT_DOUBLE": ("Matmul", z(2, 2, dtype=f64), z(2, 2), z(2, 2), 0),
    "cannot hold a result of DT_FLOAT": ("Mul", z(2), z(2), z(2, dtype=i32)),
    "have no common type": ("LtTensor", z(2), z(2, dtype=torch.uint32), z(2)),
    "mixes with no other type": ("Matmul", z(2, 2, dtype=bf16), z(2, 2), z(2, 2), 0),
    "alpha is DT_FLOAT": ("Add", z(2, dtype=i32), z(2, dtype=i32), Scalar(1), z(2, dtype=i32)),
    "has 9 axes": ("Exp", z(*[1] * 9), z(*[1] * 9)),
    "has 7 axes, but must have 1 to 6": ("Matmul", z(*[1] * 7), z(1, 1), z(*[1] * 7), 0),
    "has 0 axes": ("InplaceCopy", z(), z()),
    "do not broadcast": ("Mul", z(2), z(3), z(3)),
    "out has the shape [2, 2], but must have [2]": ("Mul", z(2), z(2), z(2, 2)),
    "fewer than 6 axes": ("Mul", z(2, 1, 2, 1, 2, 1, dtype=f64), z(*[2] * 6), z(*[2] * 6)),
    "out must be contiguous": ("Matmul", z(2, 2), z(2, 2), z(2, 2).T, 0),
    "self must be contiguous": ("Cast", z(2, 2, dtype=torch.bool).T, i8, z(2, 2, dtype=i8)),
    "out is a broadcast view": ("Neg", z(2), z(1).expand(2)),
    "selfRef overlaps src": ("InplaceCopy", ROW[1:], ROW[:3]),
    "out overlaps self": ("Matmul", SQUARE, z(2, 2), SQUARE, 0),
    "the axis -1 is repeated": ("ReduceSum", z(2), [0, -1], False, torch.float32, z()),
    "no axis 1": ("Softmax", z(2), 1, z(2)),
    "reduced is empty": ("Amax", z(0), [0], False, z()),
    "axis of 1": ("Sort", z(1, dtype=bf16), True, 0, False, z(1, dtype=bf16), z(1, dtype=i64)),
    "step does not lead": ("Arange", Scalar(0), Scalar(2), Scalar(-1), z(2)),
    "cubeMathType 3 takes only": ("Matmul", z(2, 2, dtype=f16), z(2, 2, dtype=f16), z(2, 2), 3),
    "input has the format 2, but must have 47": convolution(z(1, 1, 2), z(1, 1, 1), z(1, 1, 2)),
    "padding is [256, 256]": convolution(*map(Image, [z(1, 1, 1), z(1, 1, 1), z(1, 1, 513)]), 256),
    "self has the format 2": ("AvgPool2d", PLANE, *WINDOW, False, True, 0, 0, z(1, 1, 1, 1)),
    "dilation must be 1": ("MaxPool2dWithIndices", PLANE, *WINDOW, [2], False, None, None),
    "the head size is 769": attention(z(1, 1, 1, 769), None, z(1, 1, 1, 769)),
}
FAULTS = {
    "507035 .* index 2 is outside": ("Gather", z(2), 0, t([2]), z(1)),
    "507035 .* index -1 is outside .0, 2": ("ScatterAdd", z(2), 0, t([-1]), z(1), z(2)),
    "507035 .* index -1 is outside .0, 3": ("Embedding", z(3, 1), t([-1]), z(1, 1)),
    "507015 .* nextTokens": attention(PLANE, SQUARE.bool(), z(1, 1, 2, 2), after=0),
}


@pytest.mark.parametrize("words", REFUSED)
def test_the_first_phase_refuses(words):
    with pytest.raises(RefusedError, match=f"161002 EZ1001: .*WorkspaceSize.*{re.escape(words)}"):
        aclnn(*REFUSED[words])


@pytest.mark.parametrize("pattern", FAULTS)
def test_bad_values_are_a_fault(pattern):
    with pytest.raises(RefusedError, match=pattern):
        aclnn(*FAULTS[pattern])


def test_an_output_may_be_its_input_or_lie_between_its_elements():
    x = t([1.0, 2, 3, 4])
    aclnn("Neg", x, x)
    aclnn("Abs", x[::2], x[1::2])
    assert x.tolist() == [-1, 1, -3, 3]


def test_float32_convolution_can_be_refused_as_its_page_says():
    call = convolution(*map(Image, [z(1, 1, 1), z(1, 1, 1), z(1, 1, 1)]))
    aclnn(*call)
    with pytest.raises(RefusedError, match=r"161002 .*cubeMathType 0"):
        aclnn(*call, float32_convolution=False)


@pytest.mark.parametrize(
    ("mode", "kept"),
    [(0, [1 + 2**-20, 2**20]), (1, [1, 2**20]), (2, [1, inf]), (3, [1, 2**20])],
)
def test_cube_math_type_lowers_precision(mode, kept):
    x, product, convolved = t([[1 + 2**-20], [2**20]]), z(2, 1), z(2, 1, 1)
    aclnn("Matmul", x, t([[1.0]]), product, mode)
    aclnn(*convolution(*map(Image, [x[..., None], t([[[1.0]]]), convolved]), mode=mode))
    assert product.flatten().tolist() == convolved.flatten().tolist() == kept


def computed(like, call, **options):
    out = torch.zeros_like(like)
    aclnn(*(out if argument is OUT else argument for argument in call), **options)
    return out


@pytest.mark.parametrize(
    ("expected", "call"),
    [
        (t([0.0]), ("Round", t([-0.25]), OUT)),
        (t([0.0], bf16), ("Asin", t([1e-10], bf16), OUT)),
        (t([0], i32), ("Cast", t([nan]), i32, OUT)),
        (t([10.0]), ("FloorDivide", t([1.0]), t([0.1]), OUT)),
        (t([7]), ("RemainderTensorTensor", t([7]), t([0]), OUT)),
        (t([8]), ("RightShift", t([8]), t([-1]), OUT)),
        (t([2.0]), ("Clamp", t([0.0]), Scalar(2), Scalar(1), OUT)),
        (t([inf]), ("RmsNorm", t([inf]), t([1.0]), 0.1, OUT, z(1))),
    ],
    ids=lambda each: each[0] if isinstance(each, tuple) else "",
)
def test_documented_differences_from_pytorch(expected, call):
    out = computed(expected, call)
    assert out.equal(expected)
    assert not out.signbit().any()


def max_pool(value):
    x = torch.full((1, 2, 2), value)
    return "MaxPool2dWithIndices", x, *WINDOW, [1], False, OUT, z(1, 1, 1, dtype=i32)


ODD = 2**24 + 1
ALL_HIDDEN = torch.ones(2, 2, dtype=torch.bool)


@pytest.mark.parametrize(
    ("right", "call"),
    [
        (t([1], i8), ("Cast", t([2049], i32), i8, OUT)),
        (t([255], torch.uint8), ("Cast", t([-1], f64), torch.uint8, OUT)),
        (t([sin(2**30)]), ("Sin", t([2.0**30]), OUT)),
        (t([ODD]), ("Adds", t([0]), Scalar(ODD, i64), Scalar(1, i64), OUT)),
        (t([ODD]), ("Muls", t([ODD]), Scalar(1, i64), OUT)),
        (t([1], i32), ("RemainderTensorTensor", t([ODD], i32), t([2], i32), OUT)),
        (t([0]), ("FloorDivide", t([1]), t([0]), OUT)),
        (t([0]), ("LeftShift", t([1]), t([64]), OUT)),
        (t([0, 1]), ("Sort", z(2), False, 0, False, z(2), OUT)),
        (t([2.0]), ("Scatter", z(1), 0, t([0, 0]), t([1.0, 2]), 0, OUT)),
        (t([[[nan]]]), max_pool(nan)),
        (t([[[-inf]]]), max_pool(-inf)),
        (PLANE, attention(PLANE + 1, ALL_HIDDEN, OUT)),
    ],
    ids=lambda each: each[0] if isinstance(each, tuple) else "",
)
def test_what_is_not_promised_comes_out_wrong(right, call):
    with pytest.raises(AssertionError, match="Mismatched elements"):
        torch.testing.assert_close(computed(right, call), right, equal_nan=True)
    torch.testing.assert_close(computed(right, call, unpromised="right"), right, equal_nan=True)


def test_attention_can_be_told_of_wholly_hidden_rows():
    assert not computed(PLANE, attention(PLANE + 1, ALL_HIDDEN, OUT, precision=2)).any()


def test_a_row_beyond_the_table_is_silent_rubbish():
    assert computed(z(1, 1), ("Embedding", z(2, 1), t([2]), OUT)).item() != 0
