"""Compiled functions: fused kernels, and replay as CUDA graphs."""

import ctypes

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import hal, nn, optim


@pytest.fixture
def calls(launches):
    """Return a function that counts what running a function asks of the driver."""
    count = ctypes.CDLL("libcuda.so.1").standin_calls
    names = b"cuLaunchKernel", b"cuGraphLaunch", b"cuStreamBeginCapture"

    def during(function):
        before = [count(name) for name in names]
        function()
        return tuple(count(name) - start for name, start in zip(names, before, strict=True))

    return during


def chain(x, y):
    gate = tp.where(x > 0.25, (x * y + 1.5).tanh(), -0.0)
    return (F.gelu(gate - y).abs() ** 2).clip(0.01, 3) / (x.long() % 3 + 1).to(x.dtype)


@pytest.mark.parametrize("dtype", [tp.float32, tp.bfloat16, tp.float64], ids=str)
def test_a_chain_gives_the_bits_of_eager_code(dtype):
    x, y = tp.random.normal((37, 19)).to(dtype).mT * 3, tp.random.normal((37,)).to(dtype)
    assert tp.equal(tp.compile(chain)(x, y), chain(x, y)).all()


def test_a_chain_is_one_kernel(calls):
    compiled, x = tp.compile(chain), tp.random.normal((5, 7))
    compiled(x, x[0].clone())
    y = x[1].clone()
    assert calls(lambda: compiled(x, y)) == (1, 0, 0)


def test_a_long_chain_of_mixed_dtypes():
    def function(x):
        for step in range(40):
            x = (x.clip(-step, 50) * 1.5).to((tp.int32, tp.float64, tp.float16)[step % 3])
        return x

    x = tp.arange(-9.0, 9.0)
    assert tp.compile(function)(x).tolist() == function(x).tolist()


def test_numbers_in_a_chain_keep_every_bit():
    def function(x):
        return ((x + (2**62 + 1)) * -3) >> 1

    x = tp.arange(-3, 4)
    assert tp.compile(function)(x).tolist() == function(x).tolist()


@pytest.mark.parametrize("activation", [F.relu, nn.GELU("tanh"), lambda x: x])
@pytest.mark.parametrize("dtype", [tp.float32, tp.float16], ids=str)
def test_a_product_with_an_epilogue_is_right_and_keeps_nan(activation, dtype):
    def layer(x, weight, bias):
        return activation(x @ weight + bias)

    operands = [tp.random.normal(shape).to(dtype) for shape in ((3, 8, 16), (16, 24), (24,))]
    operands[0][1, 2, 3] = float("nan")
    expected = layer(*(x.double() for x in operands)).numpy()
    tolerance = 1e-5 if dtype is tp.float32 else 2e-3
    found = tp.compile(layer)(*operands).double().numpy()
    np.testing.assert_allclose(found, expected, tolerance, 8 * tolerance)


@pytest.mark.parametrize("shape", [(8, 16), (3, 8, 16), (3, 1, 16)], ids=str)
def test_a_product_adds_its_bias_and_its_residual(shape):
    def layer(x, weight, bias, residual):
        return residual + (x @ weight + bias)

    sizes = shape, (*shape[:-2], 16, 400), (400,), (*shape[:-1], 400)
    operands, compiled = [tp.random.normal(size) for size in sizes], tp.compile(layer)
    expected = layer(*(x.double() for x in operands)).numpy()
    np.testing.assert_allclose(compiled(*operands).numpy(), expected, 1e-5, 1e-5)
    assert "\n  matmul+add+add\n" in compiled.explain(*operands)


@pytest.mark.parametrize("activation", [F.relu, lambda x: x], ids=["relu", "none"])
@pytest.mark.parametrize("shortcut", [False, True])
@pytest.mark.parametrize("dtype", [tp.float32, tp.float16], ids=str)
def test_a_convolution_with_an_epilogue_is_right_and_keeps_nan(
    activation, shortcut, dtype, emulated
):
    def block(x, weight, bias):
        out = F.conv2d(x, weight, bias, padding=1)
        return activation(out + x if shortcut else out)

    x, *fixed = (tp.random.normal(size).to(dtype) for size in ((2, 8, 5, 6), (8, 8, 3, 3), (8,)))
    x[1, 2, 3, 4] = float("nan")
    compiled = tp.compile(lambda x: block(x, *fixed))
    expected = block(*(each.double() for each in (x, *fixed))).numpy()
    tolerance = 1e-5 if dtype is tp.float32 else 2e-3
    np.testing.assert_allclose(compiled(x).double().numpy(), expected, tolerance, 8 * tolerance)
    # The weight is rearranged once. On a GPU, it is for cuDNN to say what it fuses.
    kernels = 1 + (activation is F.relu)
    assert f"Kernels on cuda:0: {kernels}," in compiled.explain(x) or not emulated


def test_a_constant_can_be_both_the_weight_and_the_residual_of_a_convolution():
    def block(x):
        return F.conv2d(x, weight, bias, padding=1) + weight

    x, weight, bias = map(tp.random.normal, ((4, 4, 3, 3), (4, 4, 3, 3), (4,)))
    np.testing.assert_allclose(tp.compile(block)(x).numpy(), block(x).numpy(), 1e-5, 1e-5)


def trainer(compiled):
    tp.random.seed(1)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.25), nn.Linear(16, 4))
    optimizer = optim.AdamW(model.parameters(), lr=0.05)
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def update(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    update = tp.compile(update) if compiled else update

    def step(x, y):
        loss = update(x, y)
        schedule.step()
        return loss

    return step


@pytest.fixture
def batches():
    x, y = tp.random.normal((40, 4, 8)), tp.random.randint(0, 4, (40, 4))
    return list(zip(x, y, strict=True))


@pytest.mark.parametrize("moving", [False, True], ids=["one batch", "new batches"])
def test_replay_has_a_live_learning_rate_and_random_state(batches, moving):
    def run(step):
        kept = [step(*batches[i * moving]) for i in range(12)]  # Read only at the end.
        return [loss.item() for loss in kept]

    np.testing.assert_allclose(run(trainer(True)), run(trainer(False)), 1e-4)


def test_only_steps_that_touch_moving_buffers_stay_outside_graphs(batches, calls):
    step, kept = trainer(True), []
    for batch in batches[:10]:
        kept.append(step(*batch))
    kernels, graphs, captures = calls(lambda: [kept.append(step(*each)) for each in batches[10:20]])
    eager = trainer(False)
    assert captures == 0 and 10 <= graphs <= 50
    assert kernels < 10 * calls(lambda: eager(*batches[0]))[0] / 3


def test_buffers_that_keep_moving_are_not_recorded_again_and_again(calls):
    compiled = tp.compile(lambda x: x.cumsum(0).softmax(0).cumsum(0).sum())
    inputs = [tp.ones(50) for _ in range(2)]
    _, _, captures = calls(lambda: [compiled(inputs[i // 3 % 2]) for i in range(120)])
    assert 0 < captures < 10


def test_a_bad_index_in_a_graph_reaches_the_stream_that_it_was_replayed_on():
    table, index = tp.ones((4, 3)), tp.asarray([0, 3])
    compiled = tp.compile(lambda index: F.embedding(index, table).cumsum(0).softmax(1).sum())
    for stream in (hal.default_stream(), hal.Stream()):
        with hal.StreamCtx(stream):
            for _ in range(8):
                assert compiled(index).item() == pytest.approx(2)
            index[1] = 4
            with pytest.raises(IndexError, match="embedding: index 4"):
                compiled(index).item()
            index[1] = 3
        hal.synchronize()


def test_a_recording_that_fails_costs_only_speed(playing):
    script = """
        compiled, x = tp.compile(lambda x: x.cumsum(0).softmax(0).cumsum(0).max()), tp.ones(9)
        results = {round(compiled(x).item(), 4) for _ in range(8)}
        del compiled
        import gc; gc.collect()
        print(results, driver().standin_live(b"graphs"), driver().standin_live(b"graph_execs"))
    """
    for call in ("cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphInstantiateWithFlags"):
        assert playing(script, fail=f"{call}:1") == "{1.0} 0 0"


def test_a_lack_of_memory_in_the_middle_of_a_recording_passes(playing):
    script = """
        def recordings():
            return driver().standin_calls(b"cuStreamBeginCapture")

        def fresh():
            return tp.compile(lambda x: x.cumsum(0).softmax(0).cumsum(0).max())

        x, scout, compiled = tp.ones(9), fresh(), fresh()
        scout(x).item()
        while not recordings():  # `compiled` stays one call behind, so its next call records.
            compiled(x).item(), scout(x).item()
        tp.empty(5000)  # Giving this back waits for the device, which no recording survives.
        before = recordings()
        driver().standin_fail(b"cuLaunchKernel", 1, 2)
        print(round(compiled(x).item(), 4), recordings() - before)
    """
    assert playing(script) == "1.0 2"
