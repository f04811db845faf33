"""What makes a compiled function trace again, and what does not."""

import collections
import dataclasses
import functools
import operator
import sys
import types
import weakref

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


class Listing(dict):
    def values(self):
        return list(super().values())


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, Listing])
def test_the_order_of_items_and_which_container_has_them_are_guarded(kind, one):
    digits, left, right = kind(a=1.0, b=2.0), [3.0, 4.0], [5.0]

    def number(x):
        return x * float("".join(f"{each:.0f}" for each in (*digits.values(), *left, 0, *right)))

    compiled = tp.compile(number)
    assert compiled(one).item() == 123405
    right.insert(0, left.pop())
    assert compiled(one).item() == 123045
    digits["a"] = digits.pop("a")
    assert compiled(one).item() == 213045
    digits["b"] = 6.0
    assert compiled(one).item() == 613045
    digits["b"] = float("6")
    assert (compiled(one).item(), traces(compiled)) == (613045, 4)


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


SOURCES = {
    "defaults": ("def f(x, k=1): return x * k", "f.__defaults__ = (2,)"),
    "keyword defaults": ("def f(x, *, k=1): return x * k", "f.__kwdefaults__['k'] = 2"),
    "reloaded code": ("f = lambda x: x * 1", "f.__code__ = (lambda x: x * 2).__code__"),
    "function attribute": ("f = lambda x: x * f.k; f.k = 1", "f.k = 2"),
    "tensor attribute": (
        "p = nn.Parameter(tp.ones(())); p.k = 1; f = lambda x: x * p.k",
        "p.k = 2",
    ),
    "UserDict": ("d = collections.UserDict(k=1); f = lambda x: x * d['k']", "d['k'] = 2"),
    "ChainMap": ("d = collections.ChainMap({'k': 1}); f = lambda x: x * d['k']", "d['k'] = 2"),
    "proxy": ("f = lambda x, d=types.MappingProxyType(vars(c)): x * d['k']", "c.k = 2"),
    "dict view": ("f = lambda x, values=vars(c).values(): x * sum(values)", "c.k = 2"),
    "weak reference": ("f = lambda x, r=weakref.ref(c): x * r().k", "c.k = 2"),
    "bytearray": ("b = bytearray([1]); f = lambda x: x * b[0]", "b[0] = 2"),
    "attrgetter": ("f = lambda x, get=operator.attrgetter('k'): x * get(c)", "c.k = 2"),
    "match": ("def f(x):\n match c:\n  case Base(k=n): return x * n", "c.k = 2"),
    "globals": ("k = 1; f = lambda x: x * globals()['k']", "k = 2"),
    "class from exec": ("f = lambda x: x * c.one()", "Base.one = lambda self: 2"),
    "new override": ("f = lambda x: x * c.one()", "Config.one = lambda self: 2"),
    "new class": ("f = lambda x: x * c.one()", "c.__class__ = type('B', (), {'one': lambda s: 2})"),
    "local import": ("def f(x):\n import settings\n return x * settings.k", "module.k = 2"),
    "from import": ("def f(x):\n from settings import k\n return x * k", "module.k = 2"),
    "singledispatch": (
        "g = functools.singledispatch(id); g.register(int, lambda _, c=c: c.k); del c\n"
        "f = lambda x: x * g(0)",
        "g.dispatch(int).__defaults__[0].k = 2",
    ),
    "get_last_lr": (
        "o = tp.optim.SGD([nn.Parameter(tp.ones(()))], 1); s = tp.optim.lr_scheduler.StepLR(o, 1)\n"
        "f = lambda x: x * s.get_last_lr()[0]",
        "o.param_groups[0]['lr'] = 2",
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_state_is_guarded_however_it_is_reached(name, one, monkeypatch):
    module = types.ModuleType("settings")
    module.k = 1
    monkeypatch.setitem(sys.modules, "settings", module)
    space = {each.__name__: each for each in (collections, functools, operator, types, weakref)}
    space |= {"tp": tp, "nn": nn, "module": module}
    exec("class Base: one = lambda self: 1\nclass Config(Base): ...\nc = Config(); c.k = 1", space)
    source, change = SOURCES[name]
    exec(source, space)
    compiled = tp.compile(space["f"])
    assert (compiled(one).item(), compiled(one).item(), traces(compiled)) == (1, 1, 1)
    exec(change, space)
    assert compiled(one).item() == 2


def test_what_an_argument_has_besides_its_items_is_guarded(one):
    @dataclasses.dataclass
    class Config:
        field: int = 1
        shared = 1

    class Batch(collections.UserDict):
        def total(self):
            return self["x"] * self.gain

    config, batch, weight = Config(), Batch(x=one), nn.Parameter(one)
    config.derived = batch.gain = weight.decay = 1
    work = tp.compile(lambda c, b, w: Batch(y=b.total() * c.shared * c.derived * w.decay))
    results = [work(config, batch, weight)]
    for change in ((Config, "shared"), (config, "derived"), (batch, "gain"), (weight, "decay")):
        setattr(*change, 2)
        results.append(work(config, batch, weight))
    assert [(type(each), each["y"].item()) for each in results] == [(Batch, 2**n) for n in range(5)]


def test_a_module_that_is_a_dataclass_is_no_container(one):
    @dataclasses.dataclass(eq=False)
    class Scale(nn.Module):
        def __post_init__(self):
            self.weight = nn.Parameter(tp.ones(()))

    first, second, apply = Scale(), Scale(), tp.compile(lambda module: module.weight * 1)
    second.weight.data.fill_(5)
    assert [apply(each).item() for each in (first, second)] == [1, 5]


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


def test_tallies_may_be_spelled_out(one):
    count, cell, counts, model = 0, [0], {}, Scaled()

    @tp.compile
    def work(x):
        nonlocal count
        count = count + 1
        cell[0] = cell[0] + 1
        counts["n"] = counts.get("n", 0) + 1
        model.unused = model.unused + 1
        return model(x)

    assert [work(one).item() for _ in range(3)] == [12] * 3
    assert (count, cell, counts, model.unused) == (1, [1], {"n": 1}, 1)


def test_what_only_looks_like_a_tally_stays_right(one):
    rows = [[0]]
    state = types.SimpleNamespace(p=rows, q=rows, front=one, k0=0)

    def read():
        return state.q[0][0]

    def aliased(x):
        state.p[0][0] += 1
        return x * read()

    def replaced(x):
        out, state.front = state.front.add(x), three
        return out

    def computed(x):
        setattr(state, f"k{x.ndim}", k := getattr(state, f"k{x.ndim}") + 1)
        return x * k

    three = one * 3
    for function, expected in ((aliased, [1, 2, 3]), (replaced, [2, 4, 4]), (computed, [1, 2, 3])):
        compiled = tp.compile(function)
        assert [compiled(one).item() for _ in range(3)] == expected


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


def test_results_that_it_stores_and_does_not_read_need_no_new_trace(agree):
    layer, seen = nn.utils.weight_norm(nn.Linear(2, 2)), {"out": None}
    layer.register_forward_hook(lambda module, args, out: seen.update(out=out.detach()))
    compiled = tp.compile(layer)

    def observed(function, x):
        layer.zero_grad()
        (function(x).sum() + layer.weight.square().sum()).backward()
        return seen["out"], layer.weight, layer.weight_g.grad

    for x in tp.random.normal((4, 3, 2)):
        layer.weight_g.data.add_(1)
        agree(observed(compiled, x), observed(layer, x))
    assert traces(compiled) == 2


def test_a_tensor_that_is_cached_while_tracing_gets_its_values(one):
    @functools.cache
    def table(size):
        return tp.arange(size) * 2.0

    with pytest.raises(tp.CompileError):
        tp.compile(lambda: table(2).tolist())()
    work = tp.compile(lambda x: x + table(3).add_(1))
    assert [work(one).tolist() for _ in range(3)] == [[2, 4, 6], [3, 5, 7], [4, 6, 8]]
    assert (table(2).tolist(), table(3).tolist(), traces(work)) == ([0, 2], [3, 5, 7], 2)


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
