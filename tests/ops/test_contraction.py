import numpy as np
import pytest
import torch

import tenplug as tp


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij, jk", [(2, 3), (3, 4)]),
        ("bA", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("iiij,jkk->ik", [(2, 2, 2, 3), (3, 4, 4)]),
        ("i,j->ji", [(2,), (3,)]),
        (",i->", [(), (3,)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j,j...->...i", [(2, 3, 4, 5), (5, 4)]),
        ("...i->i", [(2, 3, 4)]),
        ("ij,ij->i", [(3, 1), (1, 4)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("bn,anm,bm->ba", [(2, 5), (3, 5, 4), (2, 4)]),
        ("ia,ib,ic,z->abc", [(4, 2), (4, 3), (4, 2), (3,)]),
    ],
)
def test_einsum_and_its_gradients_match_pytorch(equation, shapes):
    ours = [tp.asarray(each, requires_grad=True) for each in arrays(*shapes)]
    theirs = [torch.tensor(each, requires_grad=True) for each in arrays(*shapes)]
    got, expected = tp.einsum(equation, *ours), torch.einsum(equation, *theirs)
    np.testing.assert_allclose(got.numpy(), expected.detach().numpy(), strict=True)
    (got * got).sum().backward()
    (expected * expected).sum().backward()
    for x, y in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(x.grad.numpy(), y.grad)


def test_random_equations_match_numpy_exactly():
    rng = np.random.default_rng(0)
    for _ in range(100):
        sizes = dict(zip("abcde", rng.integers(1, 4, 5), strict=True))
        inputs = [
            "".join(rng.choice(list(sizes), n)) for n in rng.integers(0, 4, rng.integers(1, 5))
        ]
        output = [c for c in rng.permutation(list(sizes)) if c in "".join(inputs[::2])][:2]
        equation = f"{','.join(inputs)}->{''.join(output)}"
        operands = [rng.integers(-5, 5, [sizes[c] for c in each], np.int32) for each in inputs]
        got, expected = (
            tp.einsum(equation, *map(tp.asarray, operands)),
            np.einsum(equation, *operands),
        )
        np.testing.assert_array_equal(got.numpy(), expected, equation, strict=True)


def test_einsum_takes_lists_of_operands_or_of_subscripts():
    a, b = arrays((5, 2, 3), (3, 4))
    x, y = tp.asarray(a), tp.asarray(b)
    np.testing.assert_allclose(tp.einsum("bij,jk", [x, y]).numpy(), a @ b)
    np.testing.assert_allclose(tp.einsum(x, [..., 0, 1], y, [1, 2]).numpy(), a @ b)
    np.testing.assert_allclose(
        tp.einsum(x, [..., 0, 1], y, [1, 2], [..., 2, 0]).numpy(), (a @ b).mT
    )


def test_einsum_promotes_before_it_sums():
    assert tp.einsum("i,j->j", tp.full(3, 100, dtype=tp.int8), tp.ones(1)).tolist() == [300]


def test_einsum_avoids_a_product_that_no_memory_would_hold():
    v = tp.ones(300_000, dtype=tp.float64)
    assert tp.einsum("i,j,j->i", v, v, v)[0].item() == 300_000
    assert tp.einsum("ia,aj,j->i", v[:, None], v[None], v)[0].item() == 300_000


@pytest.mark.parametrize("axes", [0, 1, ((0, -1), (2, 0)), (1, 1), ((), ())])
def test_tensordot_matches_numpy(axes):
    a, b = arrays((2, 3, 4), (4, 3, 2))
    got = tp.tensordot(tp.asarray(a), tp.asarray(b), axes=axes)
    np.testing.assert_allclose(got.numpy(), np.tensordot(a, b, axes), strict=True)


def test_the_small_products_match_numpy():
    a, b = arrays((2, 3, 4), (2, 4, 3))
    x, y = tp.asarray(a), tp.asarray(b)
    np.testing.assert_allclose(tp.bmm(x, y).numpy(), a @ b)
    np.testing.assert_allclose(tp.outer(x[0, 0], y[0, 0]).numpy(), np.outer(a[0, 0], b[0, 0]))
    got = tp.vecdot(x * 1j, y[0].T, axis=-2)
    np.testing.assert_allclose(got.numpy(), np.vecdot(a * 1j, b[0].T, axis=-2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: tp.einsum("ij,jk", x, x),
            tp.ShapeError,
            "einsum: subscript 'j' has size 2 .* 3",
        ),
        (lambda x: tp.einsum("ii", x[:1]), tp.ShapeError, "einsum: subscript 'i'"),
        (lambda x: tp.einsum("...,...", x, x.T), tp.ShapeError, "einsum: axis -2 of the ellipsis"),
        (lambda x: tp.einsum("i", x), tp.ShapeError, "einsum: operand 0 has 1 subscripts"),
        (lambda x: tp.einsum("ijk...", x), tp.ShapeError, "einsum: operand 0 has 3 subscripts"),
        (lambda x: tp.einsum("ij,jk", x), ValueError, "einsum: .* is for 2 operands, not 1"),
        (lambda x: tp.einsum("ij->k", x), ValueError, "einsum: subscript 'k' .* in no operand"),
        (lambda x: tp.einsum("ij->ii", x), ValueError, "einsum: subscript 'i' .* repeated"),
        (lambda x: tp.einsum("i..j", x), ValueError, "einsum: unexpected '.'"),
        (lambda x: tp.einsum(x, x), TypeError, "einsum: expected an equation"),
        (
            lambda x: tp.einsum("ij,ij", x, 2),
            tp.DTypeError,
            "einsum: each operand must be a Tensor",
        ),
        (lambda x: tp.einsum("ij,ij", x > 0, x > 0), tp.DTypeError, "einsum: .* bool"),
        (lambda x: tp.tensordot(x, x, axes=1), tp.ShapeError, "tensordot: .* differ in size"),
        (lambda x: tp.tensordot(x, x, axes=3), tp.AxisError, "tensordot: cannot pair 3 axes"),
        (lambda x: tp.vecdot(x, x[:, :1]), tp.ShapeError, "vecdot: .* differ along axis -1"),
        (lambda x: tp.vecdot(x, x[0], axis=0), tp.AxisError, "vecdot: .* count from the end"),
        (lambda x: tp.outer(x, x), tp.ShapeError, "outer: expected two vectors"),
        (lambda x: tp.bmm(x[None], x.T), tp.ShapeError, "bmm: expected shapes"),
    ],
)
def test_a_bad_call_names_its_function_and_cause(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call(tp.ones((2, 3)))
