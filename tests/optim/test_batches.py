"""Steps on a HAL with `Batches`, which runs each batch backwards, against launches in turn."""

import deferred_backend
import numpy as np
import pytest

import tenplug as tp
from tenplug import nn, optim
from tenplug.plugin import NN_OPS
from tenplug.reference import _hal
from tenplug.tensor.op import ALL_OPS, forget_plans

OPTIMIZERS = {
    "adamw": lambda params: optim.AdamW(params, 0.1),
    "maximizing": lambda params: optim.Adam(params, 0.1, maximize=True),
    "sgd": lambda params: optim.SGD(params, 0.1, weight_decay=0.5),
    "momentum": lambda params: optim.SGD(params, 0.1, 0.9, weight_decay=0.5),
    "unfused": lambda params: optim.Adagrad(params, 0.1, lr_decay=0.5),
}


def fused_step(call):
    """Return a kernel for a step: its decomposition, on the reference backend."""
    (op,) = (each for each in ALL_OPS if each.name == call.op)
    count, scalars = len(call.inputs), len(NN_OPS[call.op].scalars)

    def compute(arguments):
        def array(position, spec):
            return spec and _hal.Position.array(arguments[position], spec)

        arrays = map(array, range(count), call.inputs)
        inputs = [None if x is None else tp.asarray(x, device="reference") for x in arrays]
        results = op.decomposition(*inputs, *arguments[count : count + scalars], **call.attrs)
        for position, (spec, result) in enumerate(zip(call.outputs, results, strict=True)):
            if spec:
                array(count + scalars + position, spec)[...] = result.numpy()

    def launch(stream, *arguments):
        found = [x.on(stream) if isinstance(x, deferred_backend.Pointer) else x for x in arguments]
        stream.work.append(lambda: compute(found))

    return launch


@pytest.fixture
def batches(monkeypatch):
    """Give `deferred` fused steps, and return the device and the size of each of its batches."""
    seen, backend = [], tp.device("deferred")._backend
    launch_all = backend.hal.launch_all

    def noting(stream, work):
        seen.append((stream.device, len(work)))
        launch_all(stream, work)

    monkeypatch.setattr(backend.hal, "launch_all", noting)
    for name in ("adam_step", "sgd_step"):
        monkeypatch.setitem(backend.kernels, name, fused_step)
    forget_plans()
    with tp.device("deferred"):
        yield seen
    forget_plans()


def with_grads(tensors):
    params = [nn.Parameter(x) for x in tensors]
    for number, param in enumerate(params):
        param.grad = tp.full_like(param, number - 1.5)
    return params


def separate():
    return with_grads([tp.ones(3), tp.ones((2, 3)).T, tp.ones(()), tp.ones(2, dtype=tp.float64)])


def tied():
    x = tp.arange(4.0)
    return with_grads([x, tp.ones(2), x, x[1:3]])


def flat():
    return with_grads(tp.arange(8.0).split(2))


def flat_with_grads():
    params, grads = tp.arange(12.0).reshape(2, 3, 2)
    params = with_grads(params)
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    return params


def imported_twice():
    class Other:
        x = tp.arange(4.0)
        __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    return with_grads([tp.from_dlpack(Other()), tp.from_dlpack(Other())])


def feeding():
    """Each gradient is a parameter: an earlier one, a later one, or a part of its own."""
    x = tp.arange(4.0)
    params = with_grads([tp.ones(3), tp.ones(3) * 2, tp.ones(3) * 3, x[1:]])
    params[1].grad, params[0].grad, params[3].grad = params[0].data, params[2].data, x[:3]
    return params


def trained(make_params, make_optimizer):
    params = make_params()
    optimizer = make_optimizer(params)
    for _ in range(3):
        optimizer.step()
    tensors = [*params, *(x for param in params for x in optimizer.state[param].values())]
    return [(x.tolist(), x._storage.version) for x in tensors]


@pytest.mark.parametrize("make_optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize(
    "make_params", [separate, tied, flat, flat_with_grads, imported_twice, feeding]
)
def test_values_and_versions_are_those_of_launches_in_turn(
    batches, monkeypatch, make_params, make_optimizer
):
    together = trained(make_params, make_optimizer)
    assert batches
    batches.clear()
    monkeypatch.setattr(tp.device()._backend, "batches", False)
    assert trained(make_params, make_optimizer) == together
    assert not batches


@pytest.mark.parametrize("make_params", [separate, flat])
@pytest.mark.parametrize(("name", "count"), [("adamw", 2), ("momentum", 2), ("sgd", 1)])
def test_a_step_is_one_batch_of_counters_and_one_of_updates(batches, make_params, name, count):
    params = make_params()
    OPTIMIZERS[name]([{"params": params[:1]}, {"params": params[1:], "lr": 0.5}]).step()
    assert batches == [(0, 4)] * count


def test_each_device_gets_its_own_batches_on_its_current_stream(batches):
    devices = ["deferred:0", "deferred:1", "reference", "deferred:0"]
    params = with_grads([tp.ones(2, device=device) for device in devices])
    optimizer, stream = optim.SGD(params, 1.0), tp.hal.Stream(device_target="deferred:1")
    tp.hal.synchronize("deferred:1")
    with stream:
        optimizer.step()
    assert (batches, params[1].tolist()) == ([(0, 2), (1, 1)], [1, 1])
    stream.synchronize()
    assert [param[0].item() for param in params] == [2.5, 1.5, 0.5, -0.5]


def test_an_error_leaves_the_parameters_before_it_updated(batches):
    params = with_grads([tp.ones(2), tp.ones(1).expand(2), tp.ones(2)])
    with pytest.raises(tp.ShapeError, match=r"^sgd_step: cannot write to a broadcast view"):
        optim.SGD(params, 1.0).step()
    assert [param[0].item() for param in params] == [2.5, 1, 1]


def test_the_profiler_still_sees_each_op(batches):
    optimizer = optim.Adam(flat())
    with tp.profile() as profile:
        optimizer.step()
    assert [event.name for event in profile.events] == ["add", "adam_step"] * 4


@pytest.mark.parametrize(("grad", "expected"), [(2.0, 0.9), (np.inf, 1.0)])
def test_a_scaler_can_still_skip_the_step(batches, grad, expected):
    params = with_grads([tp.ones(1), tp.ones(1)])
    params[1].grad.fill_(grad)
    tp.amp.GradScaler(init_scale=2.0).step(optim.Adam(params, 0.1))
    assert params[1].item() == pytest.approx(expected)
