import pytest

import tenplug


def test_version(box):
    assert box.command("--version").stdout == f"tenplug {tenplug.__version__}\n"


def test_no_command_lists_the_commands(box):
    process = box.command()
    assert process.returncode == 0
    assert all(command in process.stdout for command in ("demo", "doctor", "config", "run"))


@pytest.mark.parametrize("epochs", ["0", "-1", "two"])
def test_epochs_must_be_a_positive_number(box, epochs):
    process = box.command("demo", "--epochs", epochs)
    assert process.returncode == 2
    assert f"must be a positive whole number, not {epochs!r}" in process.stderr


def test_a_reader_that_leaves_early_causes_no_traceback(box):
    process = box.start("-m", "tenplug", "doctor")
    process.stdout.close()
    with process:
        assert process.stderr.read() == ""
