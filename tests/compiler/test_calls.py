"""Arguments, results and errors of compiled functions."""

import copy
import dataclasses
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn


def traces(compiled):
    return compiled.cache_info().traces


def test_results_are_not_overwritten_by_later_calls():
    double = tp.compile(lambda x: x * 2 + 1)
    results = [double(tp.full((3,), float(i))) for i in range(4)]
    assert [each.tolist() for each in results] == [[2.0 * i + 1] * 3 for i in range(4)]
    assert double.cache_info() == (3, 1, 1, 32)


def test_a_result_can_be_passed_back_in():
    step, x = tp.compile(lambda x: (x @ x) * 0.5 + 1), tp.ones((2, 2))
    for _ in range(3):
        x = step(x)
    assert x.tolist() == [[26.0] * 2] * 2


def test_one_tensor_passed_twice_sees_its_own_writes():
    @tp.compile
    def bump(a, b):
        a += 1
        return a * b

    x, y = tp.ones(2), tp.ones(2)
    assert bump(x, y).tolist() == [2, 2]
    assert bump(x, x).tolist() == [9, 9]
    assert bump(x, x.detach()).tolist() == [16, 16]
    assert bump(x, y).tolist() == [5, 5]


def test_an_argument_may_be_a_tensor_that_the_function_also_names():
    total = tp.ones(2)

    @tp.compile
    def add(x):
        total.add_(x)
        return x * 1.0

    assert [add(x).tolist()[0] for x in (tp.ones(2), total, tp.ones(2), total)] == [1, 4, 1, 10]


def test_writing_to_arguments_that_partly_overlap_is_refused_before_anything_changes():
    shift = tp.compile(lambda a, b: a.add_(b))
    x = tp.ones(16)
    shift(x[:8], x[8:])
    with pytest.raises(tp.CompileError, match="two tensors from outside share"):
        shift(x[:8], x[4:12])
    assert x.tolist() == [2] * 8 + [1] * 8


def test_results_alias_what_they_would_in_eager_code():
    @tp.compile
    def views(x):
        y = x * 2
        return x, x[1], y, y.T, y.clone()

    x = tp.ones((2, 2))
    for _ in range(2):
        same, row, y, turned, twin = views(x)
        assert same is x
        row.fill_(5)
        turned[0, 1] = -1
        assert x.tolist() == [[1, 1], [5, 5]]
        assert (y[1, 0].item(), twin[1, 0].item() > 0) == (-1, True)
        x.fill_(1)


def test_constants_made_inside_are_new_at_each_call():
    @tp.compile
    def count(x):
        total = tp.asarray([1.0, 2.0])
        total += x
        return total, tp.asarray([7]), tp.zeros(2)

    for _ in range(2):
        results = count(tp.ones(2))
        assert [each.tolist() for each in results] == [[2, 3], [7], [0, 0]]
        for each in results:
            each.fill_(9)


def test_swapping_two_tensors_in_place():
    @tp.compile
    def swap(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return old

    a, b = tp.zeros(2), tp.ones(2)
    assert [x.tolist() for x in (swap(a, b), a, b)] == [[0, 0], [1, 1], [0, 0]]


class Pair(NamedTuple):
    first: tp.Tensor
    second: object


@dataclasses.dataclass
class Batch:
    rows: tp.Tensor
    scale: float


def test_arguments_and_results_may_be_nested():
    @tp.compile
    def nested(batch, *, extra):
        return {"pair": Pair(batch.rows * batch.scale, None), "rest": [extra["a"][0] + 1, "text"]}

    for value in (1.0, 2.0):
        x = tp.full((1,), value)
        out = nested(Batch(x, 3.0), extra={"a": [x * 2]})
        assert (out["pair"].first.item(), out["pair"].second) == (3 * value, None)
        assert (out["rest"][0].item(), out["rest"][1]) == (2 * value + 1, "text")
    assert traces(nested) == 1


def test_small_slices_are_one_kind_of_call_wherever_they_start():
    double, positions = tp.compile(lambda x: x * 2), tp.arange(5)
    assert ([double(each).item() for each in positions], traces(double)) == ([0, 2, 4, 6, 8], 1)


def test_numbers_that_hash_alike_are_different_arguments():
    times = tp.compile(lambda x, k: x * k)
    x = tp.asarray([True])
    assert [times(x, k).dtype for k in (1, 1.0, True)] == [tp.int64, tp.float32, tp.bool]
    assert [(1 / times(tp.ones(()), k)).item() for k in (0.0, -0.0)] == [np.inf, -np.inf]


@pytest.mark.parametrize("view", [lambda x: x.T, tp.flip, lambda x: x[1:, ::2], lambda x: x[:0]])
def test_any_layout_can_be_read_and_written(view, agree):
    def work(x):
        x[..., 0] *= 2
        return x.reshape(-1).cumsum(0), x.sum(0)

    a, b = (tp.arange(12.0).reshape(3, 4) for _ in range(2))
    agree((tp.compile(work)(view(a)), a), (work(view(b)), b))


def test_a_write_through_a_reshape_reaches_what_it_would_in_eager_code(agree):
    def work(x, weight):
        y = F.conv2d(x, weight)  # Its layout is the backend's choice.
        y.reshape(2, -1).add_(1)
        z = F.conv2d(x, weight)
        z.view(2, -1).add_(1)
        return y, z - F.conv2d(x, weight)

    x, weight = tp.random.normal((2, 3, 4, 4)), tp.random.normal((4, 3, 2, 2))
    agree(tp.compile(work)(x, weight), (work(x, weight)[0], tp.ones((2, 4, 3, 3))))


@pytest.mark.parametrize(
    "read", ["if loss > 0:", "if loss.item():", "if loss.numpy():", "if x[x > 0].size:"]
)
def test_reading_a_value_names_the_users_line(read, tmp_path):
    source = f"def step(x):\n    loss = x.add_(1).sum()\n    {read}\n        return loss\n"
    (path := tmp_path / "model.py").write_text(source)
    exec(compile(source, str(path), "exec"), space := {})
    x = tp.ones(2)
    with pytest.raises(tp.CompileError, match=r"model.py, line 3:\n") as caught:
        tp.compile(space["step"])(x)
    assert read in str(caught.value)
    assert x.tolist() == [1, 1]


def test_a_function_that_catches_the_error_is_refused_all_the_same():
    def careful(x):
        try:
            return x * x.sum().item()
        except RuntimeError:
            return x

    with pytest.raises(tp.CompileError, match=r"return x \* x.sum"):
        tp.compile(careful)(tp.ones(2))


def test_setting_data_leaves_the_old_elements_alone_until_the_end():
    a, b, c = (nn.Parameter(tp.full((), value)) for value in (1.0, 2.0, 3.0))

    @tp.compile
    def work(p):
        a.data, b.data = b.data, a.data
        old, c.data = c.data, c.data * 10
        out, c.data = c.detach() * 1, old
        alias = c.detach()
        alias.data = alias * 0
        p.data = p.data * 2
        return out

    p = nn.Parameter(tp.ones(()))
    assert [[x.item() for x in (work(p), a, b, c, p)] for _ in range(2)] == [
        [30, 2, 1, 3, 2],
        [30, 1, 2, 3, 4],
    ]
    assert traces(work) == 1


def test_only_its_own_tensors_may_change_their_shape_or_lose_their_history():
    x = tp.ones(2, requires_grad=True)
    out = tp.compile(lambda x: (x * 2).unsqueeze_(0) * (x * 3).detach_())(x)
    out.sum().backward()
    assert (out.tolist(), x.grad.tolist()) == ([[6, 6]], [6, 6])
    with pytest.raises(tp.CompileError, match="unsqueeze_ changes a tensor from outside"):
        tp.compile(lambda x: x.unsqueeze_(0))(tp.ones(2))


def test_what_cannot_be_replayed_is_refused():
    class Box:
        def __init__(self, x):
            self.x = x

    x = tp.ones(2)
    for hide in (Box, lambda y: lambda: y, lambda y: (y for _ in "ab")):
        with pytest.raises(tp.CompileError, match="inside an object"):
            tp.compile(lambda x, hide: hide(x + 1))(x, hide)
    with pytest.raises(tp.CompileError, match="changes a list"):
        tp.compile(lambda xs: xs.append(xs[0] + 1))([x])
    with pytest.raises(TypeError, match="NumPy array"):
        tp.compile(lambda x: x)(np.ones(2))
    with pytest.raises(tp.CompileError, match="seed from the system"):
        tp.compile(lambda: tp.random.uniform(2, generator=tp.random.Generator()))()
    with pytest.raises(TypeError, match="expected a function or a Module"):
        tp.compile(nn.Linear)


def test_an_interrupt_while_a_scope_is_left_does_not_leave_the_thread_tracing():
    def interrupt(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "leave":
            raise KeyboardInterrupt

    def work(x):
        out = x + 1
        sys.setprofile(interrupt)
        return out

    with pytest.raises(KeyboardInterrupt):
        tp.compile(work)(tp.ones(()))
    assert (tp.ones(()) + 1).item() == 2


def test_a_traced_tensor_can_be_printed(capsys):
    tp.compile(lambda x: print(x + 1))(tp.ones(2))
    assert "<traced>, shape=(2,), dtype=float32" in capsys.readouterr().out


def test_an_index_out_of_range_raises_and_the_next_call_is_right():
    table = tp.arange(20.0).reshape(10, 2)
    look = tp.compile(lambda index: F.embedding(index, table) + 1)
    with pytest.raises(IndexError, match="embedding"):
        look(tp.asarray([10])).tolist()
    assert look(tp.asarray([9])).tolist() == [[19, 20]]


def test_new_shapes_retrace_into_a_bounded_cache_with_one_warning():
    total = tp.compile(lambda x: x.sum(), cache_size=3)
    with pytest.warns(
        tp.RetraceWarning, match=r"args\[0\] was .* \(7,\) and is .* \(8,\)"
    ) as caught:
        assert [total(tp.ones(n)).item() for n in range(1, 20)] == list(range(1, 20))
    assert (len(caught), caught[0].filename) == (1, __file__)
    total(tp.ones(17))
    assert total.cache_info() == (1, 19, 3, 3)


def test_five_dropout_calls_equal_the_eager_sequence():
    def drop(x):
        return F.dropout(x, 0.5) + tp.random.uniform(x.shape)

    def five(function):
        tp.random.seed(3)
        return [tuple(function(tp.ones(64)).tolist()) for _ in range(5)]

    compiled = tp.compile(drop)
    assert five(compiled) == five(drop)
    assert (len(set(five(compiled))), traces(compiled)) == (5, 1)


def test_threads_share_one_trace(agree):
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))
    compiled, inputs = tp.compile(model), [tp.random.normal((5, 8)) for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        agree(list(pool.map(tp.no_grad(compiled.__call__), inputs)), list(map(model, inputs)))
    assert traces(compiled) == 1


def test_a_compiled_module_is_the_same_module(agree):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Dropout()), tp.ones((2, 3))
    compiled = tp.compile(model).eval()
    assert isinstance(compiled, nn.Sequential)
    assert not model.training
    assert compiled.state_dict().keys() == model.state_dict().keys()
    for twin in (compiled, copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        agree(twin(x), model(x))
        assert traces(twin) == 1
    agree(tp.compile(nn.Sequential(compiled, nn.ReLU()))(x), model(x).relu())


def test_a_method_can_be_compiled():
    class Scale(nn.Module):
        def __init__(self, k):
            self.k = k

        @tp.compile
        def forward(self, x):
            return x * self.k

    two, three, x = Scale(2), Scale(3), tp.ones(())
    assert [each(x).item() for each in (two, three, two)] == [2, 3, 2]
    two.k = 5
    assert (two(x).item(), traces(Scale.forward)) == (5, 3)


def test_decoding_into_a_fixed_cache_traces_once_and_copies_no_cache(agree):
    def decoder():
        cache = tp.zeros((2, 1, 2, 16, 4))

        def step(x, position):
            cache[0].index_copy_(2, position, x * 2)
            cache[1].index_copy_(2, position, x * 3)
            mask = tp.arange(16) <= position[:, None]
            position += 1
            return F.scaled_dot_product_attention(x, cache[0], cache[1], mask)

        return step

    compiled, eager, xs = tp.compile(decoder()), decoder(), tp.random.normal((6, 1, 2, 1, 4))
    first, second = tp.asarray([0]), tp.asarray([0])
    agree([compiled(x, first) for x in xs], [eager(x, second) for x in xs])
    assert (traces(compiled), first.item()) == (1, 6)
    if tp.backend().name == "cpu":
        assert int(re.search(r"Planned memory: (\d+) B", compiled.explain())[1]) < 512


def test_explain_shows_both_graphs_the_kernels_the_memory_and_the_fallbacks():
    total = tp.zeros(())

    @tp.compile
    def work(x):
        total.add_(1)
        return tp.linalg.inv((x * 2 + 1).tanh()), x + x

    text = work.explain(tp.eye(3))
    before, after = text.split("After the passes")
    assert "fused:" in after
    assert "fused:" not in before
    assert "float32[3, 3] = tanh(" in before
    on_host = tp.backend().name != "reference"
    assert all(part in after for part in ("Kernels on", "Planned memory: ", "Host fallbacks: "))
    assert ("inv (1)" in after) == on_host
    assert total.item() == 0
    tp.fallbacks(reset=True)
    work(tp.eye(3)), work(tp.eye(3))
    assert (tp.fallbacks().get("inv", 0), traces(work), work.explain()) == (2 * on_host, 1, text)


def test_the_profiler_sees_a_replay_and_anomalies_name_their_op():
    root = tp.compile(lambda x: x.sqrt() + 1)
    with tp.profile() as profile:
        root(x := tp.ones(2))
    assert [event.name for event in profile.events] == ["fill", "graph"]
    with pytest.raises(tp.AutogradError, match=r"^sqrt"), tp.autograd.detect_anomaly():
        root(-x)
