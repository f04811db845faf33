"""What makes a compiled function trace again, and what does not."""

import sys
import types

import numpy as np
import pytest

import tenplug as tp
from tenplug import nn

SCALE = 2.0
CALLS = 0


class Scaled(nn.Module):
    shift = 0

    def __init__(self):
        self.k, self.unused = 2, 0
        self.weight = nn.Parameter(tp.ones(()))

    def forward(self, x):
        return x * self.k * self.weight + self.shift + (10 if self.training else 0)


def traces(compiled):
    return compiled.cache_info().traces


@pytest.fixture
def one():
    return tp.ones(())


def test_a_module_is_followed_through_each_kind_of_change(one, monkeypatch):
    model = Scaled()
    compiled = tp.compile(model)
    changes = [
        lambda: setattr(model, "k", 3),
        lambda: setattr(model, "weight", nn.Parameter(tp.full((), 2.0))),
        lambda: model.load_state_dict({"weight": tp.full((), 4.0)}),
        lambda: model.load_state_dict({"weight": tp.full((), 5.0)}, assign=True),
        lambda: setattr(model.weight, "data", tp.full((), 6.0)),
        model.eval,
        lambda: monkeypatch.setattr(Scaled, "shift", 1),
        lambda: setattr(model, "shift", 2),
        lambda: model.register_forward_hook(lambda module, args, out: -out),
        lambda: setattr(model, "forward", lambda x: x + 0.5),
    ]
    seen = {compiled(one).item()}
    for change in changes:
        change()
        compiled._compiled._misses.clear()
        assert compiled(one).item() == model(one).item()
        seen.add(model(one).item())
    assert len(seen) == len(changes) + 1


def test_what_is_live_or_unread_or_equal_does_not_retrace(one):
    model = Scaled()
    compiled = tp.compile(model)
    compiled(one)
    model.unused, model.epoch, model.k = 1, 5, int("2")
    model.load_state_dict({"weight": tp.full((), 4.0)})
    assert (compiled(one).item(), traces(compiled)) == (18, 1)
    for _ in range(3):
        assert (compiled.eval()(one).item(), compiled.train()(one).item()) == (8, 18)
    assert traces(compiled) == 2


def test_globals_closures_containers_and_helpers_are_guarded(one, monkeypatch):
    shift, options, sizes = 1.0, {"power": 1}, [1.0]
    config, table = types.SimpleNamespace(inner=types.SimpleNamespace(gain=1.0)), np.ones(1)

    def helper(x):
        return x * SCALE * config.inner.gain

    def work(x):
        return helper(x) ** options["power"] + shift + sum(sizes) + tp.asarray(table.tolist())[0]

    compiled = tp.compile(work)
    assert compiled(one).item() == 5
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3.0)
    assert compiled(one).item() == 6
    shift = 2.0
    assert compiled(one).item() == 7
    options["power"] = 2
    assert compiled(one).item() == 13
    sizes.append(1.0)
    assert compiled(one).item() == 14
    config.inner.gain = 2.0
    assert compiled(one).item() == 41
    table[0] = 2
    assert (compiled(one).item(), compiled(one).item(), traces(compiled)) == (42, 42, 7)


def test_computed_attribute_names_slots_and_new_children_are_guarded(one):
    class Slotted:
        __slots__ = ("k",)

    holder, other, model = types.SimpleNamespace(k0=1), Slotted(), nn.Sequential(nn.Identity())
    other.k = 1

    @tp.compile
    def work(x):
        return model(x * getattr(holder, f"k{x.ndim}") * getattr(holder, "late", 1) * other.k)

    results = [work(one).item()]
    for owner, name in ((holder, "k0"), (holder, "late"), (other, "k")):
        setattr(owner, name, -2)
        results.append(work(one).item())
    model.append(nn.ReLU())
    assert [*results, work(one).item()] == [1, -2, 4, -8, 0]


def test_tallies_count_traces(one):
    count, log, counts, model = 0, [], {"n": 0}, Scaled()

    @tp.compile
    def work(x):
        global CALLS
        nonlocal count
        CALLS += 1
        count += 1
        counts["n"] += 1
        model.unused += 1
        log.append(x.shape)
        return model(x)

    before = CALLS
    assert [work(one).item() for _ in range(3)] == [12] * 3
    assert (CALLS - before, count, counts["n"], model.unused, log) == (1, 1, 1, 1, [()])


def test_python_state_that_the_function_changes_and_reads_stays_right_and_warns(one):
    model = Scaled()

    @tp.compile
    def work(x):
        model.k += 1
        return model(x)

    with pytest.warns(tp.RetraceWarning, match=r"it changes model\.k itself"):
        assert [work(one).item() for _ in range(9)] == list(range(13, 22))


def test_a_mode_that_the_function_sets_is_set_each_time(one):
    model = Scaled()
    train, evaluate = tp.compile(lambda: model.train()(one)), tp.compile(lambda: model.eval()(one))
    for _ in range(2):
        assert (evaluate().item(), model.training) == (2, False)
        assert (train().item(), train().item(), model.training) == (12, 12, True)


def test_tensors_that_it_stores_get_their_values(one):
    state, losses = types.SimpleNamespace(h=tp.zeros(())), []

    @tp.compile
    def work(x):
        state.h = state.h * 2 + x
        state.last = [x]
        losses.append(state.h.detach())

    for _ in range(3):
        work(one)
    assert [x.item() for x in (*losses, state.h, *state.last)] == [1, 3, 7, 7, 1]


def test_a_trace_that_fails_leaves_no_traced_tensor_behind(one):
    state, log = types.SimpleNamespace(h=one), []

    @tp.compile
    def work(x):
        state.h = state.new = state.h + x
        log.append(state.h)
        return state.h.item()

    with pytest.raises(tp.CompileError):
        work(one)
    assert (vars(state).keys(), state.h is one, log) == ({"h"}, True, [])


def test_folded_and_packed_weights_follow_every_kind_of_write(agree):
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.ReLU()).eval()
    compiled, x = tp.compile(model), tp.random.normal((2, 2, 3, 3))
    with tp.no_grad():
        agree(compiled(x), model(x))
        model[1].running_mean.sub_(1)
        agree(compiled(x), model(x))
        model[0].weight.data[0] *= 2
        agree(compiled(x), model(x))
        array = model[0].weight.numpy()  # On the host, this is the very memory.
        for _ in range(2):
            array += 1
            agree(compiled(x), model(x))
    assert traces(compiled) == 1


def test_a_debugger_keeps_its_trace_function(one):
    entered = []

    def debugger(frame, event, argument):
        entered.append(frame.f_code.co_name)

    def work(x):
        return x + 1

    previous = sys.gettrace()
    sys.settrace(debugger)
    try:
        tp.compile(work)(one)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(previous)
    assert "work" in entered
