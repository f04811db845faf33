"""No plugin can take the user's process down with it."""

import fcntl
import signal
import time

import pytest
from loader.sandbox import NO_DEVICE, PRELUDE, SEGFAULT, finish

HANG = "time.sleep(600)"


@pytest.fixture
def box(box):
    box.install("cpu", 10)
    return box


@pytest.mark.parametrize(
    ("gap", "stage"),
    [
        ("at_import", "importing toy_toy"),
        ("preflight", "tenplug_preflight"),
        ("hal", "tenplug_hal"),
    ],
)
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise ValueError('no firmware')", "ValueError: no firmware"),
        ("sys.exit(3)", "SystemExit: 3"),
        ("os._exit(0)", "exited with status 0"),
        ("print('bad magic', flush=True); os.abort()", "after printing 'bad magic'"),
        (SEGFAULT, "SIGSEGV"),
    ],
)
def test_a_failure_at_any_stage_is_a_failover_with_its_cause(box, gap, stage, code, cause):
    box.install("toy", **{gap: code})
    outcome = box.choose(TENPLUG_BACKEND="toy")
    assert outcome.value == "cpu"
    assert cause in outcome.warning
    assert stage in outcome.warning
    [only_attempt] = box.pids("toy", "import")
    assert only_attempt != outcome.pid


def test_an_illegal_instruction_in_a_library(box):
    trap = '#ifdef __x86_64__\nasm("ud2");\n#else\nasm(".word 0");\n#endif\n'
    source = f"__attribute__((constructor)) void start() {{\n{trap}}}"
    box.install("toy", hal=f"load_library({str(box.compile(box.root / 'libtoy.so', source))!r})")
    status = box.status("toy")
    assert status["state"] == "crashed"
    assert "SIGILL (illegal instruction" in status["reason"]
    assert "made for this processor" in status["fix"]


def test_a_crash_while_listing_devices(box):
    box.install("toy", extra=f"ToyHal.devices = lambda self: {SEGFAULT}")
    assert box.status("toy")["reason"].endswith("while listing its devices")


@pytest.mark.parametrize(
    ("method", "code", "cause"),
    [
        ("open", SEGFAULT, "SIGSEGV (segmentation fault) while opening device 0"),
        ("open", NO_DEVICE, "no toy is plugged in"),
        ("allocate", "raise MemoryError('full')", "MemoryError: full"),
        ("upload", SEGFAULT, "while copying to and from device 0"),
        ("download", "pass", "gave back other bytes"),
    ],
)
def test_a_device_that_fails_at_first_use_is_a_failover(box, method, code, cause):
    box.install("toy", extra=f"def fail(*arguments): {code}\nToyHal.{method} = fail")
    outcome = box.choose(TENPLUG_BACKEND="toy")
    assert outcome.value == "cpu"
    assert cause in outcome.warning
    assert box.command("doctor", "--require", "toy").returncode == 1


def test_auto_does_not_start_a_plugin_below_one_that_works(box):
    box.install("below", 5, preflight=f"note('preflight'); {HANG}")
    assert box.choose().value == "cpu"
    assert box.pids("below", "preflight") == []


def test_a_hang_is_a_failover_and_leaves_no_process(box):
    lock = box.write(box.root / "lock", "")
    hold = f"import fcntl; file = open({str(lock)!r}); fcntl.flock(file, fcntl.LOCK_EX)"
    box.install("toy", hal=f"{hold}; signal.signal(15, signal.SIG_IGN); os.fork(); {HANG}")
    outcome = box.choose(TENPLUG_BACKEND="toy,reference", TENPLUG_PROBE_TIMEOUT=2)
    assert outcome.value == "reference"
    assert "timed out after 2 s" in outcome.warning
    assert "TENPLUG_PROBE_TIMEOUT" in outcome.warning
    assert is_released(lock)


def test_a_longer_timeout_tries_again(box):
    assert box.status("cpu", TENPLUG_PROBE_TIMEOUT=0.001)["state"] == "crashed"
    assert box.status("cpu")["state"] == "available"


def test_noise_threads_and_helpers_of_a_plugin_do_not_upset_the_probe(box):
    noise = "os.write(1, b'\\xff{' * 200_000); os.write(2, b'x' * 200_000)"
    thread = "import threading; threading.Thread(target=time.sleep, args=[600]).start()"
    box.install("toy", hal=f"{noise}; {thread}; os.fork() or {HANG}")
    box.write(box.site / "sitecustomize.py", "print('welcome', end='')")
    assert box.status("toy")["state"] == "available"


@pytest.mark.parametrize("probe", [1, 0])
def test_an_interrupt_inside_a_plugin_is_no_failover_and_is_not_remembered(box, probe):
    box.install("toy", hal="if 'STOP' in os.environ: raise KeyboardInterrupt")
    assert box.choose(STOP=1, TENPLUG_PROBE=probe).error.startswith("KeyboardInterrupt")
    assert box.choose(TENPLUG_PROBE=probe).value == "toy"


def test_ctrl_c_during_the_probe_stops_the_program_and_the_child(box):
    lock = box.write(box.root / "lock", "")
    hold = f"import fcntl; file = open({str(lock)!r}); fcntl.flock(file, fcntl.LOCK_EX)"
    box.install("toy", hal=f"{hold}; note('hanging'); {HANG}")
    process = box.start("-c", PRELUDE + "loader.selected()")
    while not box.pids("toy", "hanging") and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert finish(process).stderr.endswith("KeyboardInterrupt\n")
    assert is_released(lock)


def test_a_plugin_that_is_not_chosen_is_never_imported_here(box):
    box.install("slow", 5)
    box.install("absent", preflight=NO_DEVICE)
    outcome = box.evaluate("[loader.selected().name, len(loader.backends())]")
    assert outcome.value == ["cpu", 4]
    assert outcome.pid not in box.pids("slow", "import") + box.pids("absent", "import")


def test_devices_are_known_without_loading_the_backend(box):
    outcome = box.evaluate("[vars(loader.describe('cpu')), loader.loaded()]")
    status, loaded = outcome.value
    assert status["devices"] == [["Toy", 2**31, "toy1", [1, 2], {"lanes": 4}]]
    assert (status["architectures"], status["distribution"], loaded) == (["toy1"], "toy-cpu", [])
    assert outcome.pid not in box.pids("cpu", "import")


def test_a_status_is_the_same_from_the_child_and_from_this_process(box):
    assert box.evaluate("loader.describe('cpu') == loader.use('cpu')").value is True


@pytest.mark.parametrize(
    "setup",
    [
        "os.environ['TENPLUG_PROBE'] = 'off'",
        "sys.frozen = True",
        "sys.executable = ''",
        "sys.executable = '/bin/sh'",
        "sys.executable = os.getcwd() + '/python'",
    ],
)
def test_without_a_child_plugins_are_tried_here(box, setup):
    box.install("toy", hal="sys.exit('no firmware')")
    box.install("slow", 5)
    outcome = box.choose(setup)
    assert outcome.value == "cpu"
    assert "no firmware" in outcome.warning
    assert box.pids("toy", "hal") == box.pids("cpu", "hal") == [outcome.pid]
    assert box.pids("slow", "hal") == []


def test_a_daemon_without_input_that_ignores_its_children(box):
    box.install("toy", hal=SEGFAULT)
    setup = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.close(0)"
    outcome = box.choose(setup)
    assert outcome.value == "cpu"
    assert "SIGSEGV" in outcome.warning
    box.install("toy", hal="os._exit(3)")
    assert "it ended while running tenplug_hal" in box.choose(setup).warning


def test_the_child_does_not_run_the_users_script(box):
    script = "from tenplug import loader; print(loader.selected().name, file=open('ran', 'a'))"
    box.run(box.write(box.project / "unguarded.py", script))
    assert (box.project / "ran").read_text() == "cpu\n"


def is_released(lock):
    """Return whether every process that holds a lock on the file has ended or soon does."""
    with lock.open() as file:
        for _ in range(1500):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.02)
            else:
                return True
    return False
