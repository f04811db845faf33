"""`load_library` and `load_extension`, on real libraries that are broken in real ways."""

import sys
import sysconfig

import pytest
from loader.sandbox import Sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builds ELF libraries")

ANSWER = "int answer() { return 42; }"
CALLER = "int answer(); int ask() { return answer(); }"
SETUP = """
    from tenplug.plugin import BackendUnavailable, load_extension, load_library
    def refusal(load, *arguments, **options):
        flags = sys.getdlopenflags()
        try:
            load(*arguments, **options)
        except BackendUnavailable as error:
            assert sys.getdlopenflags() == flags
            return error.state, str(error)
"""


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path)


def refusal(box, name, variables=None, **options):
    call = f"refusal(load_library, {str(name)!r}, **{options!r})"
    return box.evaluate(call, SETUP, **variables or {}).value


def link_to(library):
    return library, f"-Wl,-rpath,{library.parent}"


def for_another_processor(data):
    machine = 62 if data[18] == 183 else 183
    return data[:18] + bytes([machine]) + data[19:]


def extension(box, package, source, *flags):
    """Build `<package>._native`, whose `value` is what `ask()` returns."""
    box.write(box.site / package / "__init__.py", "")
    module = f"""}}
        #include <Python.h>
        extern "C" {{ {source}
        static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "_native"}};
        PyObject* PyInit__native() {{
            PyObject* module = PyModule_Create(&definition);
            PyModule_AddIntConstant(module, "value", ask());
            return module;
        }}"""
    include = f"-I{sysconfig.get_path('include')}"
    return box.compile(box.site / package / "_native.so", module, include, *flags)


def test_the_first_usable_copy_on_the_search_path_is_loaded(box):
    box.write(box.root / "b/libtoy.so", "not a library")
    box.compile(box.root / "c/libtoy.so", ANSWER)
    box.compile(box.root / "d/libtoy.so", "int answer() { return 0; }")
    search = [str(box.root / folder) for folder in "abcd"]
    assert box.evaluate(f"load_library('libtoy.so', search={search}).answer()", SETUP).value == 42


def test_the_systems_folders_come_last(box):
    box.compile(box.root / "lib/libtoy.so", ANSWER)
    call = "load_library('libtoy.so', search=['nowhere']).answer()"
    assert box.evaluate(call, SETUP, LD_LIBRARY_PATH=box.root / "lib").value == 42


def test_a_missing_library_is_named_with_the_paths_tried(box):
    variables = {"LD_LIBRARY_PATH": box.root / "b"}
    state, message = refusal(box, "libtoy.so.1", variables, search=[str(box.root / "a")])
    assert state == "broken"
    assert message.startswith(f"libtoy.so.1 was not found in {box.root}/a, {box.root}/b or the sys")


def test_a_missing_driver_is_absent_hardware_with_the_plugins_own_advice(box):
    state, message = refusal(box, "libtoy.so.1", driver=True, fix="Install toy-driver 5.")
    assert state == "no driver"
    assert message.endswith(". Install toy-driver 5.")


def test_a_missing_dependency_is_named_with_the_paths_tried(box):
    needed = box.compile(box.root / "sdk/libsdk.so.2", ANSWER)
    library = box.compile(box.root / "libtoy.so", CALLER, needed, "-Wl,-rpath,$ORIGIN/sdk")
    needed.unlink()
    state, message = refusal(box, library, driver=True)
    assert state == "broken"
    assert f"libsdk.so.2, which {library} needs, was not found in {needed.parent}" in message

    older = box.compile(box.root / "sdk/libsdk.so.1", ANSWER)
    state, message = refusal(box, library)
    assert state == "wrong version"
    assert f"only another version, {older}. Install libsdk.so.2." in message


@pytest.mark.parametrize(
    ("family", "fix"), [("SDK", "a newer libsdk.so"), ("GLIBCXX", "a newer libstdc++")]
)
def test_an_old_dependency_gives_the_version_found_and_the_one_needed(box, family, fix):
    def build(script):
        versions = box.write(box.root / "versions", script.replace("V", family))
        return box.compile(box.root / "libsdk.so", ANSWER, f"-Wl,--version-script={versions}")

    library = box.compile(box.root / "libtoy.so", CALLER, *link_to(build("V_3.99 { answer; };")))
    old = build("V_3.9 { answer; }; V_3.10 {};")
    state, message = refusal(box, library)
    assert state == "wrong version"
    assert f"version {family}_3.99 of libsdk.so, but {old} goes up to {family}_3.10" in message
    assert fix in message


def test_an_undefined_symbol_is_found_at_load_and_named(box):
    library = box.compile(box.root / "libtoy.so", CALLER)
    state, message = refusal(box, library)
    assert state == "wrong version"
    assert message.startswith(f"{library} needs the symbol answer")


def test_required_symbols_and_versions_are_checked(box):
    library = box.compile(box.root / "libtoy.so", ANSWER)
    state, message = refusal(box, library, symbols=["answer", "launch", "wait"])
    assert state == "wrong version"
    assert "lacks the symbols launch, wait." in message

    call = f"refusal(load_library, '{library}', version=(lambda l: divmod(l.answer(), 10), %s))"
    too_old, new_enough = box.evaluate(f"[{call % '(4, 3)'}, {call % '(4, 2)'}]", SETUP).value
    assert "is version 4.2, and 4.3 or newer is needed" in too_old[1]
    assert new_enough is None


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:10], "is cut short"),
        (lambda data: data[:100], "is cut short"),
        (lambda data: data[:2000], "is cut short"),
        (lambda data: b"<html>Not found</html>", "is not a shared library"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (for_another_processor, "is built for the wrong architecture"),
        (lambda data: data[:4] + b"\x01" + data[5:], "is built for the wrong architecture"),
    ],
)
def test_a_damaged_file_is_refused_before_it_is_loaded(box, damage, cause):
    library = box.compile(box.root / "libtoy.so", ANSWER)
    library.write_bytes(damage(library.read_bytes()))
    state, message = refusal(box, library)
    assert state == "broken"
    assert message.startswith(f"{library} {cause}")


def test_a_dependency_for_another_processor_is_not_called_missing(box):
    needed = box.compile(box.root / "libsdk.so", ANSWER)
    library = box.compile(box.root / "libtoy.so", CALLER, *link_to(needed))
    needed.write_bytes(for_another_processor(needed.read_bytes()))
    assert refusal(box, library)[1].startswith(f"{needed} is built for the wrong architecture")


def versions(box, *old_flags):
    """Build versions 1 and 2 of a library, and return a call that needs the second."""
    box.compile(box.root / "old/libsdk.so", "int answer() { return 1; }", *old_flags)
    box.compile(box.root / "new/libsdk.so", "int answer() { return 2; }")
    return "'libsdk.so', version=(lambda l: [l.answer()], [2])"


@pytest.mark.parametrize("search", [["../old", "../new"], ["../old"]])
def test_a_rejected_copy_does_not_stand_in_for_the_one_that_passes(box, search):
    arguments = versions(box)
    user = box.compile(box.root / "libtoy.so", CALLER, box.root / "new/libsdk.so")
    calls = f"[load_library({arguments}, search={search}).answer(), load_library('{user}').ask()]"
    assert box.evaluate(calls, SETUP, LD_LIBRARY_PATH=box.root / "new").value == [2, 2]


def test_a_rejected_copy_that_stays_loaded_ends_the_search(box):
    call = f"refusal(load_library, {versions(box, '-Wl,-z,nodelete')}, search=['../old', '../new'])"
    state, message = box.evaluate(call, SETUP).value
    assert state == "wrong version"
    assert message.startswith(f"{box.root}/old/libsdk.so is version 1")
    assert "cannot be unloaded" in message


def test_the_copy_that_the_linker_would_take_is_checked_first(box):
    data = box.compile(box.root / "whole/libtoy.so", ANSWER).read_bytes()
    box.write(box.root / "foreign/libtoy.so", for_another_processor(data))
    cut = box.write(box.root / "cut/libtoy.so", data[:2000])

    def along(*folders):
        path = ":".join(str(box.root / folder) for folder in folders)
        return refusal(box, "libtoy.so", {"LD_LIBRARY_PATH": path})

    assert along("foreign", "cut", "whole")[1].startswith(f"{cut} is cut short")
    assert along("foreign", "whole", "cut") is None


def test_an_optional_library_may_be_absent(box):
    assert box.evaluate("load_library('libtoy.so', optional=True) is None", SETUP).value is True


@pytest.mark.parametrize("shared", [False, True])
def test_symbols_are_shared_only_on_request(box, shared):
    provider = box.compile(box.root / "libsdk.so", ANSWER)
    library = box.compile(box.root / "libtoy.so", CALLER)
    setup = f"{SETUP}\n    load_library('{provider}', global_symbols={shared})"
    assert box.evaluate(f"refusal(load_library, '{library}') is None", setup).value is shared


def test_two_extensions_that_export_one_symbol_each_call_their_own(box):
    for package, value in (("one", 1), ("two", 2)):
        extension(box, package, f"int ask() {{ return {value}; }}")
    setup = f"{SETUP}\n    sys.setdlopenflags(flags := os.RTLD_GLOBAL | os.RTLD_LAZY)"
    values = "[load_extension(f'{name}._native').value for name in ('one', 'two')]"
    assert box.evaluate(f"[{values}, sys.getdlopenflags() == flags]", setup).value == [[1, 2], True]


def test_an_extension_uses_a_library_that_was_found_on_a_search_path(box):
    needed = box.compile(box.root / "sdk/libsdk.so", ANSWER)
    extension(box, "toy", CALLER, needed)
    call = "refusal(load_extension, 'toy._native', global_symbols=True)"
    assert box.evaluate(call, SETUP).value[1].startswith("libsdk.so, which")
    setup = f"{SETUP}\n    load_library('libsdk.so', search=['{needed.parent}'])"
    assert box.evaluate("load_extension('toy._native').value", setup).value == 42


@pytest.mark.parametrize(
    ("file", "state", "cause"),
    [
        ("other.py", "broken", "toy._native was not found in"),
        ("_native.so", "broken", "_native.so is empty"),
        ("_native.cpython-27-x86_64-linux-gnu.so", "wrong version", "built for another Python"),
    ],
)
def test_an_extension_that_is_not_there_for_this_python(box, file, state, cause):
    box.write(box.site / "toy/__init__.py", "")
    box.write(box.site / "toy" / file, "")
    found, message = box.evaluate("refusal(load_extension, 'toy._native')", SETUP).value
    assert found == state
    assert cause in message


def test_a_plugin_that_imports_its_extension_directly_gets_the_same_explanation(box):
    needed = box.compile(box.root / "sdk/libsdk.so", ANSWER)
    native = extension(box, "vendor", CALLER, *link_to(needed))
    needed.unlink()
    box.install("toy", hal="import vendor._native")
    warning = box.choose().warning
    assert f"libsdk.so, which {native} needs, was not found in {needed.parent}" in warning
