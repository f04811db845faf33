import json

import pytest
from loader.sandbox import NO_DEVICE, SEGFAULT


@pytest.fixture
def box(box):
    box.install("cpu", 10, hal="load_library('libextra.so', optional=True)")
    return box


def report(box, *arguments, **variables):
    process = box.command("doctor", "--json", *arguments, **variables)
    document = json.loads(process.stdout)
    assert process.returncode == (0 if document["ok"] else 1)
    return document


def test_every_state_is_told_apart_even_with_the_probe_off(box):
    box.install("empty", preflight=NO_DEVICE)
    box.install("driverless", hal="load_library('libtoy.so.1', driver=True)")
    box.install("future", info="contract=9")
    box.install("faulty", hal="print('noise'); 1 / 0")
    box.install("fatal", at_import=SEGFAULT)
    document = report(box, TENPLUG_PROBE=0)
    assert {backend["name"]: backend["state"] for backend in document["backends"]} == {
        "cpu": "available",
        "reference": "available",
        "cuda": "not installed",
        "ascend": "not installed",
        "tensorflow": "not installed",
        "mindspore": "not installed",
        "paddle": "not installed",
        "empty": "no device",
        "driverless": "no driver",
        "future": "wrong version",
        "faulty": "broken",
        "fatal": "crashed",
    }
    for backend in document["backends"]:
        assert bool(backend["reason"] and backend["fix"]) == (backend["state"] != "available")
    assert (document["chosen"], document["chosen_by"]) == ("cpu", "default")
    assert len(document["warnings"]) == 3


def test_the_text_has_devices_causes_fixes_and_the_deciding_setting(box):
    box.install("toy", hal="1 / 0")
    settings = box.write(box.project / "tenplug.toml", 'backend = "toy,cpu"')
    process = box.command("doctor")
    assert (process.returncode, process.stderr) == (0, "")
    text = " ".join(process.stdout.split())
    for expected in (
        "✓ cpu 1.0 available, chosen plugin toy-cpu, contract 1, priority 10",
        "device 0 Toy, toy1, capability 1.2, 2.0 GiB",
        "library not loaded: libextra.so was not found",
        "✗ toy 1.0 broken",
        "cause while running tenplug_hal, it raised ZeroDivisionError",
        "fix Reinstall or remove toy-toy",
        "in tenplug_hal",
        f"cpu is chosen by {settings}, which asks for toy,cpu.",
    ):
        assert expected in text
    assert "\x1b" not in text
    assert "pluggy" not in text


def test_output_that_must_be_ascii(box):
    box.install("toy", preflight="raise BackendUnavailable('Gerät fehlt')")
    text = box.command("doctor", PYTHONIOENCODING="ascii").stdout
    assert "+ cpu 1.0" in text
    assert "Ger\\xe4t fehlt" in text


@pytest.mark.parametrize(
    ("names", "unmet"),
    [("CPU", []), ("gpu", ["cuda"]), ("cpu,toy", ["toy"]), ("cdua", ["cdua"])],
)
def test_require_fails_unless_those_backends_work(box, names, unmet):
    box.install("toy", preflight=NO_DEVICE)
    document = report(box, "--require", names)
    assert (document["ok"], document["unmet"]) == (not unmet, unmet)


def test_the_reference_does_not_meet_a_requirement_for_cpu(box):
    box.uninstall("toy-cpu")
    process = box.command("doctor", "--require", "cpu")
    assert process.returncode == 1
    assert process.stderr.startswith("tenplug: error: cpu is required: its plugin is not installed")


def test_an_empty_requirement_does_not_pass(box):
    assert box.command("doctor", "--require", "").returncode == 2


def test_it_tries_afresh_and_later_starts_see_the_result(box):
    box.install("toy", preflight=f"if 'PLUGGED' not in os.environ: {NO_DEVICE}")
    assert box.choose().value == box.choose(PLUGGED=1).value == "cpu"
    assert report(box, PLUGGED=1)["chosen"] == "toy"
    assert box.choose(PLUGGED=1).value == "toy"


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ("backend = cpu", "line 1"),
        ('backend = "cdua"', "Did you mean 'cuda'?"),
        ('backend = "cuda"\nstrict = true', "strict mode"),
    ],
)
def test_settings_that_would_stop_a_program_are_reported_with_the_backends(box, settings, error):
    box.write(box.project / "tenplug.toml", settings)
    document = report(box)
    assert (document["ok"], document["chosen"]) == (False, None)
    [message] = document["errors"]
    assert error in message
    assert document["backends"][0]["state"] == "available"
    assert error in box.command("doctor").stdout
    required = box.command("doctor", "--require", "cpu")
    assert required.returncode == 1
    assert error in required.stderr
