"""`tenplug check`: what it reports, in which forms, and what it refuses."""

import json
import re
import signal
import socket
import subprocess
import sys
import tempfile

import pytest

import tenplug as tp
from tenplug.cli import _check_formats
from tenplug.testing._catalogue import SECTIONS


def statuses(report):
    return {op: entry["status"] for op, entry in report["ops"].items()}


@pytest.fixture(scope="module")
def partial(kit):
    """The report on a backend with no `exp`, and a `log` that fetches its input."""
    ops = "add,exp,log,sigmoid,softmax,relu,inv,fft"
    return kit.report("planted", "--quick", "--op", ops, bugs=["no exp", "log on the host"])


@pytest.fixture(scope="module")
def failing(kit):
    return kit.report("planted", "--quick", "--op", "cos,sqrt", bugs=["overrun"])


def test_each_op_is_reported_by_where_it_ran(partial):
    assert statuses(partial) == {
        "add": "native",
        "relu": "decomposed",
        "exp": "host",
        "log": "host",
        "sigmoid": "host",
        "softmax": "host",
        "inv": "host",
        "fft": "not applicable",
    }
    assert partial["ignored_ops"] == ["teleport"]
    assert not partial["complete"]


def test_transfers_are_counted_through_the_hal(partial):
    ops = partial["ops"]
    assert ops["add"]["transfers"] == ops["relu"]["transfers"] == 0
    # On the host, an op downloads its input and uploads its result. This `log` only downloads.
    assert ops["inv"]["transfers"] == 2 * ops["inv"]["routes"]["float32"]["host"]
    assert ops["log"]["transfers"] == sum(ops["log"]["routes"]["float32"].values())


def test_the_kernel_that_would_remove_most_fallbacks_comes_first(partial):
    first, *others = partial["fallbacks"]
    assert (first["op"], first["dtypes"]) == ("exp", ["float32"])
    assert {"sigmoid", "softmax"} <= set(first["needed_by"])
    assert first["calls"] > max(each["calls"] for each in others)
    advice = "A kernel for exp (float32) would remove the most host fallbacks"
    assert advice in _check_formats.text(partial)
    assert advice in _check_formats.markdown(partial)


def test_dtypes_that_take_another_route_are_named(kit):
    report = kit.report("frozen", "--op", "sqrt")
    assert report["ops"]["sqrt"]["status"] == "native"
    assert report["ops"]["sqrt"]["dtypes"] == {
        **dict.fromkeys(["float16", "bfloat16", "float32"], "native"),
        "float64": "host",
        **dict.fromkeys(["complex64", "complex128"], "not applicable"),
    }
    assert re.search(r"sqrt +native .* on the host: float64", _check_formats.text(report))


def test_a_backend_without_kernels_passes_on_the_host(kit):
    report = kit.report("bare", "--quick", "--op", "add,relu", "--section", "hal,streams")
    assert report["passed"]
    assert statuses(report) == {"add": "host", "relu": "host"}
    assert report["sections"]["hal"]["status"] == "passed"
    assert report["sections"]["streams"]["status"] == "not applicable"
    assert set(report["sections"]["streams"]["skipped"].values()) == {"it has no Streams"}


def test_a_table_and_markdown_show_each_failure_with_its_reproducer(failing):
    text, markdown = _check_formats.text(failing), _check_formats.markdown(failing)
    assert re.search(r"(?m)^cos +wrong", text) and re.search(r"(?m)^sqrt +native", text)
    assert "| cos | wrong |" in markdown and "| sqrt | native |" in markdown
    assert re.search(r"FAILS \d of \d+ chosen cases .* Wrong: cos\.", text.splitlines()[-1])
    for failure in failing["failures"]:
        assert f"```python\n{failure['reproducer']}\n```" in markdown
        assert all(
            line in text for line in (failure["message"], *failure["reproducer"].split("\n"))
        )


@pytest.mark.parametrize(("options", "start"), [([], ""), (["--markdown"], "# ")])
def test_an_emulated_device_is_labelled_in_each_format(kit, failing, options, start):
    done = kit.check("planted", "--quick", "--op", "iota", *options)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(f"{start}planted (emulated) 1.0 on ")
    assert "planted (emulated) passes 1 chosen case " in done.stdout
    assert failing["emulated"]


def test_an_index_chooses_the_device(kit):
    report = kit.report("planted:1", "--quick", "--op", "cos", bugs=["overrun"])
    assert (report["device"]["name"], report["emulated"]) == ("Planted", False)
    assert '"planted:1"' in report["failures"][0]["reproducer"]


def test_several_workers_give_the_same_report(kit, failing):
    options = "--quick", "--op", "cos", "--op", "sqrt", "--jobs", "3"
    assert kit.report("planted", *options, bugs=["overrun"]) == failing


def test_the_users_settings_do_not_change_the_verdict(kit):
    settings = {
        "TENPLUG_BACKEND": "nothing",
        "TENPLUG_FALLBACK": "error",
        "TENPLUG_FLOAT32_MATMUL_PRECISION": "high",
    }
    assert kit.report("planted", "--quick", "--op", "inv,linear", **settings)["passed"]


@pytest.mark.parametrize(
    ("arguments", "bug", "complaint"),
    [
        ("plantde", "", "no plugin provides a backend named 'plantde'. Did you mean 'planted'?"),
        ("planted", "no driver", "planted is not usable: libplanted.so was not found. Install it."),
        ("planted:2", "", "planted has no device 2. Valid ids: 0, 1."),
        ("planted:x", "", "'planted:x' is not a backend's name and one index"),
        ("planted:1", "second device fails to open", "cannot check planted:1: .*is on fire"),
        ("planted --op sofmax", "", "there is no op 'sofmax'. Did you mean 'softmax'?"),
        ("planted --section gpu", "", "there is no section 'gpu'. There are hal, ops, streams"),
    ],
)
def test_what_cannot_be_checked_is_one_line_and_status_2(kit, arguments, bug, complaint):
    done = kit.check(*arguments.split(), bugs=[bug], TENPLUG_PROBE="1")
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(f"tenplug: error: {complaint}.*\n", done.stderr)


@pytest.mark.parametrize(
    ("bug", "said"),
    [("chatty", "opened\n"), ("abort at exit", "On its way out, the process crashed with SIGABRT")],
)
def test_what_a_plugin_prints_goes_to_stderr_and_spares_the_report(kit, bug, said):
    done = kit.check("planted", "--quick", "--op", "iota", "--json", bugs=[bug])
    assert json.loads(done.stdout)["ops"]["iota"]["status"] == "native"
    assert done.stderr.startswith(said)


def test_ctrl_c_ends_the_command_and_its_hanging_worker(kit):
    command = [sys.executable, "-m", "tenplug", "check", "planted", "--op", "nextafter"]
    with socket.socket(socket.AF_UNIX) as listener, tempfile.TemporaryDirectory() as folder:
        listener.bind(address := f"{folder}/hanging")
        listener.listen()
        listener.settimeout(300)
        environment = kit.environment(["hang"], PLANTED_HANG_SOCKET=address)
        with (
            subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process,
            listener.accept()[0] as worker,
        ):
            process.send_signal(signal.SIGINT)
            assert (process.wait(), process.stderr.read()) == (130, b"")
            worker.settimeout(60)
            assert worker.recv(1) == b""  # Its end closes the connection.


def test_a_run_in_which_nothing_applies_is_not_called_a_pass(kit):
    done = kit.check("reference", "--section", "sharing", "--timeout", "9" * 20)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith(
        "reference was not tried: none of the chosen cases applies to it.\n"
    )


def test_the_help_names_every_section(kit):
    assert ", ".join(SECTIONS) in " ".join(kit.check("--help").stdout.split())


def test_the_kit_imports_no_test_tool_and_loads_no_backend(kit):
    source = """if True:
        import sys, tenplug.cli._check, tenplug.testing._pool, tenplug.testing._report
        print({"pytest", "torch", "hypothesis"} & set(sys.modules), tenplug.loader.loaded())
    """
    assert kit.python("-c", source).stdout == "set() []\n"


def test_the_report_says_what_was_checked(partial):
    said = [partial[key] for key in ("tenplug", "backend", "version", "depth")]
    assert said == [tp.__version__, "planted", "1.0", "quick"]
