"""A method gives what PyTorch's gives: values, shapes, dtypes and gradients."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tenplug as tp

_rng = np.random.default_rng(0)
ARRAYS = {
    "x": _rng.normal(size=(3, 4)).astype(np.float32),
    "y": _rng.normal(size=(3, 4)).astype(np.float32),
    "p": _rng.uniform(0.1, 0.9, (3, 4)).astype(np.float32),
    "c": _rng.normal(size=(2, 3, 4, 5)).astype(np.float32),
    "s": np.array(1.5, np.float32),
    "n": np.array([[7, -7, 0, 3], [-8, 8, 1, -1], [2, 2, -3, 5]]),
    "i": np.array([2, 0]),
    "j": np.array([[2, 0, 1], [1, 2, 0]]),
    "m": _rng.random((3, 4)) < 0.5,
}


def expressions(text):
    return re.split(r"; |\n\s+", text.strip())


UNARY = """abs neg sign reciprocal square floor ceil trunc round frac sqrt rsqrt exp exp2 expm1 log
    log1p log2 log10 erf sin cos tan asin acos atan sinh cosh tanh asinh atanh relu sigmoid
    logical_not nan_to_num tril triu"""
BINARY = """add sub mul div pow remainder fmod atan2 hypot copysign eq ne lt le gt ge logical_and
    logical_or logical_xor"""
BITWISE = "and or xor left_shift right_shift"

# Each of these has an in-place form as well.
ELEMENTWISE = [
    *(f"p.{name}()" for name in UNARY.split()),
    *(f"p.{name}(y)" for name in BINARY.split()),
    *(f"n.bitwise_{name}(2)" for name in BITWISE.split()),
    *expressions("""
    x.abs(); x.frac(); x.round(decimals=2); n.bitwise_not(); n.floor_divide(-2); x.mul(x)
    x.add(y, alpha=2); x.sub(3, alpha=2); x.fmod(-0.3); n.fmod(3); n.fmod(-3); p.atan2(p)
    n.div(2, rounding_mode="trunc"); n.div(-2, rounding_mode="floor")
    x.div(p, rounding_mode="trunc"); x.addcmul(x, y, value=2); x.addcdiv(y, p, value=2)
    x.lerp(y, 0.25); x.lerp(y, 0.75); x.lerp(y, p); x.clamp(-0.5, 0.5); x.clamp(max=y)
    x.clamp_min(0); x.clamp_max(0); x.masked_fill(m, -9); x.masked_fill(m[0], s)
    x.masked_scatter(m, c); x.cumsum(1); x.cumprod(0); x.tril(-1); x.triu(2)
    x.addmm(y, c[0, 0, :, :4], beta=2, alpha=3); x.scatter(1, j, y[1:, 1:])
    x.scatter(1, j, y.detach()); x.scatter(0, j, 5)
    x.scatter(0, j, value=5); x.scatter_add(1, j // 2, y[1:, 1:])
    x.scatter(1, j[:0], y[:0, 1:])
    x.index_copy(0, i, y[:2]); x.index_copy(-1, i, y[:, 1:3]); x.index_fill(1, i - 1, 7)
    x.index_add(0, i * 0, y[:2], alpha=2); x.index_add(0, i[:0], y[:0])
    x.index_copy(0, i[0], y[:1])
    x.index_put((i, i), y[0, :2]); x.index_put((i * 0,), y[:2], accumulate=True)
    s.scatter(0, i[1], 3); s.index_fill(0, i[1], 3); s.cumsum(0); s.cumprod(-1)
    """),
]

OTHERS = """
    (p + 1).acosh(); x.maximum(y); x.minimum(y); x.logaddexp(y); x.where(m, y); x.signbit()
    x.log().isnan(); x.isinf(); x.isfinite(); x.isclose(x + 1e-9); x.conj(); x.real
    x[:0].unflatten(1, (2, -1)); p.logit(); x.logit(0.1); x.cummax(1); c.cummin(-1); n.cummax(0)
    x.masked_fill(m, nan).cummin(1); x.round().cummax(1); s.cummax(0); x[:0].cummax(0)
    xp.sigmoid(x); xp.relu(x); xp.softmax(x, 0); xp.log_softmax(x, dim=1); xp.cumsum(x, dim=1)
    xp.where(m); x.unsqueeze_(1); x[:1].squeeze_(0); n.unsqueeze_(-1); (x * 2).detach_() + y
    x.allclose(y); x.equal(x); x.equal(x[:1]); x.detach().nextafter(y.detach())

    x.sum(); n.sum(1, True); x.prod(0); x.mean((0, 1)); n.mean(1, dtype=xp.float32); m.all(1)
    m.any(0, True); x.amax(1); c.amin((0, 2), True); x.max(); x.max(y); x.max(1); x.min(0, True)
    x.argmax(); x.argmin(1, True); x.var(); x.var(False); x.var(1, False, True); x.std(0)
    x.std(dim=1, correction=2); x.logsumexp(1); (x * 1e3).logsumexp((0, 1), True); x.trace()
    x[:, :0].logsumexp(1); n.count_nonzero(); n.count_nonzero(0); x.norm(); x.norm(1, 0)
    x.norm(p=3, dim=-1, keepdim=True); c.norm("nuc", (1, 3)); x.masked_fill(m, nan).nansum(1)
    x.masked_fill(m, nan).nanmean(); x.sort(0); x.sort(descending=True); x.argsort(0, True)
    x.topk(2); x.topk(1, 0, False); x.topk(0); x.kthvalue(2); x.median(); x.median(1, True)
    x.masked_fill(m, nan).median(1).values; n.unique(); n.unique(True, True, True); x.diff()
    n.unique(return_counts=True); x.diff(2, 0, y[:1]); n.abs().flatten().bincount(minlength=11)
    i.bincount(x[0, :2].detach()); x.softmax(0); x.log_softmax(-1, xp.float64); m.cumsum(1)
    (x * m).cumprod(1); (c * (c > -1)).flatten(2).cumprod(-1); x.sum(axis=0); x.squeeze(axis=0)

    s.sum(0); s.sum((-1,)); s.mean(-1, True); s.prod(0); s.amax(0); s.max(0); s.min(-1, True)
    s.argmax(0); s.argmin(-1, True); s.var(0, False); s.logsumexp(0); s.any(0); s.sort(0)
    s.argsort(-1); s.topk(1); s.median(0); s.kthvalue(1); s.softmax(0); s.squeeze(0); s.flip(0)
    s.transpose(0, -1); s.flatten(); s.gather(0, i[1]); s.index_select(0, i[1:]); s.norm(2, 0)
    s.unfold(0, 1, 1); s.repeat_interleave(2); s.nonzero(); s.t(); s.repeat(2, 1)

    x.mm(y.T); x.mv(y[0]); x[0].dot(y[0]); c[0].bmm(c[1].mT); x[0].outer(y[1]); x.matmul(y[0])
    (s * nan).detach().baddbmm(c[0], c[1].mT, beta=0, alpha=2); x.t(); x.view(2, -1)
    x.view_as(y.T); x.reshape_as(y.T); c.ravel(); c.unflatten(2, (-1, 2)); c.flatten(1, 2)
    c.permute(3, 0, 2, 1); c.swapaxes(0, 2); c.movedim(1, -1); x[:1].expand_as(y); x.unsqueeze(-1)
    x.broadcast_to((2, 3, 4)); x[None].squeeze(); x.narrow(1, -3, 2); c.select(2, -1)
    c.diagonal(); c.diagonal(2, 3, 1); c.diagonal(-1, -2, -1); x.diagonal(9); x.diag(1)
    x[0].diag(-2); x.split(3, 1); x.split([1, 0, 2]); x.chunk(3, -1); c.tensor_split(3, -1)
    c.tensor_split([1, 4, 2], 3); x.unbind(1); c.flip(0, 2); x.flip(dims=[1]); x.roll(5)
    c.roll((1, -7), (0, 3)); x.repeat(2, 1, 3); x.repeat(0, 1); x.tile(2); x.repeat_interleave(2)
    x.repeat_interleave(j[0], 0); x.repeat_interleave(j[0], 0, output_size=3); c.unfold(2, 2, 1)
    x.repeat_interleave(i[0], dim=1); c.unfold(-1, 2, 3); x.gather(1, j); x.gather(0, j[:, :2])
    c.index_select(2, i); x.index_select(0, i[0]); x.take(j - 1); x.take_along_dim(j.T, 1)
    x.take_along_dim(j); x.masked_select(m[0]); m.nonzero(); n.nonzero(as_tuple=True)
    x.clone().fill_diagonal_(3); x.clone().diagonal().mul_(y[0, :3]); x.clone().copy_(y[0])

    x.new_zeros(2, 3); n.new_ones((2,)); x.new_full((2,), 3); n.new_tensor([1, 2]); x.type_as(n)
    x.new_empty(0, 2, dtype=xp.int32); x.type(xp.float64); x.half(); x.double(); x.to(copy=True)
    n.float(); n.int(); n.short(); n.char(); n.abs().byte(); x.long(); n.bool(); n.cfloat()
    x.reshape(shape=(2, 6)); x.permute(dims=(1, 0)); x.new_zeros(size=(2,))
    x.element_size(); x.nbytes; x.nelement(); x.T.stride(-1); x.is_complex()

    xp.cat([x, y], -1); xp.cat([x.new_zeros(0), c], dim=2); xp.split(x, 2, dim=1); xp.diag(x)
    xp.chunk(x, 2, axis=1); xp.topk(x, 2, dim=0); xp.flatten(c, 1); xp.logsumexp(x, dim=0)
    xp.scatter(x, 1, j, 2); xp.gather(x, dim=1, index=j); xp.squeeze(x[None], dim=0)
    F.one_hot(j); F.one_hot(i[0], 5); F.one_hot(i[:0], 3); F.pad(c, (1, 2, 0, 3), value=7)
    F.pad(c, (-1, 2, 1, -2, 0, 0, 1, 0)); F.pad(n, (1, 0)); F.pad(x[:0], (0, 0, 1, 1)); F.pad(x, ())
    F.pad(c, (4, 1, 0, 3), "reflect"); F.pad(c, (-2, 4, 1, -1), "reflect")
    F.pad(c, (7, 1, 2, 0), "replicate"); F.pad(c, (-2, 3, 1, -1), "replicate")
    F.pad(c, (5, 1, 2, 3), "circular"); F.pad(c, (-1, 2, 1, -1), "circular")
"""

LIBRARIES = [(tp, tp), (torch, torch.nn.functional)]


def evaluated(expression, xp, functional):
    """Return the results of an expression, and the gradients of their weighted sum."""
    leaves = {name: xp.asarray(array.copy()) for name, array in ARRAYS.items()}
    floats = [leaf.requires_grad_() for leaf in leaves.values() if leaf.is_floating_point()]
    operands = {name: leaf.clone() for name, leaf in leaves.items()}
    result = eval(expression, {"xp": xp, "F": functional, "nan": np.nan, **operands})
    results = list(result) if isinstance(result, tuple) else [result]
    first = results[0]
    if getattr(first, "requires_grad", False):
        weights = np.cos(np.arange(first.numel())).reshape(tuple(first.shape))
        first.backward(xp.asarray(weights, dtype=first.dtype))
    grads = [xp.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in floats]
    arrays = [x.detach().numpy() if hasattr(x, "numpy") else x for x in results]
    return SimpleNamespace(
        arrays=arrays + [grad.numpy() for grad in grads], first=first, operands=operands
    )


@pytest.mark.parametrize("expression", ELEMENTWISE + expressions(OTHERS))
def test_a_method_is_pytorchs(expression):
    ours, theirs = (evaluated(expression, *library) for library in LIBRARIES)
    for got, expected in zip(ours.arrays, theirs.arrays, strict=True):
        np.testing.assert_allclose(got, expected, rtol=2e-5, atol=2e-6, strict=True)


@pytest.mark.parametrize("expression", ELEMENTWISE)
def test_its_in_place_form_changes_and_returns_the_tensor(expression):
    in_place = expression.replace("(", "_(", 1)
    ours, expected = evaluated(in_place, tp, tp), evaluated(expression, *LIBRARIES[1])
    assert ours.first is ours.operands[expression[0]]
    for got, wanted in zip(ours.arrays, expected.arrays, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize(
    "copy",
    [
        lambda x: x.flip(0),
        lambda x: x.repeat(1, 1),
        lambda x: x.repeat_interleave(1, 0),
        lambda x: x.roll(0),
        lambda x: x.diag(),
        lambda x: x.to(copy=True),
        lambda x: x.new_tensor(x),
        lambda x: tp.pad(x, (0, -1), "reflect"),
        lambda x: tp.meshgrid(x[0], x[1])[0],
    ],
)
def test_what_is_a_copy_in_pytorch_shares_no_memory(copy):
    x = tp.ones((2, 2))
    copy(x).zero_()
    assert x.tolist() == [[1, 1], [1, 1]]


def test_the_second_derivative_of_cumprod_is_right_at_zeros():
    def curvature(xp, grad):
        x = xp.asarray([2.0, 0.0, 3.0, 0.0, 5.0], requires_grad=True)
        (slope,) = grad(x.cumprod(0).sum(), x, create_graph=True)
        return grad(slope.sum(), x)[0].tolist()

    assert curvature(tp, tp.autograd.grad) == curvature(torch, torch.autograd.grad)


# x is float32 (2, 3), and i is int64 [0, 1].
MISTAKES = [
    ("i.exp_()", tp.DTypeError, "exp_: a float32 result cannot be written to a int64 tensor"),
    ("x[0].lerp_(x, 0.5)", tp.ShapeError, "lerp_: a result of shape (2, 3) cannot be written"),
    ("x.__imatmul__(x.T[:, :1])", tp.ShapeError, "matmul: a result of shape (2, 1) cannot be"),
    ("x.to(tp.float16, dtype=tp.int8)", TypeError, "to: expected one device and one dtype"),
    ("x.cuda(x.device)", tp.DeviceError, "is another kind of device"),
    ("x.requires_grad_().unsqueeze_(0)", tp.AutogradError, "unsqueeze_: cannot change the shape"),
    ("x.requires_grad_()[0].detach_()", tp.AutogradError, "detach_: a view shares the history"),
    ("tp.compile(lambda x: x.squeeze_())(x)", tp.CompileError, "Write `x = x.squeeze(...)`"),
    ("tp.randn", AttributeError, "'randn'. Write tp.random.normal(shape) instead."),
    ("tp.unsqueeze", AttributeError, "'unsqueeze'. Write x.unsqueeze(...) instead."),
    ("x.view(tp.int32)", TypeError, "view: a tensor cannot be viewed as int32"),
    ("x.view_as((3, 2))", tp.DTypeError, "view_as: other must be a Tensor"),
    ("x[:0].unflatten(1, (2, -1))", tp.ShapeError, "unflatten: cannot split axis 1 of (0, 3)"),
    ("x.div(2, rounding_mode='up')", ValueError, "div: rounding_mode must be"),
    ("x.var(unbiased=True, correction=0)", TypeError, "var: give unbiased or correction"),
    ("x.squeeze(dim=0, axis=0)", TypeError, "squeeze: give dim or axis, not both"),
    ("x.repeat(2, axis=0)", TypeError, "tp.repeat(x, n, axis=...) repeats each element"),
    ("tp.repeat(x, 2, dim=0)", TypeError, "x.repeat(*sizes) repeats the whole"),
    ("x.repeat(2)", tp.ShapeError, "repeat: (2,) lacks a count for some axes of (2, 3)"),
    ("tp.repeat(x, i - 1, axis=0)", ValueError, "repeat: repeats cannot be negative"),
    ("x.repeat_interleave(i, 0, output_size=2)", IndexError, "repeats must sum to output_size"),
    ("x.gather(0, i)", tp.ShapeError, "gather: an index of shape (2,) does not fit (2, 3)"),
    ("x.gather(1, -i[None])", IndexError, "gather: index -1 is out of range"),
    ("x.scatter_(1, i[None], x[:, :1])", tp.ShapeError, "scatter_: a source of shape (2, 1)"),
    ("x.scatter_(1, i[None])", TypeError, "scatter_: give either src or value"),
    ("i.scatter_(0, i, x[0])", tp.DTypeError, "scatter_: cannot write float32 values"),
    ("x.index_copy_(1, i, x)", tp.ShapeError, "index_copy_: the source must have shape (2, 2)"),
    ("x.index_copy_(0, i + 1, x * 2)", IndexError, "index_copy_: index 2 is out of range"),
    ("x.index_select(0, i[None])", tp.ShapeError, "index_select: the index must be a vector"),
    ("x.masked_scatter(x > 0, x[0])", IndexError, "masked_scatter: the source is too short"),
    ("tp.one_hot(i, 1)", IndexError, "one_hot: index 1 is out of range for size 1"),
    ("x.topk(4)", tp.ShapeError, "topk: axis 1 of (2, 3) does not have 4 elements"),
    ("x.cfloat().sort()", tp.DTypeError, "sort: complex64 values have no order"),
    ("x.narrow(1, 2, 2)", IndexError, "narrow: axis 1 of (2, 3) has no 2 elements from 2"),
    ("x.unfold(1, 4, 1)", tp.ShapeError, "unfold: a window of 4 does not fit"),
    ("x.mm(x[0])", tp.ShapeError, "mm: expected 2 and 2 axes"),
    ("x[0, 0].sum(1)", tp.AxisError, "sum: axis 1 is out of range"),
    ("tp.cat([x, x.T])", tp.ShapeError, "cat: cannot join (2, 3) and (3, 2)"),
    ("tp.pad(x, ((1, 1), (1, 1)))", TypeError, "pad: expected a flat"),
    ("tp.pad(x, (1,))", tp.ShapeError, "pad: (1,) is not a pair"),
    ("tp.pad(x, (3, 0), 'reflect')", tp.ShapeError, "pad: axis 1 of (2, 3) is too short"),
    ("tp.pad(x, (-2, -2))", tp.ShapeError, "pad: (-2, -2) cuts more than"),
    ("tp.pad(x, (1, 1), 'reflect', 5)", ValueError, "pad: mode 'reflect' takes no value"),
    ("tp.pad(x, (1, 1), 'edge')", ValueError, "pad: mode must be one of"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_a_mistake_is_explained_and_changes_nothing(mistake, error, message):
    x, i = tp.ones((2, 3)), tp.asarray([0, 1])
    with pytest.raises(error, match=re.escape(message)):
        eval(mistake, {"tp": tp, "x": x, "i": i})
        tp.hal.synchronize()
    assert (x.sum().item(), i.tolist()) == (6, [0, 1])
