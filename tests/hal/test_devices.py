import asyncio
import pickle
import threading

import pytest

import tenplug as tp
from tenplug import hal


def test_devices_are_one_object_however_they_are_named():
    device = tp.device(" Deferred : 1")
    assert device is tp.device("deferred", 1) is pickle.loads(pickle.dumps(device))
    assert {device: 1}[tp.ones(1, device="deferred:1").device] == 1
    assert (device.type, device.index, repr(device)) == ("deferred", 1, "device('deferred:1')")


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("deferred:2", ValueError, "Valid ids: 0, 1"),
        ("deferred:-1", ValueError, "one index"),
        ("defered", ValueError, "'deferred'"),
        (0, TypeError, "a name such as"),
    ],
)
def test_a_device_named_in_code_works_or_raises(name, error, message):
    with pytest.raises(error, match=message):
        tp.ones(1, device=name)


def test_scopes_nest_survive_errors_and_stay_in_their_thread():
    default, seen = tp.device(), []
    with tp.device("bare"):
        with pytest.raises(ZeroDivisionError), tp.device("deferred:1"):
            seen.append(tp.ones(1).device)
            raise ZeroDivisionError
        thread = threading.Thread(target=lambda: seen.append(tp.ones(1).device))
        thread.start()
        thread.join()
        seen.append(tp.ones(1).device)
    assert [*seen, tp.device()] == [tp.device("deferred:1"), default, tp.device("bare"), default]


def test_a_name_without_an_index_is_the_scopes_device_of_that_backend():
    with tp.device("deferred:1") as second:
        x = tp.ones(1, device="bare").to("deferred")
        first = pickle.loads(pickle.dumps(tp.device("deferred", 0)))
        assert (x.device, first.index, tp.device("bare").index) == (second, 0, 0)
    assert tp.device("deferred") is first


def test_cuda_methods_mean_what_they_do_in_pytorch(monkeypatch):
    monkeypatch.setattr("tenplug.ops.copies.GPU", "deferred")
    x, layer = tp.ones(2).cpu(), tp.nn.Linear(2, 2).cuda(1)
    assert (x.is_cpu, x.is_cuda, layer.weight.is_cpu, layer.weight.is_cuda) == (1, 0, 0, 1)
    with tp.device("deferred:1"):
        moved = [x.cuda(), x.cuda(0), x.pin_memory().cuda("deferred:1", non_blocking=True)]
    assert [each.device.index for each in (*moved, x.cuda())] == [1, 0, 1, 0]
    with pytest.raises(tp.DeviceError, match=r"^pin_memory: the tensor is on deferred:1"):
        layer.weight.pin_memory()


def test_use_takes_no_index_and_says_what_does():
    with pytest.raises(tp.UnknownBackendError, match=r"with tp.device\('deferred:1'\)"):
        tp.use("deferred:1")


def test_scopes_stay_in_their_asyncio_task():
    async def task(name):
        with tp.device(name):
            await asyncio.sleep(0)
            return str(tp.ones(1).device)

    async def both():
        return await asyncio.gather(task("bare"), task("deferred:1"))

    assert asyncio.run(both()) == ["bare:0", "deferred:1"]


def test_old_tensors_keep_their_device_when_the_backend_changes(program):
    source = """
        tp.use("reference")
        x = tp.ones(2)
        tp.use("deferred")
        print((x + x).device, tp.ones(1).device)
    """
    assert program(source) == "reference deferred:0"


def test_queries_describe_a_backend():
    assert (
        hal.is_available("DEFERRED"),
        hal.device_count("Deferred"),
        hal.get_arch_list("deferred"),
    ) == (True, 2, ["d1"])
    assert hal.get_device_capability(0, "deferred") == (1, 2)
    properties = hal.get_device_properties(1, device_target="deferred")
    assert (properties.name, properties.total_memory, properties.lanes) == ("Deferred 1", 2**30, 32)
    assert (properties.major, properties.minor) == (1, 2)
    assert hal.get_device_properties(tp.device("deferred:1")) == properties
    with pytest.raises(tp.DeviceError, match="deferred:1 is not a device of bare"):
        hal.get_device_name(tp.device("deferred:1"), "bare")
    with tp.device("deferred:1"):
        assert (hal.get_device_name(), hal.get_device_name(0)) == ("Deferred 1", "Deferred 0")


def test_a_first_party_backend_that_is_not_installed_is_just_unavailable():
    assert [hal.is_available("GPU"), hal.is_initialized("Ascend"), hal.device_count("GPU")] == [
        False,
        False,
        0,
    ]


def test_wrong_queries_list_what_is_valid():
    with pytest.raises(ValueError, match=r"deferred.*reference"):
        hal.is_available("tpu")
    with pytest.raises(ValueError, match=r"no device 2\. Valid ids: 0, 1"):
        hal.get_device_name(2, "deferred")
    for wrong in (
        lambda: hal.device_count(0),
        lambda: hal.get_device_name("0"),
        lambda: hal.get_device_name(True),
    ):
        with pytest.raises(TypeError, match="must be"):
            wrong()


@pytest.mark.parametrize(
    "ask",
    [
        lambda: hal.get_device_name(0, "GPU"),
        lambda: hal.memory_allocated("GPU"),
        lambda: hal.set_memory_limit(1, "GPU"),
        lambda: hal.current_stream("GPU"),
    ],
)
def test_a_device_of_a_backend_that_is_not_installed_is_a_value_error(ask):
    with pytest.raises(ValueError, match=r"not usable: its plugin is not installed\. [A-Z]"):
        ask()


@pytest.mark.parametrize(
    ("target", "message"), [("deferred:2", "Valid ids: 0, 1"), ("deferred:-1", "one index")]
)
def test_memory_queries_check_the_index(target, message):
    with pytest.raises(ValueError, match=message):
        hal.memory_allocated(target)


@pytest.mark.parametrize(("target", "default"), [("deferred", "reference"), (None, "deferred")])
def test_asking_initialises_and_loads_nothing(program, target, default):
    source = f"""
        import sys
        from tenplug import hal
        target = {target!r}
        assert hal.is_available(target) and hal.device_count(target) == 2
        assert hal.get_device_properties(1, target).name == "Deferred 1"
        assert hal.get_arch_list(target) == ["d1"]
        assert not any(hal.memory_stats(target).values())
        assert hal.memory_summary(target).startswith("Memory of deferred:0")
        hal.empty_cache(target), hal.reset_peak_memory_stats(target)
        print(hal.is_initialized(target), "deferred_backend" in sys.modules)
        tp.ones(1, device=target)
        print(hal.is_initialized(target))
    """
    assert program(source, TENPLUG_BACKEND=default).split() == ["False", "False", "True"]


@pytest.mark.parametrize(("probe", "expected"), [("1", ["2.0"]), ("0", ["listed", "refused"])])
def test_a_driver_that_would_not_survive_fork_is_started_only_without_a_probe(
    program, probe, expected
):
    source = """
        import os, warnings
        from deferred_backend import DeferredHal
        warnings.simplefilter("ignore", DeprecationWarning)

        devices = DeferredHal.devices
        DeferredHal.devices = lambda self: print("listed", flush=True) or devices(self)
        assert tp.use("deferred").architectures == ("d1",)
        assert tp.hal.get_device_properties(tp.device("deferred:1")).lanes == 32
        assert tp.hal.device_count() == 2 and not tp.hal.memory_allocated()
        if os.fork() == 0:
            try:
                print(tp.ones(2, device="deferred:1").sum().item(), flush=True)
            except tp.BackendError as error:
                print("refused" * ("spawn" in str(error)), flush=True)
            os._exit(0)
        os.wait()
    """
    assert [*dict.fromkeys(program(source, TENPLUG_PROBE=probe).split())] == expected


def test_fork_works_after_queries_and_explains_itself_after_work(program):
    source = """
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        def in_child(work):
            if os.fork() == 0:
                try:
                    print(work(), flush=True)
                except tp.BackendError as error:
                    print("spawn" in str(error), flush=True)
                os._exit(0)
            os.wait()

        tp.hal.device_count(), tp.hal.get_device_name(), tp.hal.memory_allocated()
        assert "deferred_backend" not in sys.modules
        in_child(lambda: tp.ones(3).sum().item())
        x = tp.ones(3) + 1
        for work in (lambda: x + 1, lambda: tp.ones(3), x.tolist):
            in_child(work)
        print(x.sum().item())
    """
    assert program(source, TENPLUG_BACKEND="deferred").split() == [
        "3.0",
        "True",
        "True",
        "True",
        "6.0",
    ]


@pytest.mark.usefixtures("no_collector")
def test_memory_queries_agree_with_each_other():
    x = tp.ones(1000)
    stats = hal.memory_stats()
    assert stats["total_allocated_memory"] == hal.memory_allocated() <= hal.max_memory_allocated()
    assert stats["total_reserved_memory"] == hal.memory_reserved() >= hal.memory_allocated()
    assert hal.memory_summary().startswith(f"Memory of {x.device}")
    with pytest.raises(tp.BackendError, match="bare backend cannot limit"):
        hal.set_memory_limit(1, "bare")
