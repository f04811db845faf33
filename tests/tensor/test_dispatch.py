import gc
import math
import warnings

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug.tensor.op import PLANS_PER_OP, forget_plans


def routes(function):
    with tp.profile() as profile:
        function()
    return [(event.name, event.route) for event in profile.events], dict(profile.fallbacks)


def test_the_ladder_goes_from_kernel_to_copies_to_decomposition_to_host():
    x = tp.ones((3, 4), device="frozen")
    half, double, integers = x.half(), x.double(), x.long()
    assert routes(lambda: x + x) == ([("add", "native")], {})
    assert routes(lambda: x + 1) == ([("add", "copied")], {})
    assert routes(lambda: x + integers) == ([("add", "cast")], {})
    assert routes(lambda: F.sigmoid(x)) == ([("sigmoid", "decomposed")], {})
    assert routes(lambda: F.sigmoid(half)) == ([("sigmoid", "widened")], {})
    assert routes(lambda: double + double) == ([("add", "host")], {"add": 1})
    # Its copy is contiguous-only too, so the host does the strided work.
    assert routes(lambda: x.T.exp()) == ([("exp", "copied")], {"copy": 1})


def test_float64_on_a_device_without_it_is_exact_and_counted():
    x = tp.asarray([1.0 + 2**-40], dtype=tp.float64, device="frozen")
    tp.fallbacks(reset=True)
    assert (x * 2).item() == 2.0 + 2**-39
    assert tp.fallbacks() == {"multiply": 1}


def test_a_fallback_warns_once_at_the_users_line(program):
    output = program(
        """
        import warnings
        x = tp.asarray([1.0], device="bare")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            x.exp(), x.exp(), x[0].exp()
        print([(w.category.__name__, w.filename, str(w.message)[:23]) for w in caught])
        print(tp.fallbacks())
        """,
        TENPLUG_FALLBACK="",
    )
    assert output == "[('FallbackWarning', '<string>', 'exp: bare:0 has no kern')]\n{'exp': 3}"


def test_fallbacks_can_be_forbidden_after_they_were_planned(monkeypatch):
    x = tp.asarray([1.0], device="bare")
    x.exp()
    monkeypatch.setenv("TENPLUG_FALLBACK", "error")
    with pytest.raises(tp.FallbackError, match=r"exp: bare:0 has no kernel for float32 \(1,\)"):
        x.exp()


def test_offsets_and_the_values_of_numbers_are_not_in_the_key():
    x = tp.arange(3000.0).reshape(1000, 3)
    before = tp.dispatch_cache_info()
    total = sum((x[i] * float(i)).sum().item() for i in range(1000))
    after = tp.dispatch_cache_info()
    assert total == pytest.approx(sum((9 * i + 3) * i for i in range(1000)))
    assert after.misses - before.misses < 10
    assert after.hits - before.hits >= 1990


def test_the_kinds_of_numbers_are_in_the_key():
    x = tp.asarray([True, False])
    for _ in range(2):
        assert [(x + n).dtype for n in (True, 1, 1.0)] == [tp.bool, tp.int64, tp.float32]
        assert [(x + n).tolist() for n in (True, 1, np.float32(1))] == [[1, 1], [2, 1], [2, 1]]


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5,), (5,)),
        ((3, 1), (4,)),
        ((), (2, 3)),
        ((1, 4), (1, 4)),
        ((0, 3), (3,)),
        ((2, 3, 4), (2, 3, 4)),
    ],
)
@pytest.mark.parametrize("flipped", [False, True])
def test_a_plan_for_a_new_shape_does_not_depend_on_earlier_ones(left, right, flipped):
    def calls(a, b):
        return [a * b, 2 - a, a < b, tp.where(a > 3, a, 0.5), b.exp(), a * b.to(tp.float64)]

    def described(results):
        return [(x.dtype, x.shape, x.stride(), x.tolist()) for x in results]

    def operand(shape):
        values = tp.arange(math.prod(shape) + 1, dtype=tp.float32)[1:]  # Not aligned.
        return values.reshape(shape[::-1]).permute(*range(len(shape))[::-1])

    a, b = (
        operand(shape) if flipped else operand(shape).contiguous().clone()
        for shape in (left, right)
    )
    forget_plans()
    from_nothing = described(calls(a, b))
    forget_plans()
    calls(tp.ones(7), tp.ones(7))
    assert described(calls(a, b)) == from_nothing
    with pytest.raises(tp.ShapeError, match="multiply: cannot broadcast"):
        tp.ones(2) * tp.ones(3)


def test_a_remembered_view_still_refuses_what_only_equals_an_integer():
    x = tp.ones((2, 3))
    for view in (x.transpose, x.permute, lambda a, _: x.unsqueeze(a), lambda a, _: x.reshape(a, 6)):
        view(1, 0)
        for one in (1.0, True):
            with pytest.raises(TypeError, match="must be an integer"):
                view(one, 0)


def test_ever_new_shapes_leave_memory_bounded():
    x = tp.ones(1, device="reference")

    def objects_after(shapes):
        for size in shapes:
            view = x.expand(size, 0)
            assert (view + view).shape == (size, 0)
        return len(gc.get_objects())

    early = objects_after(range(PLANS_PER_OP * 4))
    late = objects_after(range(PLANS_PER_OP * 4, 100_000))
    assert late - early < 5000
    info = tp.dispatch_cache_info()
    assert info.size <= info.max_size


def test_elementwise_ops_keep_the_order_of_their_input():
    x = tp.ones((2, 3, 4, 5), device="reference").permute(0, 3, 1, 2)
    assert (x * 2).stride() == (tp.ones(3, device="reference")[:, None] + x).stride() == x.stride()
    assert x.contiguous().stride() == (60, 12, 4, 1)


def test_a_backend_may_choose_the_layout_of_its_output():
    a = tp.asarray([[1.0, 2, 3], [4, 5, 6]], device="deferred")
    product = a @ a.T
    assert product.stride() == (1, 2)
    assert product.tolist() == [[14, 32], [32, 77]]


def test_an_allocation_collects_garbage_before_it_fails(monkeypatch):
    hal, attempts = tp.device("bare")._hal, []

    def allocate(stream, nbytes):
        attempts.append(len(collected))
        raise MemoryError

    collected = []
    monkeypatch.setattr(gc, "collect", lambda: collected.append(True))
    monkeypatch.setattr(hal, "allocate", allocate)
    with pytest.raises(MemoryError, match=r"bare:0 is out of memory: .* 4.0 KiB \(4096 bytes\)"):
        tp.empty(1024, device="bare")
    assert attempts == [0, 1]


def test_a_backend_with_no_kernels_runs_a_model():
    def loss_and_gradient():
        tp.random.seed(1)
        model = tp.nn.Sequential(
            tp.nn.Conv2d(1, 2, 3),
            tp.nn.GELU(),
            tp.nn.MaxPool2d(2),
            tp.nn.Flatten(),
            tp.nn.Linear(8, 3),
        )
        loss = F.cross_entropy(model(tp.random.normal((2, 1, 6, 6))), tp.asarray([0, 2]))
        loss.backward()
        return [loss.item(), *model[0].weight.grad.flatten().tolist()]

    with tp.device("bare"), warnings.catch_warnings(action="ignore"):
        got = loss_and_gradient()
    np.testing.assert_allclose(got, loss_and_gradient(), atol=1e-5)


def test_half_precision_that_is_only_moved_is_not_widened():
    table, index = tp.ones((5, 1), device="frozen").half(), tp.asarray([3], device="frozen")
    assert routes(lambda: F.embedding(index, table)) == ([("embedding", "decomposed")], {})
    assert routes(lambda: tp.cat([table, table])) == ([("concat", "decomposed")], {})
