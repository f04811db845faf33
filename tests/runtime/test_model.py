import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn
from tenplug.testing._inputs import LAYOUTS, laid_out

WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def model(exported):
    weight = tp.asarray(WEIGHT, requires_grad=True)
    return exported(lambda x, shift: x @ weight + shift, tp.ones((2, 3)), tp.ones((2, 4)))


@pytest.fixture
def decoder(exported):
    def step(token, cache, position):
        cache.index_copy_(1, position, token[:, None])
        return cache.sum(1)

    return exported(step, tp.ones(2), tp.zeros((2, 3)), tp.asarray([0]))


def arrays(batch):
    rng = np.random.default_rng(batch)
    return [rng.integers(-9, 9, (batch, width)).astype(np.float32) for width in (3, 4)]


@pytest.mark.parametrize("batch", [0, 1, 5])
def test_inputs_are_tensors_or_arrays_by_position_or_name(model, batch):
    x, shift = arrays(batch)
    for out in (
        model(x, shift),
        model(shift=shift.astype(">f4"), x=np.asfortranarray(x)),
        model(tp.asarray(x, requires_grad=True), shift=tp.asarray(shift)),
    ):
        np.testing.assert_array_equal(out.numpy(), x @ WEIGHT + shift, strict=True)
        assert not out.requires_grad


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_may_have_any_layout(model, layout):
    (x, a), (shift, b) = (laid_out(each, layout, tp.device()) for each in arrays(5))
    np.testing.assert_array_equal(model(x, shift).numpy(), a @ WEIGHT + b)


@pytest.mark.parametrize("backend", ["reference", "frozen", "deferred", "bare"])
def test_it_runs_on_a_backend_that_did_not_export_it(model, backend):
    x, shift = arrays(3)
    out = tp.runtime.load(model.path, backend)(x, shift)
    assert out.device is tp.device(backend)
    np.testing.assert_array_equal(out.numpy(), x @ WEIGHT + shift)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m, x, s: m(x[0], s), tp.ShapeError, r"x must be float32\[batch, 3\].* 2 axes"),
        (lambda m, x, s: m(s, s), tp.ShapeError, "axis 1 was fixed at 3"),
        (lambda m, x, s: m(x, s[:1]), tp.ShapeError, "batch is 2 in axis 0 of x, but 1 in axis 0"),
        (lambda m, x, s: m(x.astype(float), s), tp.DTypeError, r"not float64\[2, 3\]"),
        (lambda m, x, s: m(x.astype(str), s), tp.DTypeError, "not of dtype <U"),
        (lambda m, x, s: m(x.tolist(), s), TypeError, "a Tensor or a NumPy array, not list"),
        (lambda m, x, s: m(x), TypeError, "missing shift"),
        (lambda m, x, s: m(x, s, s), TypeError, "too many"),
        (lambda m, x, s: m(x, s, x=x), TypeError, "x is given twice"),
        (lambda m, x, s: m(x, shfit=s), TypeError, "Did you mean 'shift'"),
        (lambda m, x, s: m(tp.asarray(x, device="bare"), s), tp.DeviceError, "x is on bare"),
    ],
)
def test_inputs_that_do_not_fit_are_named(model, call, error, message):
    with pytest.raises(error, match=rf"^model\.tplug: .*{message}"):
        call(model, *arrays(2))


def test_a_broken_condition_names_the_line_that_assumed_it(exported):
    model = exported(lambda x: x * 2 if x.shape[0] > 3 else x, tp.ones(5))
    assert model(tp.ones(4)).tolist() == [2] * 4
    with pytest.raises(tp.ShapeError, match=r"batch = 3: .*test_model\.py, line \d+:\n.*> 3"):
        model(tp.ones(3))


def test_a_size_of_zero_beside_others_is_as_eager(exported):
    def function(x, y):
        scattered = y.scatter(0, x.long(), x)
        return tp.concat([x, y]), scattered, F.linear(x[None], x.expand(2, -1), y), y * x.sum()

    y = tp.asarray([3.0, 4.0])
    model = exported(function, tp.ones(3), y)
    assert [out.tolist() for out in model(tp.ones(0), y)] == [[3, 4], [3, 4], [[3, 4]], [0, 0]]


def test_the_cache_is_bounded(model):
    model = tp.runtime.load(model.path, cache_size=2)
    for batch in (1, 2, 1, 3, 1, 2):
        model(*arrays(batch))
    assert model.cache_info() == (2, 4, 2, 2)


def test_threads_may_call_it_at_once(model):
    inputs = [arrays(number % 5 * 20) for number in range(60)]
    inputs = [(x + number, shift) for number, (x, shift) in enumerate(inputs)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda each: model(*each).numpy(), inputs))
    for out, (x, shift) in zip(results, inputs, strict=True):
        np.testing.assert_array_equal(out, x @ WEIGHT + shift)


def test_a_result_is_never_a_weight_or_an_input(exported):
    weight, x = tp.ones(2), tp.ones(3)
    model = exported(lambda x: (x, weight), x)
    for out in model(x):
        out.zero_()
    assert [out.tolist() for out in model(x)] == [[1, 1, 1], [1, 1]]


def test_the_file_may_be_exported_over_or_deleted(model):
    zeros = tp.zeros((3, 4))
    tp.export(lambda x: x @ zeros, tp.ones((2, 3)), model.path)
    model.path.unlink()
    x, shift = arrays(2)
    np.testing.assert_array_equal(model(x, shift).numpy(), x @ WEIGHT + shift)


@pytest.mark.parametrize("make", [np.asarray, tp.asarray])
def test_an_updated_input_is_written_in_place(decoder, make):
    whole = make(np.zeros((3, 4), np.float32))
    for position in range(3):
        out = decoder(np.float32([1, 10]) + position, whole.T[::2], np.array([position]))
    assert whole.T.tolist() == [[1, 2, 3], [0, 0, 0], [10, 11, 12], [0, 0, 0]]
    assert out.tolist() == [6, 33]


def test_an_updated_input_must_be_writable_and_overlap_no_other(decoder):
    token, position = np.ones(2, np.float32), np.array([0])
    for cache in (tp.zeros((2, 3)), np.zeros((2, 3), np.float32)):
        with pytest.raises(ValueError, match="overlaps another input"):
            decoder(cache[:, 1], cache, position)
    with pytest.raises(tp.ShapeError, match="cache, which is a broadcast view"):
        decoder(token, tp.zeros(3).expand(2, 3), position)
    with pytest.raises(ValueError, match="cache, which is read-only"):
        decoder(token, np.broadcast_to(np.float32(0), (2, 3)), position)
    with pytest.raises(tp.AutogradError, match="cache, which needs a gradient"):
        decoder(token, tp.zeros((2, 3), requires_grad=True), position)


def test_random_numbers_continue_the_default_stream(exported):
    def noisy(x):
        return F.dropout(x, 0.5) + tp.random.uniform(x.shape)

    model, draws = exported(noisy, tp.ones(3)), []
    for function in (noisy, model):
        tp.random.seed(5)
        calls = [function(tp.ones(size)) for size in (8, 8, 5)]
        draws.append([out.tolist() for out in (*calls, tp.random.uniform(2))])
    assert draws[0] == draws[1]
    assert draws[1][0] != draws[1][1]


def test_it_feeds_from_and_fetches_to_a_workspace(model):
    workspace, (x, shift) = tp.Workspace(), arrays(3)
    workspace.feed_tensor("x", x)
    with pytest.raises(KeyError, match="run: there is no tensor 'shift'"):
        model.run(workspace)
    workspace.feed_tensor("shift", shift)
    workspace.create_tensor("output")
    workspace.set_alias("output", "scores")
    with workspace.as_default():
        model.run()
    np.testing.assert_array_equal(workspace.fetch_tensor("scores"), x @ WEIGHT + shift)


def test_it_can_be_part_of_a_compiled_function(model):
    x, shift = arrays(3)
    doubled = tp.compile(lambda x, shift: model(x, shift) * 2)
    out = doubled(tp.asarray(x), tp.asarray(shift))
    np.testing.assert_array_equal(out.numpy(), (x @ WEIGHT + shift) * 2)


def test_the_signature_can_be_inspected(decoder):
    signature = decoder.signature
    assert list(signature.inputs) == ["token", "cache", "position"]
    assert signature.inputs["cache"] == (tp.float32, ("batch", 3))
    assert dict(signature.outputs) == {"output": (tp.float32, ("batch",))}
    assert (signature.updated, signature.returns) == (("cache",), "tensor")
    assert "  cache     float32[batch, 3]  (updated in place)\n" in decoder.describe()


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_weights_are_mapped_and_forked_workers_share_them(program, path):
    with tp.device("cpu"):
        # Enough of them to dwarf the 20 MB of buffers that NumPy's BLAS takes in a new process.
        layers = nn.Sequential(*[nn.Linear(1024, 1024) for _ in range(32)])
        tp.export(layers, tp.ones((2, 1024)), path)
    source = f"""
        import os, re, resident, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        def private():
            text = open("/proc/self/smaps_rollup").read()
            return sum(map(int, re.findall(r"Private_\\w+: *(\\d+)", text))) * 1024

        x, load = tp.ones((64, 1024)), tp.runtime.load
        before = resident.now()
        model = load({str(path)!r})
        print(resident.now() - before)
        expected = model(x).numpy()
        sys.stdout.flush()
        if os.fork() == 0:
            before = private()
            assert (model(x).numpy() == expected).all()
            np.testing.assert_allclose(model(x[:48]).numpy(), expected[:48], atol=1e-5)
            print(private() - before, "tenplug.compiler" in sys.modules, flush=True)
            os._exit(0)
        os.wait()
    """
    tests = str(Path(__file__).parents[1])
    output = program(source, TENPLUG_BACKEND=tp.device("cpu").type, PYTHONPATH=tests)
    loading, worker, compiler = output.split()
    weights = path.stat().st_size
    assert (int(loading) < weights / 8, compiler) == (True, "False")
    assert int(worker) < weights / 4


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize("stateful", [False, True])
def test_a_weight_is_resident_once_though_it_may_be_packed(program, path, stateful):
    if tp.backend().name != "cpu":
        pytest.skip("Only the CPU backend packs mapped weights.")

    def step(x, state):
        return state.copy_(layers(x)[0]) if stateful else layers(x)[0] + state

    with tp.no_grad():
        layers = nn.Sequential(*[nn.Linear(1024, 1024) for _ in range(12)])
        examples = tp.ones((64, 1024)), tp.zeros(1024)
        tp.export(step, examples, path, dynamic={1: {0: None}})
        np.save(path.with_suffix(".npy"), step(*examples).numpy())
    source = f"""
        import resident
        x, load = tp.ones((64, 1024)), tp.runtime.load
        x @ tp.ones((1024, 1024))  # The threads and their buffers.
        before = resident.now()
        model = load({str(path)!r})
        first = model(x, tp.zeros(1024)).numpy()
        last = lambda: model(x[:1], tp.zeros(1024)).numpy()  # It reads the weights in the file.
        if {stateful}:
            last()
        print(resident.now() - before)
        for found in first, last():
            np.testing.assert_allclose(found, np.load({str(path.with_suffix(".npy"))!r}), atol=1e-5)
    """
    tests = str(Path(__file__).parents[1])
    output = program(source, TENPLUG_BACKEND="cpu", PYTHONPATH=tests)
    assert int(output) < 1.4 * path.stat().st_size
