"""Scenarios for compiled functions, and so for all that `tenplug_graph` offers.

Each is a program that is run eagerly, so that a wrong op is not taken for a wrong graph, and then
compiled. Results are read only at the end, and so must not share memory with later calls.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import _graph_mode, optim
from tenplug.plugin import DType
from tenplug.testing._case import Section
from tenplug.testing._expect import expect_equal, raises, require
from tenplug.testing._programs import Source, exact_results, hold
from tenplug.testing._stream_cases import pending

CASES = scenario = Section("graphs", guarded=True)

Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]
Results = list[tp.Tensor]
Program = Callable[[Source, Wrap], Results]


def _compile(function: Callable[..., Any]) -> Any:
    require(not (reason := _graph_mode.absence()), f"there is no compiler: {reason}")
    return tp.compile(function)


def _program(dtypes: Sequence[DType] = (tp.float32,)) -> Callable[[Program], None]:
    def add(program: Program) -> None:
        @scenario
        @functools.wraps(program)
        def run(device: tp.Device) -> None:
            def eager(draw: Source) -> Results:
                return program(draw, lambda function: function)

            for dtype in dtypes:
                expected = exact_results(eager, dtype)
                hold(f"eager {dtype} code", eager(Source(dtype)), expected)
                hold(f"compiled {dtype} code", program(Source(dtype), _compile), expected)

    return add


@_program([tp.float32, tp.float16])
def chains_of_elementwise_ops(draw: Source, wrap: Wrap) -> Results:
    chain = wrap(lambda x, y: tp.where(x > y, tp.tanh(x * y + 0.5), F.relu(2 - x) / (y * y + 1)))
    calls = [((3, 67), "contiguous")] * 3 + [((3, 67), "stepped"), ((3, 67), "offset")]
    calls += [((263, 67), "transposed"), ((263, 67), "contiguous")]
    return [chain(draw(*shape, layout=layout), draw(67)) for shape, layout in calls]


@_program()
def chains_with_special_values_and_other_dtypes(draw: Source, wrap: Wrap) -> Results:
    special = wrap(lambda x: F.relu(tp.maximum(tp.sqrt(x), x * 2)) + 1)
    mixed = wrap(lambda x, i: ((i * 3 - 7) // 2 % 5).to(x.dtype) * x + (x < 0))
    return [special(draw(131)), mixed(draw(131), draw.indices((131,), 2**40))]


@_program([tp.float32, tp.float16])
def products_with_epilogues(draw: Source, wrap: Wrap) -> Results:
    functions = [
        wrap(lambda x, w, b, r: F.relu(F.linear(x, w, b))),
        wrap(lambda x, w, b, r: F.gelu(F.linear(x, w, b))),
        wrap(lambda x, w, b, r: F.gelu(F.linear(x, w), approximate="tanh")),
        wrap(lambda x, w, b, r: F.relu(x @ w.T * 0.5 + b + r)),
    ]
    shapes = [(13, 35), (19, 35), (19,), (13, 19)], [(16, 64), (32, 64), (32,), (16, 32)]
    return [f(*[draw(*shape) for shape in each]) for f in functions for each in shapes]


@_program()
def convolutions_with_epilogues(draw: Source, wrap: Wrap) -> Results:
    def block(x: tp.Tensor, w: tp.Tensor, b: tp.Tensor) -> Any:
        return F.max_pool2d(F.relu(F.conv2d(x, w, b, padding=1) + x), 2)

    compiled, layouts = wrap(block), ("contiguous", "channels last")
    return [compiled(draw(2, 8, 7, 9, layout=each), draw(8, 8, 3, 3), draw(8)) for each in layouts]


@_program()
def constant_weights_that_change_after_all(draw: Source, wrap: Wrap) -> Results:
    filters, weight, bias = draw(5, 3, 3, 3), draw(19, 80), draw(19)
    model = wrap(lambda x: F.linear(F.relu(F.conv2d(x, filters)).flatten(1), weight, bias))
    results = []
    with tp.no_grad():
        for batch in (1, 9, 9):
            results.append(model(draw(batch, 3, 6, 6)))
            weight.copy_(draw(19, 80))
            filters *= -1
    return results


@_program()
def views_writes_and_several_results(draw: Source, wrap: Wrap) -> Results:
    cache = draw(6, 9)

    @wrap
    def step(x: tp.Tensor, row: tp.Tensor) -> tuple[tp.Tensor, ...]:
        cache[row] = x[1, ::-1] * 2
        cache.mul_(0.5).add_(x[0])
        scores = F.softmax(cache @ x.T).T.reshape(3, 4)
        return scores, scores.sum(0) + 1, tp.exp(x)[:, ::2]

    results = [each for _ in range(3) for each in step(draw(2, 9), draw.indices((1,), 6))]
    return [*results, cache]


@_program()
def a_training_step(draw: Source, wrap: Wrap) -> Results:
    weights = [draw(*shape).requires_grad_() for shape in ((19, 7), (19,), (5, 19))]
    optimizer = optim.SGD(weights, lr=0.1, momentum=0.9)

    @wrap
    def step(x: tp.Tensor, target: tp.Tensor) -> tp.Tensor:
        optimizer.zero_grad()
        hidden = F.layer_norm(tp.tanh(F.linear(x, weights[0], weights[1])), 19)
        loss = F.cross_entropy(F.linear(hidden, weights[2]), target)
        loss.backward()
        optimizer.step()
        return loss

    losses = []
    for optimizer.param_groups[0]["lr"] in (0.125, 0.0625, 0.03125):
        losses.append(step(draw(11, 7), draw.indices((11,), 5)))
    return [*losses, *weights]


@_program()
def random_numbers_move_on_at_each_replay(draw: Source, wrap: Wrap) -> Results:
    generator = tp.random.Generator(7)
    noisy = wrap(lambda x: x + tp.random.uniform(67, generator=generator))
    return [noisy(draw(67)) for _ in range(3)]


@scenario
def a_replay_is_queued_on_its_stream(device: tp.Device) -> None:
    function = _compile(lambda x: (x * 3).cumsum(0)[:1] + x)
    function(tp.ones(1024))
    stream, x = pending(device)
    with stream:
        expect_equal("A replay behind queued work", function(x).numpy(), 8)


@scenario
def a_replay_is_re_entrant(device: tp.Device) -> None:
    function = _compile(lambda x: ((x + 1) @ x).sum(0) + x[0])

    def work(value: int) -> None:
        x = tp.full((67, 67), float(value), device=device)
        for result in [function(x) for _ in range(5)]:
            expected = (value + 1) * value * 67 * 67 + value
            expect_equal("A replay in one of four threads", result.numpy(), expected)

    work(5)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


@scenario
def a_bad_index_in_a_replay_is_an_error(device: tp.Device) -> None:
    function, table = _compile(lambda x, i: tp.take(x + 1, i) * 2), tp.ones(10)
    for _ in range(2):
        expect_equal("A replay with good indices", function(table, tp.asarray([0, 9])).numpy(), 4)
        with raises(IndexError, "A replay with index 10 of 10"):
            function(table, tp.asarray([0, 10])).numpy()
