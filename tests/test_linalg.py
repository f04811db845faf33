import gc

import numpy as np
import pytest
import torch

import tenplug as tp
from tenplug import linalg

SQUARE = [(3, 3), (2, 4, 4)]
ANY = [(3, 3), (2, 5, 3), (2, 4)]
INF = float("inf")


def random(shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return np.asarray(values if "complex" in dtype else values.real).astype(dtype)


def positive(x):
    return x @ x.mT


def projector(columns):
    return columns @ columns.mT


def leaf(values):
    return tp.asarray(values, requires_grad=True)


# Each takes a `linalg` namespace and a tensor, and returns results that no choice of signs changes.
DIFFERENTIABLE = {
    "inv": (lambda la, x: [la.inv(x)], SQUARE),
    "det": (lambda la, x: [la.det(x)], SQUARE),
    "slogdet": (lambda la, x: [la.slogdet(x).logabsdet * la.slogdet(x).sign], SQUARE),
    "solve": (
        lambda la, x: [la.solve(x, x.mT[..., :2]), la.solve(x, x.flatten()[: x.shape[-1]] ** 2)],
        SQUARE,
    ),
    "cholesky": (lambda la, x: [la.cholesky(positive(x), upper=u) for u in (False, True)], SQUARE),
    "eigh": (lambda la, x: [each**2 for each in la.eigh(x + x.mT)], SQUARE),
    "eigvalsh": (lambda la, x: [la.eigvalsh(x + x.mT)], SQUARE),
    "matrix_power": (lambda la, x: [la.matrix_power(x, n) for n in (-2, 1, 5)], SQUARE),
    "qr": (lambda la, x: [each**2 for each in la.qr(x)], ANY),
    "svd": (lambda la, x: [each**2 for each in la.svd(x, full_matrices=False)], ANY),
    "svdvals": (lambda la, x: [la.svdvals(x)], ANY),
    "pinv": (lambda la, x: [la.pinv(x)], ANY),
    "pinv of low rank": (lambda la, x: [la.pinv(x[..., :2] @ x[..., :2, :], rtol=1e-9)], ANY[:2]),
    "matrix_norm": (
        lambda la, x: [la.matrix_norm(x, o) for o in ("fro", "nuc", 1, -1, 2, -2, INF, -INF)],
        ANY[1:],
    ),
    "vector_norm": (
        lambda la, x: [la.vector_norm(x, o, dim=-1) for o in (2, 1, 3, 0.5, -1.5, INF, -INF)],
        ANY[1:2],
    ),
    "cross": (lambda la, x: [la.cross(x, x[:1, :1] ** 2)], ANY[1:2]),
    "vecdot": (lambda la, x: [la.vecdot(x, x[:1] ** 2, dim=-2)], ANY[1:2]),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_values_and_two_derivatives_match_pytorch(name):
    function, shapes = DIFFERENTIABLE[name]

    def loss(la, convert, x):
        parts = function(la, x)
        return sum((p * convert(random(tuple(p.shape), seed=i))).sum() for i, p in enumerate(parts))

    for shape in shapes:
        values, direction = random(shape, seed=20), random(shape, seed=21)
        theirs = torch.tensor(values, requires_grad=True)
        value = loss(torch.linalg, torch.tensor, theirs)
        (first,) = torch.autograd.grad(value, theirs, create_graph=True)
        (second,) = torch.autograd.grad(first, theirs, torch.tensor(direction))

        x = leaf(values)
        ours = tp.value_and_grad(lambda x: loss(linalg, tp.asarray, x))(x)
        ours[1].backward(tp.asarray(direction))
        for got, expected in zip((*ours, x.grad), (value, first, second), strict=True):
            np.testing.assert_allclose(got.numpy(), expected.detach(), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", ["cholesky", "eigh"])
def test_the_gradient_by_a_symmetric_matrix_is_that_of_pytorch(name):
    values, weights = positive(random((4, 4))), random((4, 4), seed=1)
    x, theirs = leaf(values), torch.tensor(values, requires_grad=True)
    (getattr(linalg, name)(x)[1] ** 2 * tp.asarray(weights)).sum().backward()
    (getattr(torch.linalg, name)(theirs)[1] ** 2 * torch.tensor(weights)).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), theirs.grad, atol=1e-12)


def differences(function, values):
    steps = np.eye(values.size).reshape(-1, *values.shape) * 1e-6
    slopes = [(function(values + step) - function(values - step)) / 2e-6 for step in steps]
    return np.reshape(slopes, values.shape)


@pytest.mark.parametrize(
    "function",
    [
        lambda la, x: projector(la.svd(x).U[:, 2:]),
        lambda la, x: projector(la.svd(x.mT).Vh[2:].mT),
        lambda la, x: projector(la.qr(x, mode="complete").Q[:, 2:]),
        lambda la, x: projector(la.qr(x, mode="complete").R ** 2),
    ],
)
def test_the_null_space_in_a_complete_factor_has_a_gradient(function):
    values, weights = random((5, 2)), random((5, 5), seed=1)
    x = leaf(values)
    function(linalg, x).backward(tp.asarray(weights))
    expected = differences(lambda x: (function(np.linalg, x) * weights).sum(), values)
    np.testing.assert_allclose(x.grad.numpy(), expected, atol=1e-6)


def test_a_singular_matrix_has_the_gradient_of_its_determinant():
    values = np.stack(
        [np.arange(9.0).reshape(3, 3), np.diag([2.0, 0, -3]), np.ones((3, 3)), np.eye(3)]
    )
    x = leaf(values)
    linalg.det(x).sum().backward()
    expected = differences(lambda x: np.linalg.det(x).sum(), values)
    np.testing.assert_allclose(x.grad.numpy(), expected, atol=1e-6)


def test_a_singular_matrix_spoils_only_its_own_gradient_of_slogdet():
    x = leaf([[[2.0, 0], [0, 4]], [[1, 1], [1, 1]]])
    sign, logabsdet = linalg.slogdet(x)
    logabsdet.sum().backward()
    assert (sign.tolist(), logabsdet[1].item()) == ([1, 0], -INF)
    np.testing.assert_array_equal(x.grad.numpy(), [np.diag([0.5, 0.25]), np.full((2, 2), np.nan)])


@pytest.mark.parametrize(
    "top", [lambda la, x: la.eigh(x + x.mT).eigenvectors[:, -1], lambda la, x: la.svd(x).U[:, 0]]
)
def test_ties_among_unused_vectors_leave_the_gradient_finite(top):
    values, weights = np.diag([3.0, 0, 0]), random((3, 3))
    x = leaf(values)
    projector(top(linalg, x)[:, None]).backward(tp.asarray(weights))
    expected = differences(
        lambda x: (projector(top(np.linalg, x)[:, None]) * weights).sum(), values
    )
    np.testing.assert_allclose(x.grad.numpy(), expected, atol=1e-6)


@pytest.mark.parametrize("order", [2, 1, 3, 0.5, -1, INF])
def test_the_norm_of_zeros_has_a_zero_gradient(order):
    x = tp.zeros(3, requires_grad=True)
    norm = linalg.vector_norm(x, order)
    norm.backward()
    assert (norm.item(), x.grad.tolist()) == (0, [0, 0, 0])


def test_factors_that_were_changed_in_place_are_noticed():
    u, s, _ = linalg.svd(leaf(random((3, 3))))
    u.detach().zero_()
    with pytest.raises(tp.AutogradError, match="svd: its gradient needs `u`"):
        s.sum().backward()


def test_the_graph_of_a_factorization_has_no_cycle():
    def run():
        tp.grad(lambda x: linalg.svd(x).U[0, 0] ** 2)(leaf(random((3, 3))))

    run()
    gc.collect()
    run()
    assert gc.collect() == 0


@pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128"])
@pytest.mark.parametrize(
    "name",
    [
        "cholesky",
        "det",
        "diagonal",
        "eigh",
        "eigvalsh",
        "inv",
        "matrix_norm",
        "matrix_rank",
        "pinv",
        "qr",
        "slogdet",
        "svd",
        "svdvals",
        "trace",
        "vector_norm",
    ],
)
def test_dtypes_and_values_match_numpy(name, dtype):
    values = random((2, 3, 3), dtype)
    values = values @ values.conj().mT + np.eye(3, dtype=dtype)
    got, expected = getattr(linalg, name)(tp.asarray(values)), getattr(np.linalg, name)(values)
    several = isinstance(expected, tuple)
    assert not several or got._fields == expected._fields
    for ours, theirs in zip(got, expected, strict=True) if several else [(got, expected)]:
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-5, atol=1e-6, strict=True)


def test_an_upper_cholesky_factor_is_conjugated():
    values = np.array([[2, 1j], [-1j, 3]])
    got = linalg.cholesky(tp.asarray(values), upper=True)
    np.testing.assert_allclose(got.numpy(), np.linalg.cholesky(values, upper=True))


def test_eigenvalues_are_complex_whatever_the_values():
    for rows, expected in [([[0.0, -1], [1, 0]], [-1j, 1j]), ([[1.0, 5], [0, 2]], [1, 2])]:
        x = tp.asarray(rows)
        values, vectors = linalg.eig(x)
        assert values.dtype is vectors.dtype is linalg.eigvals(x).dtype is tp.complex64
        np.testing.assert_allclose(np.sort(values.numpy()), expected, atol=1e-6)
        np.testing.assert_allclose((x @ vectors).numpy(), (vectors * values).numpy(), atol=1e-6)


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16])
def test_half_precision_is_computed_in_more(dtype):
    big = tp.full(4, 512.0, dtype=dtype)
    assert (linalg.vector_norm(big).item(), linalg.vector_norm(big).dtype) == (1024, dtype)
    assert linalg.vecdot(big, big * tp.asarray([1, -1, 1, -1])).item() == 0
    x = tp.eye(130, dtype=dtype) * 4
    assert linalg.matrix_rank(x).item() == 130
    for inverse in linalg.inv(x), linalg.pinv(x):
        assert (inverse.dtype, inverse[0, :2].tolist()) == (dtype, [0.25, 0])


def test_integers_become_float32_unless_the_result_is_whole():
    x = tp.asarray([[1, 1], [1, 0]])
    assert linalg.matrix_power(x, 90)[0, 1].item() == 2880067194370816120
    assert linalg.matrix_power(x, 0).tolist() == [[1, 0], [0, 1]]
    assert linalg.matrix_power(x, -1).tolist() == [[0, 1], [1, -1]]
    assert linalg.det(x).dtype is linalg.svd(x).S.dtype is linalg.vector_norm(x).dtype is tp.float32


def test_each_matrix_may_have_its_own_tolerance():
    x = tp.asarray(np.diag([1, 0.25, 0.01])).expand(3, 3, 3)
    rtol = tp.asarray([0.5, 0.1, 0])
    assert linalg.matrix_rank(x, rtol=rtol).tolist() == [1, 2, 3]
    kept = linalg.diagonal(linalg.pinv(x, rtol=rtol))
    np.testing.assert_allclose(kept.numpy(), [[1, 0, 0], [1, 4, 0], [1, 4, 100]])


def test_empty_matrices_give_what_the_definitions_do():
    none, flat = tp.zeros((2, 0, 0)), tp.zeros((2, 0))
    assert linalg.det(none).tolist() == [1, 1]
    assert [part.tolist() for part in linalg.slogdet(none)] == [[1, 1], [0, 0]]
    assert linalg.svd(flat).U.tolist() == linalg.svd(flat.T).Vh.tolist() == [[1, 0], [0, 1]]
    assert linalg.qr(flat, mode="complete").Q.tolist() == [[1, 0], [0, 1]]
    assert linalg.pinv(flat).shape == (0, 2)
    assert linalg.matrix_rank(flat).item() == linalg.matrix_norm(flat, 2).item() == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: linalg.inv(x),
            linalg.LinAlgError,
            r"inv: the matrix of shape \(2, 2\) is singular",
        ),
        (lambda x: linalg.solve(x[None], x), linalg.LinAlgError, "solve: a matrix in the stack"),
        (lambda x: linalg.cholesky(-x), linalg.LinAlgError, "cholesky: .* not positive definite"),
        (lambda x: linalg.svd(x / 0), linalg.LinAlgError, "svd: .* NaN or infinity"),
        (lambda x: linalg.eigh(x / 0), linalg.LinAlgError, "eigh: .* NaN or infinity"),
        (lambda x: linalg.det(x[:1]), tp.ShapeError, r"det: x must be square.*\(1, 2\)"),
        (lambda x: linalg.qr(x[0]), tp.ShapeError, "qr: x must have at least 2 axes"),
        (lambda x: linalg.qr(x, mode="r"), ValueError, "qr: mode"),
        (lambda x: linalg.svd(x.tolist()), tp.DTypeError, "svd: x must be a Tensor"),
        (lambda x: linalg.solve(x, x[:1]), tp.ShapeError, r"solve: .* x2 must be \(2,\)"),
        (lambda x: linalg.pinv(x, rtol=x), tp.ShapeError, "pinv: rtol of shape"),
        (lambda x: linalg.matrix_norm(x, 3), ValueError, "matrix_norm: ord"),
        (lambda x: linalg.vector_norm(x, "fro"), TypeError, "vector_norm: ord"),
        (lambda x: linalg.matrix_power(x, 0.5), TypeError, "matrix_power: n must be an integer"),
        (lambda x: linalg.cross(x, x), tp.ShapeError, "cross: .* must have size 3"),
        (lambda x: linalg.eig(x.requires_grad_()), tp.AutogradError, "eig: .* complex"),
    ],
)
def test_a_bad_call_names_its_function_and_cause(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call(tp.ones((2, 2)))
