"""What a compiled function keeps alive. The collector is off, so that cycles show too."""

import types
import weakref

import pytest

import tenplug as tp
from tenplug import nn
from tenplug.plugin import Memory

pytestmark = pytest.mark.usefixtures("no_collector")


@pytest.mark.parametrize("mode", [tp.no_grad, tp.enable_grad])
def test_a_trace_keeps_no_argument_or_result(mode):
    state = types.SimpleNamespace(last=None)

    @tp.compile
    def work(x):
        state.last = x.tanh()
        return state.last * 2

    with mode():
        result = work(x := tp.ones(2, requires_grad=True))
    references = [weakref.ref(each) for each in (x, result, state.last)]
    x = result = state.last = None
    assert [each() for each in references] == [None] * 3


def test_weights_go_with_their_compiled_module():
    compiled = tp.compile(nn.Linear(2, 2))
    compiled(tp.ones(2))
    weight = weakref.ref(compiled.weight)
    del compiled
    assert weight() is None


def test_replaced_weights_are_let_go_but_two_sets_can_take_turns():
    model, x = nn.Linear(2, 2), tp.ones(2)
    compiled, references = tp.compile(model), []
    for _ in range(4):
        model.weight = nn.Parameter(tp.ones((2, 2)))
        references.append(weakref.ref(model.weight))
        compiled(x)
    assert [each() is None for each in references] == [True, True, False, False]
    for reference in references[2:] * 2:
        model.weight = reference()
        compiled(x)
    assert compiled.cache_info().traces == 4
    compiled.double()(x.double())
    assert compiled.cache_info().size == 1


def test_old_gradients_are_freed_before_a_step_allocates_the_new():
    if not isinstance(tp.device()._hal, Memory):
        pytest.skip("This backend does not count its memory.")
    weight = nn.Parameter(tp.ones(2**16))
    optimizer = tp.optim.SGD([weight], lr=0.5)

    @tp.compile
    def step(x):
        optimizer.zero_grad()
        (weight * x).sum().backward()
        optimizer.step()

    def peak_of_a_step():
        tp.hal.synchronize()
        tp.hal.reset_peak_memory_stats()
        step(tp.ones(()))
        return tp.hal.max_memory_allocated()

    peak_of_a_step()
    beside_old_gradients = peak_of_a_step()
    weight.grad = None
    assert beside_old_gradients - peak_of_a_step() < weight.nbytes / 2
