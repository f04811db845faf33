"""Mistakes in a plugin are caught when it is registered."""

import pytest


def hook(name, answer, arguments=""):
    return f"@hookimpl\ndef {name}({arguments}): return {answer}"


def device(fields):
    return f"ToyHal.devices = lambda self: [DeviceInfo('Toy', {fields})]"


def identity(arguments):
    return hook("tenplug_backend", f"BackendInfo({arguments})")


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ("del tenplug_hal", "the required hook tenplug_hal is missing"),
        ("del tenplug_hal, tenplug_backend", "tenplug_backend is missing; the required hook"),
        (hook("tenplug_opts", {}), "no hook tenplug_opts (Did you mean 'tenplug_ops'?)"),
        (hook("tenplug_ops", {}, "device"), "tenplug_ops takes no arguments, but asks for device"),
        (hook("tenplug_backend", None, "core"), "tenplug_backend"),
        ("def tenplug_nn(): return {}", "tenplug_nn is not marked with @hookimpl"),
        (hook("tenplug_backend", {"name": "toy"}), "BackendInfo from tenplug_backend, got dict"),
        (identity("'other', '1'"), "named 'toy', but it calls itself 'other'"),
        (identity("'toy', '1', contract='1'"), "int from BackendInfo.contract, got str"),
        (identity("'toy', '1', priority='high'"), "int from BackendInfo.priority, got str"),
        (identity("'toy', '1', environment='TOYS'"), "environment must be a tuple of strings"),
        (hook("tenplug_preflight", False), "tenplug_preflight must return None or raise"),
    ],
)
def test_refused_before_native_code_runs(box, extra, reason):
    box.install("toy", extra=extra)
    status = box.status("toy")
    assert status["state"] == "broken"
    assert reason in status["reason"]
    assert "toy-toy" in status["fix"]
    assert box.pids("toy", "hal") == []


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (hook("tenplug_hal", "ToyHal"), "expected Hal from tenplug_hal, got ABCMeta"),
        (hook("tenplug_hal", "Hal()"), "abstract"),
        ("ToyHal.host_memory = True", "ToyHal sets host_memory but has no host_view"),
        ("ToyHal.devices = lambda self: ['toy']", "DeviceInfo from Hal.devices, got str"),
        (device("capability=8"), "DeviceInfo.capability must be two ints or None, not 8"),
        (device("capability='80'"), "DeviceInfo.capability must be two ints or None, not '80'"),
        (device("capability=(8, 0, 1)"), "DeviceInfo.capability must be two ints"),
        (device("architecture=90"), "str from DeviceInfo.architecture, got int"),
        (device("details=None"), "Mapping from DeviceInfo.details, got NoneType"),
        (device("details={1: 2}"), "str from the keys of DeviceInfo.details, got int"),
        (hook("tenplug_ops", ["add"]), "expected Mapping from tenplug_ops, got list"),
        (hook("tenplug_nn", {"softmax": 3}), "names to callables, not 'softmax' to 3"),
    ],
)
def test_what_the_hooks_hand_back_is_checked(box, extra, reason):
    box.install("toy", extra=extra)
    status = box.status("toy")
    assert status["state"] == "broken"
    assert reason in status["reason"]


def test_a_newer_contract_is_refused_with_both_versions_whatever_its_hooks(box):
    future = hook("tenplug_teleport", None)
    box.install("toy", info="contract=7", extra=future)
    status = box.status("toy")
    assert status["state"] == "wrong version"
    assert status["reason"] == "it needs contract 7, and this tenplug offers contract 1"
    assert box.pids("toy", "hal") == []


def test_importing_a_name_of_a_newer_contract_is_a_wrong_version(box):
    box.install("toy", at_import="from tenplug.plugin import Teleporter")
    status = box.status("toy")
    assert status["state"] == "wrong version"
    assert "Teleporter" in status["reason"]


def test_later_hooks_and_unknown_ops_are_ignored(box):
    later = "@hookimpl(optionalhook=True)\ndef tenplug_teleport(where): pass"
    ops = hook("tenplug_ops", "{'add': print, 'levitate': print}")
    box.install("toy", extra="\n".join((later, ops, hook("tenplug_nn", "{'softmax': print}"))))
    outcome = box.evaluate("[loader.describe('toy').ignored_ops, [*loader.load('toy').kernels]]")
    assert outcome.value == [["levitate"], ["add", "softmax"]]


def test_an_empty_list_of_devices_is_absent_hardware(box):
    box.install("toy", extra="ToyHal.devices = lambda self: []")
    assert box.status("toy")["state"] == "no device"


def test_the_root_cause_of_a_chained_error_is_kept(box):
    box.install("toy", hal="raise RuntimeError('cannot start') from OSError('fan is stuck')")
    assert box.status("toy")["reason"] == (
        "while running tenplug_hal, it raised RuntimeError: cannot start,"
        " caused by OSError: fan is stuck"
    )


@pytest.mark.parametrize("ending", ["", "; raise RuntimeError"])
def test_dlopen_flags_that_a_plugin_leaves_behind_are_restored(box, ending):
    box.install("toy", hal=f"sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_LAZY){ending}")
    outcome = box.evaluate(
        "[sys.getdlopenflags(), loader.selected().name, sys.getdlopenflags()]", TENPLUG_PROBE=0
    )
    before, chosen, after = outcome.value
    assert (chosen, after) == ("reference" if ending else "toy", before)


@pytest.mark.parametrize("base", ["Exception", "OSError", "BackendUnavailable"])
def test_an_error_that_cannot_be_printed_is_still_a_failover(box, base):
    odd = f"class Odd({base}):\n def __init__(self): pass\n def __str__(self): return self.text"
    box.install("toy", at_import=odd, hal="raise Odd")
    outcome = box.choose(TENPLUG_PROBE=0)
    assert outcome.value == "reference"
    assert "it raised Odd." in outcome.warning
