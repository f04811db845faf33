"""Which backend is chosen, and what the user is told."""

import pytest
from loader.sandbox import NO_DEVICE, PRELUDE

BROKEN = "raise RuntimeError('the firmware is upside down')"


@pytest.fixture
def box(box):
    box.install("cpu", 10)
    return box


def test_auto_takes_the_highest_priority_and_never_one_without(box):
    box.install("fast", 50)
    box.install("named", None)
    outcome = box.choose()
    assert (outcome.value, outcome.warnings) == ("fast", [])
    assert box.pids("named", "hal") == []
    assert box.choose(TENPLUG_BACKEND="named").value == "named"


@pytest.mark.parametrize("probe", [1, 0])
def test_auto_skips_absent_hardware_quietly_and_keeps_the_reason(box, probe):
    box.install("toy", preflight=NO_DEVICE)
    statuses = "[(s.name, s.state, s.reason, s.fix) for s in loader.backends()]"
    outcome = box.evaluate(f"[loader.backend().name, {statuses}]", TENPLUG_PROBE=probe)
    assert outcome.warnings == []
    assert outcome.value == [
        "cpu",
        [
            ["cpu", "available", "", ""],
            ["reference", "available", "", ""],
            ["toy", "no device", "no toy is plugged in", "Plug one in."],
        ],
    ]


def test_auto_skips_broken_plugins_with_one_warning(box):
    box.install("early", at_import="import no_such_sdk")
    box.install("late", hal=BROKEN)
    outcome = box.evaluate("[loader.selected().name for _ in range(3)]")
    assert outcome.value == ["cpu"] * 3
    assert outcome.warning.startswith("BackendWarning: early is not usable, so cpu is used")
    assert "no_such_sdk" in outcome.warning
    assert "the firmware is upside down" in outcome.warning


def test_a_broken_plugin_below_the_chosen_one_is_not_mentioned(box):
    box.install("slow", 5, hal=BROKEN)
    assert box.choose().warnings == []


def test_a_list_is_tried_in_order_before_auto(box):
    box.install("toy", preflight=NO_DEVICE)
    box.install("slow", 1)
    outcome = box.choose(TENPLUG_BACKEND="toy,slow")
    assert outcome.value == "slow"
    assert outcome.warning == (
        "BackendWarning: toy is not usable, so slow is used: no toy is plugged in. Plug one in."
    )
    assert box.choose(TENPLUG_BACKEND="toy").value == "cpu"


def test_strict_mode_tries_only_the_listed_names_and_gives_every_cause(box):
    box.install("toy", preflight=NO_DEVICE)
    box.install("bad", hal=BROKEN)
    error = box.choose(TENPLUG_BACKEND="toy,bad,cuda", TENPLUG_STRICT=1).error
    assert error.startswith("BackendError: TENPLUG_BACKEND: ")
    for cause in ("toy: no toy is plugged in", "upside down", "cuda: its plugin is not installed"):
        assert cause in error
    assert box.pids("cpu", "import") == []
    assert box.choose(TENPLUG_BACKEND="toy,cpu", TENPLUG_STRICT=1).value == "cpu"


def test_the_strict_argument_overrides_the_setting(box):
    assert box.evaluate("loader.use('cuda', strict=False).name", TENPLUG_STRICT=1).value == "cpu"
    assert box.evaluate("loader.use('cuda', strict=True)").error.startswith("BackendError")


def test_a_first_party_name_that_is_not_installed_fails_over(box):
    outcome = box.choose(TENPLUG_BACKEND="gpu")
    assert outcome.value == "cpu"
    assert "cuda is not usable, so cpu is used: its plugin is not installed" in outcome.warning


@pytest.mark.parametrize("call", ["use", "load", "describe"])
def test_a_lone_unknown_name_is_an_error_with_the_nearest_spelling(box, call):
    error = box.evaluate(f"loader.{call}('cdua')").error
    assert error.startswith("UnknownBackendError")
    assert error.endswith("'cdua'. Did you mean 'cuda'? Installed: cpu, reference.")


def test_an_unknown_name_in_a_list_is_passed_over_with_a_warning(box):
    outcome = box.choose(TENPLUG_BACKEND="cdua,cpu")
    assert outcome.value == "cpu"
    assert "Did you mean 'cuda'?" in outcome.warning


def test_without_plugins_the_reference_is_used_with_one_hint(box):
    box.uninstall("toy-cpu")
    for wanted in ("", "cpu", "cuda"):
        outcome = box.choose(TENPLUG_BACKEND=wanted)
        assert outcome.value == "reference"
        assert outcome.warning.count("pip install ./plugins/backend-cpu") == 1
    assert box.choose(TENPLUG_BACKEND="reference").warnings == []
    assert box.choose(TENPLUG_BACKEND="cpu", TENPLUG_STRICT=1).error.startswith("BackendError")


def test_a_device_named_in_code_works_or_raises(box):
    box.install("cuda", preflight=NO_DEVICE)
    assert box.evaluate("loader.load('GPU')").error == (
        "BackendError: cuda is not usable: no toy is plugged in. Plug one in."
    )
    assert box.evaluate("loader.load('npu')").error.startswith("BackendError: ascend is not usable")
    assert box.status("Ascend")["state"] == "not installed"


def test_cpu_stands_for_the_reference_only_while_it_is_not_installed(box):
    box.install("cpu", 10, hal=BROKEN)
    assert "upside down" in box.evaluate("loader.load('cpu')").error
    box.uninstall("toy-cpu")
    names = "loader.describe('CPU', as_device=True).name, loader.load('cpu').name"
    outcome = box.evaluate(f"[{names}, loader.describe('cpu').state]")
    assert (outcome.value, outcome.warnings) == (["reference", "reference", "not installed"], [])


def test_hal_does_not_call_the_reference_a_cpu_but_finds_its_memory_and_streams(box):
    box.uninstall("toy-cpu")
    setup = "from tenplug import hal; stream = hal.current_stream('CPU')"
    asked = "hal.is_available('CPU'), hal.device_count('CPU'), hal.is_initialized('CPU')"
    outcome = box.evaluate(f"[{asked}, hal.memory_allocated('CPU'), stream.device.type]", setup)
    assert outcome.value == [False, 0, False, 0, "reference"]


@pytest.mark.parametrize("wanted", ["auto", "toy,slow", "cuda"])
def test_a_preview_is_the_choice_without_its_loading_or_its_warning(box, wanted):
    box.install("toy", hal=BROKEN)
    box.install("slow", 1)
    outcome = box.evaluate("[loader.preview().name, loader.loaded()]", TENPLUG_BACKEND=wanted)
    assert outcome.warnings == []
    assert outcome.value == [box.choose(TENPLUG_BACKEND=wanted).value, []]


def test_a_plugins_own_name_comes_before_an_alias(box):
    box.install("npu", None)
    assert box.choose(TENPLUG_BACKEND="NPU").value == "npu"


def test_there_is_one_object_per_backend_and_no_device_is_opened(box):
    same = "loader.selected() is loader.load('CPU') is loader.load('cpu')"
    outcome = box.evaluate(f"[{same}, [b.name for b in loader.loaded()]]")
    assert outcome.value == [True, ["cpu"]]
    assert outcome.pid not in box.pids("cpu", "open")


def test_a_failed_use_keeps_the_choice_and_none_returns_to_the_settings(box):
    setup = """
        names = [loader.use("reference").name]
        for arguments in ({"names": "cdua"}, {"names": "cuda", "strict": True}, {"names": "cuda"}):
            try:
                loader.use(**arguments)
            except (BackendError, BackendWarning):
                names.append(loader.backend().name)
        names.append(loader.use(None).name)
    """
    assert box.evaluate("names", setup).value == ["reference"] * 4 + ["cpu"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("use(3)", "TypeError"),
        ("use('cpu', strict='no')", "TypeError"),
        ("use(['cpu', 3])", "SettingsError"),
        ("load(None)", "TypeError"),
        ("describe(['cpu'])", "TypeError"),
    ],
)
def test_wrong_arguments_are_refused(box, call, error):
    assert box.evaluate(f"loader.{call}").error.startswith(error)


def test_warnings_point_at_the_users_line(box):
    script = box.write(box.project / "train.py", "from tenplug import loader\n\nloader.use('cuda')")
    assert box.run(script).stderr.startswith(f"{script}:3: BackendWarning")


def test_the_repr_of_a_status_tells_its_story(box):
    box.install("toy", preflight=NO_DEVICE)
    assert box.evaluate("[repr(loader.describe(name)) for name in ('cpu', 'toy')]").value == [
        "<backend cpu 1.0, available: Toy>",
        "<backend toy 1.0, no device: no toy is plugged in. Plug one in.>",
    ]


def test_threads_that_race_load_once_and_warn_once(box):
    setup = "from concurrent.futures import ThreadPoolExecutor"
    race = "len(set(ThreadPoolExecutor(8).map(lambda _: loader.selected(), range(8))))"
    outcome = box.evaluate(race, setup, TENPLUG_BACKEND="cuda")
    assert (outcome.value, len(outcome.warnings)) == (1, 1)
    assert box.pids("cpu", "hal").count(outcome.pid) == 1


FORK = """
import signal, threading
warnings.simplefilter("ignore")
sys.entered, sys.release = threading.Event(), threading.Event()
threading.Thread(target=loader.selected).start()
sys.entered.wait()
if os.fork() == 0:
    signal.alarm(60)
    print(loader.selected().name, flush=True)
    os._exit(0)
os.wait()
sys.release.set()
print(loader.selected().name)
"""


@pytest.mark.parametrize("gap", ["at_import", "hal"])
def test_a_fork_waits_for_a_thread_that_is_loading(box, gap):
    box.install("toy", **{gap: "sys.entered.set(); time.sleep(0.3)"})
    process = box.run("-c", PRELUDE + FORK, TENPLUG_PROBE=0)
    assert (process.stdout, process.stderr) == ("toy\ntoy\n", "")


@pytest.mark.parametrize("gap", ["at_import", "hal"])
def test_a_fork_that_cannot_wait_leaves_the_child_the_other_backends(box, gap):
    box.install("toy", **{gap: "sys.entered.set(); sys.release.wait()"})
    impatient = "loader._registry.FORK_WAIT_SECONDS = 0.1"
    process = box.run("-c", PRELUDE + impatient + FORK, TENPLUG_PROBE=0)
    assert (process.stdout, process.stderr) == ("cpu\ntoy\n", "")


def test_a_fork_that_began_before_the_loader_was_imported_waits_too(box):
    box.install("toy", at_import="time.sleep(1)")
    program = """
import os, signal, sys, threading, time, warnings
warnings.simplefilter("ignore")
os.register_at_fork(before=lambda: time.sleep(0.5))
import tenplug as tp
importing = threading.Event()
class Slow:
    def find_spec(self, name, *_):
        if name == "tenplug.loader":
            importing.set(), time.sleep(0.3)
sys.meta_path.insert(0, Slow())
threading.Thread(target=lambda: tp.backend()).start()
importing.wait()
if os.fork() == 0:
    signal.alarm(60)
    print(tp.backend().name, flush=True)
    os._exit(0)
os.wait()
"""
    process = box.run("-c", program, TENPLUG_PROBE=0)
    assert (process.stdout, process.stderr) == ("toy\n", "")
