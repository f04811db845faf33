"""The numeric modes, on a backend whose `multiply` adds 1 under TF32 and 2 when deterministic."""

import threading

import deferred_backend
import pytest
import vendor_backend

import tenplug as tp
from tenplug.plugin import Modes
from tenplug.runtime._shadow import shadow_of
from tenplug.tensor.op import forget_plans

SEQUENCE = [("highest", False), ("high", False), ("medium", True), ("highest", True)] * 2
OFFSETS = [0, 1, 3, 2] * 2


def set_modes(precision, deterministic):
    tp.set_float32_matmul_precision(precision)
    tp.use_deterministic_algorithms(deterministic)


@pytest.fixture(autouse=True)
def _restored():
    before = tp.get_float32_matmul_precision(), tp.are_deterministic_algorithms_enabled()
    set_modes("highest", False)
    yield
    set_modes(*before)


@pytest.fixture
def prepared(monkeypatch):
    """Plant that kernel on the current device, and return the modes of each call it prepares."""
    seen = []

    def prepare(call):
        seen.append(call.modes)
        multiply, out = deferred_backend.prepare(call), call.outputs[0]

        def launch(stream, a, b, result):
            multiply(stream, a, b, result)
            array, offset = (
                result.on(stream).array(out),
                call.modes.tf32 + 2 * call.modes.deterministic,
            )
            stream.work.append(lambda: array.__iadd__(offset))

        return launch

    with tp.device("deferred") as device:
        monkeypatch.setitem(device._backend.kernels, "multiply", prepare)
        shadow_of.cache_clear(), forget_plans()
        yield seen
    shadow_of.cache_clear(), forget_plans()


def offsets(function):
    found = []
    for modes in SEQUENCE:
        set_modes(*modes)
        assert (
            tp.get_float32_matmul_precision(),
            tp.are_deterministic_algorithms_enabled(),
        ) == modes
        found.append(function().item())
    return found


def test_a_change_reaches_the_next_op_and_each_plan_is_made_once(prepared):
    x = tp.zeros(1)
    assert offsets(lambda: x * x) == OFFSETS
    assert prepared == [Modes(), Modes(tf32=True), Modes(True, True), Modes(deterministic=True)]


def test_a_change_reaches_a_compiled_function(prepared):
    function, x = tp.compile(lambda x: x * x), tp.zeros(1)
    assert offsets(lambda: function(x)) == OFFSETS
    assert function.cache_info().traces == 4


def test_a_change_reaches_the_work_on_constants(prepared):
    weight, x = tp.zeros(1), tp.zeros(1)
    function = tp.compile(lambda x: x + (weight * weight).sum())
    assert offsets(lambda: function(x)) == OFFSETS


def test_a_change_between_forward_and_backward_reaches_the_backward_graph(prepared):
    x = tp.zeros(1, requires_grad=True)
    y = tp.compile(lambda x: x * 0.0)(x)
    assert offsets(lambda: tp.autograd.grad(y, x, retain_graph=True)[0]) == OFFSETS


def test_a_change_reaches_a_loaded_model(prepared, tmp_path):
    x = tp.zeros(1)
    tp.export(lambda x: x * x, x, tmp_path / "square.tplug")
    model = tp.runtime.load(tmp_path / "square.tplug")
    assert offsets(lambda: model(x)) == OFFSETS


def test_a_subgraph_gets_the_modes(monkeypatch):
    seen, prepare = [], vendor_backend.VendorGraphs.prepare
    monkeypatch.setattr(
        vendor_backend.VendorGraphs,
        "prepare",
        lambda self, subgraph: seen.append(subgraph.modes) or prepare(self, subgraph),
    )
    function, x = tp.compile(lambda x: tp.relu(x + x)), tp.ones(2, device="vendor")
    function(x)
    set_modes("high", True)
    function(x)
    assert seen == [Modes(), Modes(True, True)]


def test_a_plan_that_another_thread_has_outdated_is_not_kept(prepared, monkeypatch):
    def interrupted(call):
        monkeypatch.setattr(deferred_backend, "prepare", prepare)
        thread = threading.Thread(target=set_modes, args=("high", False))
        thread.start()
        thread.join()
        return prepare(call)

    prepare, x = deferred_backend.prepare, tp.zeros(1)
    monkeypatch.setattr(deferred_backend, "prepare", interrupted)
    assert [(x * x).item(), (x * x).item()] == [0, 1]


def test_a_compiled_function_cannot_change_them():
    def function(x, precision):
        tp.set_float32_matmul_precision(precision)
        return x + 1

    assert tp.compile(function)(tp.zeros(1), "highest").item() == 1
    with pytest.raises(tp.CompileError, match="set_float32_matmul_precision changes a numeric"):
        tp.compile(function)(tp.zeros(1), "high")
    assert tp.get_float32_matmul_precision() == "highest"


def test_the_settings_hold_until_code_says_otherwise(program):
    source = """
        import deferred_backend
        prepare = deferred_backend.prepare
        deferred_backend.prepare = lambda call: print(*call.modes) or prepare(call)
        print(tp.get_float32_matmul_precision(), tp.are_deterministic_algorithms_enabled())
        tp.zeros(1)
        tp.use_deterministic_algorithms(False, warn_only=True)
        tp.zeros(1)
        print(tp.is_winograd_convolution_enabled())
        tp.use_winograd_convolution(True)
        tp.zeros(1)
    """
    settings = {"TENPLUG_FLOAT32_MATMUL_PRECISION": " High", "TENPLUG_DETERMINISTIC": "1"}
    output = program(source, TENPLUG_BACKEND="deferred", TENPLUG_WINOGRAD="0", **settings)
    expected = ["high True", "True True False", "True False False", "False", "True False True"]
    assert output.splitlines() == expected


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tp.set_float32_matmul_precision("tf32"), ValueError, "'high' or 'medium'"),
        (lambda: tp.set_float32_matmul_precision(True), TypeError, "'high' or 'medium'"),
        (lambda: tp.use_deterministic_algorithms("no"), TypeError, "mode must be True or False"),
        (lambda: tp.use_winograd_convolution(0), TypeError, "mode must be True or False"),
    ],
)
def test_a_wrong_value_changes_nothing(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert tp.get_float32_matmul_precision() == "highest"
    assert not tp.are_deterministic_algorithms_enabled()
    assert tp.is_winograd_convolution_enabled()
