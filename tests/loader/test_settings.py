"""Where settings come from, and the forms that they arrive in."""

import codecs

import pytest

CLEAN = 'backend = ["cuda", "cpu"]\nstrict = true\n'
BOTH = "[loader.setting('backend'), loader.setting('strict')]"


def test_the_first_source_that_has_a_setting_wins(box):
    for name in ("code", "variable", "near", "far", "user"):
        box.install(name, None)
    box.install("cpu", 10)
    near = box.write(box.project / "tenplug.toml", 'backend = "near"')
    far = box.write(box.project / "pyproject.toml", '[tool.tenplug]\nbackend = "far"')
    box.write(box.user_settings, 'backend = "user"\nfallback = "error"')
    assert box.choose("loader.use('code')", TENPLUG_BACKEND="variable").value == "code"
    assert box.choose(TENPLUG_BACKEND="variable").value == "variable"
    assert box.evaluate("loader.setting('fallback')").value == "error"
    for expected, file in (("near", near), ("far", far), ("user", box.user_settings)):
        assert box.choose().value == expected
        file.unlink()
    assert box.choose().value == "cpu"


def test_the_search_goes_up_past_pyprojects_that_do_not_configure_tenplug(box):
    box.write(box.root / "tenplug.toml", CLEAN)
    box.write(box.project / "pyproject.toml", '[project]\ndependencies = ["tenplug"]\nbroken =')
    assert box.evaluate(BOTH).value == [["cuda", "cpu"], True]


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        f"# réglages\n{CLEAN}".encode("cp1252"),
        'Backend = " CUDA , cpu "\nSTRICT = "yes"',
        f"[tool.tenplug]\n{CLEAN}",
        f"[tenplug]\n{CLEAN}",
    ],
    ids=["bom-crlf", "cr", "utf-16", "cp1252", "sloppy", "tool-header", "header"],
)
def test_files_read_as_their_clean_form(box, content):
    box.write(box.project / "tenplug.toml", content)
    outcome = box.evaluate(BOTH)
    assert (outcome.value, outcome.warnings) == ([["cuda", "cpu"], True], [])


@pytest.mark.parametrize("text", [" CUDA , cpu ", "cuda cpu\r", '"cuda,cpu,"', "gpu;cpu"])
def test_variables_read_as_their_clean_form(box, text):
    box.install("cuda", None)
    outcome = box.choose(TENPLUG_BACKEND=text, TENPLUG_STRICT=" True ")
    assert (outcome.value, outcome.warnings) == ("cuda", [])


def test_an_empty_variable_is_unset(box):
    box.write(box.project / "tenplug.toml", CLEAN)
    outcome = box.evaluate(BOTH, TENPLUG_BACKEND="", TENPLUG_STRICT=" ")
    assert outcome.value == [["cuda", "cpu"], True]


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"),
    [
        ("tenplug.toml", "strict = true\nbackend = cpu\n", 2, "'backend = cpu' is not valid TOML"),
        ("tenplug.toml", '\nbackend = ["cpu"\n', 2, "not valid TOML"),
        ("tenplug.toml", '# strict = 1\r\nstrict = "maybe"\r\n', 2, "true or false"),
        ("tenplug.toml", "backend = 3", 1, "a name or a list of names, not 3"),
        ("tenplug.toml", 'backend = "./evil.so"', 1, "never a path"),
        ("tenplug.toml", "probe_timeout = 0", 1, "a positive number of seconds"),
        ("tenplug.toml", "strict = true\nStrict = false", 2, "strict is set twice"),
        ("pyproject.toml", "[tool.mypy]\nstrict = true\n[tool.tenplug]\nstrict = 2", 4, "not 2"),
        ("pyproject.toml", '[tool]\ntenplug = "cpu"', 2, "must be a table"),
    ],
)
def test_a_broken_file_gives_its_path_and_line(box, name, content, line, cause):
    path = box.write(box.project / name, content)
    error = box.choose().error
    assert error.startswith(f"SettingsError: {path}, line {line}: ")
    assert cause in error


def test_a_wrong_variable_is_named(box):
    assert box.evaluate("loader.setting('fallback')", TENPLUG_FALLBACK="never").error == (
        "SettingsError: TENPLUG_FALLBACK: fallback must be 'warn', 'allow' or 'error', not 'never'."
    )


def test_a_misspelt_key_is_pointed_out(box):
    box.write(box.project / "tenplug.toml", "\nstirct = true")
    warning = box.evaluate(BOTH).warning
    assert "line 2: there is no setting 'stirct'. Did you mean 'strict'?" in warning


def test_variables_are_read_live_and_files_again_by_use(box):
    setup = """
        seen = [loader.setting("fallback")]
        with open("tenplug.toml", "w") as file:
            file.write("fallback = 'allow'")
        seen.append(loader.setting("fallback"))
        loader.use("reference")
        seen.append(loader.setting("fallback"))
        os.environ["TENPLUG_FALLBACK"] = "ERROR"
        seen.append(loader.setting("fallback"))
    """
    assert box.evaluate("seen", setup).value == ["warn", "warn", "allow", "error"]


def test_a_deleted_working_directory_is_no_obstacle(box):
    box.install("toy")
    assert box.choose("os.rmdir(os.getcwd())").value == "toy"


def test_xdg_variables_move_the_users_files(box):
    box.install("toy", None)
    box.write(box.root / "config/tenplug/tenplug.toml", 'backend = "toy"')
    outcome = box.choose(XDG_CONFIG_HOME=box.root / "config", XDG_CACHE_HOME=box.root / "cache")
    assert outcome.value == "toy"
    assert len(list((box.root / "cache/tenplug").iterdir())) == 1
    assert list(box.home.iterdir()) == []


@pytest.mark.parametrize(
    "content",
    [
        "tool = {other = 1, tenplug = {strict = true}}",
        "tool = {tenplug.strict = true}",
        "tool.tenplug.strict = true",
        "[tool]\ntenplug = {strict = true}",
    ],
)
def test_a_pyproject_may_spell_the_table_in_any_way(box, content):
    box.write(box.project / "pyproject.toml", content)
    assert box.evaluate("loader.setting('strict')").value is True
