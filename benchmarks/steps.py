"""Training steps, eager and compiled."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import workloads as sizes
from benchmarks.libraries import framework
from benchmarks.rows import Work
from benchmarks.run import Timed
from benchmarks.workloads import Workload, calling, initial_weight, inputs, minimising, network

RATE = 1e-4
TITLES = {"mlp": "MLP step", "cnn": "CNN step", "transformer": "transformer step"}


def training_step(
    name: str,
    xp: Any,
    channels_last: bool = False,
    compile_loss: bool = False,
    wrap: Callable[[Any], Any] = lambda model: model,
    **adam: Any,
) -> tuple[Callable[..., Any], list[Any]]:
    """Return one step of training in tenplug or PyTorch, and its arguments."""
    model, (x, y) = network(name, xp.nn, xp.arange), map(xp.asarray, inputs(name))
    shapes = {key: tuple(value.shape) for key, value in model.state_dict().items()}
    model.load_state_dict({key: xp.asarray(initial_weight(key, shapes[key])) for key in shapes})
    if channels_last:
        model, x = (each.to(memory_format=xp.channels_last) for each in (model, x))
    model = wrap(model)
    optimizer = xp.optim.Adam(model.parameters(), lr=RATE, **adam)

    def loss_of(x: Any, y: Any) -> Any:
        return xp.nn.functional.cross_entropy(model(x), y)

    return minimising(xp.compile(loss_of) if compile_loss else loss_of, optimizer), [x, y]


def set_up(name: str, compiled: bool, library: str) -> list[Workload]:
    if library == "jax.jit":
        from benchmarks import jax_steps

        return jax_steps.set_up(name, RATE)
    xp = framework(library)
    if library == "tenplug":
        step, data = training_step(name, xp)
        return [calling(xp.compile(step) if compiled else step, *data)]
    # PyTorch does best with the optimizer, which is fused already, outside its graph.
    steps = [
        training_step(name, xp, channels_last, library == "torch.compile", fused=True)
        for channels_last in ((True, False) if name == "cnn" else (False,))
    ]
    return [calling(step, *data) for step, data in steps]


def _work(name: str) -> Work:
    """Count each product thrice, but the first only twice: the input needs no gradient."""
    if name == "mlp":
        first, rest = sizes.BATCH * 784 * 256, sizes.BATCH * 256 * 10
    elif name == "cnn":
        first = sizes.BATCH * 28 * 28 * 32 * 9
        rest = sizes.BATCH * (14 * 14 * 64 * 32 * 9 + 64 * 7 * 7 * 10)
    else:
        layer = 4 * sizes.WIDTH + 2 * sizes.FEED_FORWARD + sizes.LENGTH
        token = sizes.WIDTH * (sizes.LAYERS * layer + sizes.VOCABULARY)
        first, rest = 0, sizes.SEQUENCES * sizes.LENGTH * token
    return Work(2 * (2 * first + 3 * rest))


def _case(name: str, compiled: bool, target: float, *peers: str) -> Timed:
    title = f"{'compiled' if compiled else 'eager'} {TITLES[name]}"
    return Timed(title, target, peers, partial(set_up, name, compiled), _work(name))


_ALL = "PyTorch", "torch.compile", "jax.jit"

CASES = {
    **{name: _case(name, False, 0.8, "PyTorch") for name in TITLES},
    "mlp-compiled": _case("mlp", True, 0.7, "jax.jit"),
    "cnn-compiled": _case("cnn", True, 0.6, *_ALL),
    "transformer-compiled": _case("transformer", True, 0.7, *_ALL),
}
