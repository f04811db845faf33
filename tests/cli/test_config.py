import codecs
import os
import tomllib

import pytest
from loader.sandbox import finish


def test_show_gives_each_value_with_its_source(box):
    path = box.write(box.project / "tenplug.toml", "strict = true")
    lines = box.command("config", TENPLUG_BACKEND="CUDA, cpu").stdout.splitlines()
    assert [line.split() for line in lines] == [
        ["backend", "cuda,cpu", "TENPLUG_BACKEND"],
        ["strict", "true", str(path)],
        ["fallback", "warn", "default"],
        ["probe", "true", "default"],
        ["probe_timeout", "30", "default"],
        ["runtime_only", "false", "default"],
        ["float32_matmul_precision", "highest", "default"],
        ["deterministic", "false", "default"],
        ["winograd", "true", "default"],
    ]


def test_what_is_set_takes_effect_until_it_is_unset(box):
    box.install("toy", None)
    assert box.command("config", "set", "backend", "toy", "reference").stderr == ""
    assert box.user_settings.read_text() == 'backend = ["toy", "reference"]\n'
    assert box.command("config", "get", "backend").stdout == "toy,reference\n"
    assert box.choose().value == "toy"
    assert [box.command("config", "unset", "backend").returncode for _ in range(2)] == [0, 0]
    assert box.choose().value == "reference"


def test_the_rest_of_the_file_its_mode_and_its_link_are_kept(box):
    def encoded(text):
        return codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()

    real = box.write(box.root / "dotfiles/t.toml", encoded("# mine\nStrict = false  # why\n"))
    real.chmod(0o640)
    box.user_settings.parent.mkdir(parents=True)
    box.user_settings.symlink_to(real)
    box.command("config", "set", "strict", "yes")
    box.command("config", "set", "probe-timeout", "5")
    assert real.read_bytes() == encoded("# mine\nStrict = true  # why\nprobe_timeout = 5\n")
    assert real.stat().st_mode & 0o777 == 0o640
    assert list(real.parent.iterdir()) == [real]


def test_project_edits_the_nearest_projects_table(box):
    text = "[tool.tenplug]\nstrict = %s\n\n[tool.mypy]\nstrict = false # theirs\n"
    path = box.write(box.project / "pyproject.toml", text % "false")
    box.command("config", "set", "--project", "strict", "1")
    assert path.read_text() == text % "true"
    box.command("config", "unset", "--project", "strict")
    assert tomllib.loads(path.read_text()) == {"tool": {"tenplug": {}, "mypy": {"strict": False}}}


def test_a_wrong_value_or_key_in_the_file_can_be_mended(box):
    box.write(box.user_settings, 'strict = "maybe"\nbakend = "cpu"\n')
    box.command("config", "unset", "bakend")
    box.command("config", "set", "strict", "off")
    assert box.user_settings.read_text() == "strict = false\n"


@pytest.mark.parametrize(
    ("content", "arguments", "error"),
    [
        ("", "set stirct 1", "Did you mean 'strict'?"),
        ("", "unset stirct", "Did you mean 'strict'?"),
        ("", "set fallback never", "'warn', 'allow' or 'error'"),
        ("# mine\nbackend = cpu", "set strict 1", "line 2"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(box, content, arguments, error):
    box.write(box.user_settings, content)
    process = box.command("config", *arguments.split())
    [line] = process.stderr.splitlines()
    assert (process.returncode, box.user_settings.read_text()) == (1, content)
    assert line.startswith("tenplug: error: ")
    assert error in line


def test_a_write_that_fails_leaves_the_old_file(box):
    box.write(box.user_settings, "strict = true\n")
    program = (
        "import resource, sys; from tenplug.cli import main;"
        " resource.setrlimit(resource.RLIMIT_FSIZE, (4, 4)); sys.exit(main(sys.argv[1:]))"
    )
    process = box.run("-B", "-c", program, "config", "set", "probe", "off")
    assert "cannot be written: File too large" in process.stderr
    assert box.user_settings.read_text() == "strict = true\n"
    assert list(box.user_settings.parent.iterdir()) == [box.user_settings]


def test_edits_at_the_same_time_all_land(box):
    wanted = {"backend": "reference", "strict": True, "fallback": "allow", "probe_timeout": 9}
    edits = [box.start("-m", "tenplug", "config", "set", *pair) for pair in wanted.items()]
    assert [finish(edit).returncode for edit in edits] == [0] * 4
    assert tomllib.loads(box.user_settings.read_text()) == wanted


def test_a_setting_that_will_not_do_what_was_meant_gets_a_warning(box):
    stderr = box.command("config", "set", "backend", "cdua", TENPLUG_BACKEND="cpu").stderr
    assert "Did you mean 'cuda'?" in stderr
    assert "TENPLUG_BACKEND sets backend to cpu" in stderr


def test_a_file_keeps_its_owner_or_refuses_if_it_is_read_only(box):
    path = box.write(box.user_settings, "strict = false\n")
    path.chmod(0o444)
    if privileged := os.geteuid() == 0:
        os.chown(path, 1234, 1234)
    before = path.stat()
    process = box.command("config", "set", "strict", "true")
    assert (process.returncode == 0, "true" in path.read_text()) == (privileged, privileged)
    assert (path.stat().st_uid, path.stat().st_gid) == (before.st_uid, before.st_gid)
