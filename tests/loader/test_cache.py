"""A plugin is probed again when something that bears on it changes, and only then."""

import os
import shutil

import pytest
from loader.sandbox import NO_DEVICE, PRELUDE, SEGFAULT, finish

LATER = "import time; now = time.time; time.time = lambda: now() + 3600"


def probes(box, setup="", **variables):
    """Return how many children one more start costs."""
    before = len(box.pids("toy", "import"))
    box.evaluate("[loader.describe('toy').state for _ in range(2)]", setup, **variables)
    return len(box.pids("toy", "import")) - before


@pytest.mark.parametrize("preflight", ["pass", NO_DEVICE])
def test_a_working_plugin_and_absent_hardware_are_remembered_for_good(box, preflight):
    box.install("toy", preflight=preflight)
    assert [probes(box), probes(box), probes(box, LATER)] == [1, 0, 0]


@pytest.mark.parametrize("code", [SEGFAULT, NO_DEVICE])
def test_a_crash_or_a_refusal_at_import_is_remembered_for_some_minutes(box, code):
    box.install("toy", at_import=code)
    assert [probes(box), probes(box), probes(box, LATER)] == [1, 0, 1]


def test_an_old_crash_below_the_chosen_backend_costs_no_child(box):
    box.install("toy", 5, hal=SEGFAULT)
    box.install("cpu", 10)
    assert box.status("toy")["state"] == "crashed"
    assert [box.choose().value, box.choose(LATER).value] == ["cpu", "cpu"]
    assert len(box.pids("toy", "import")) == 1


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_reinstalling_or_upgrading_voids_it(box, version):
    box.install("toy")
    assert box.choose().value == "toy"
    box.install("toy", version=version, hal=SEGFAULT)
    assert box.choose().value == "reference"
    box.install("toy", version=version)
    assert box.choose().value == "toy"


def test_editing_an_editable_install_voids_it(box):
    package = box.install("toy", hal="from toy_toy.deep import native")
    module = box.write(box.root / "src/toy_toy/deep/native.py", "")
    shutil.move(package / "__init__.py", box.root / "src/toy_toy")
    package.rmdir()
    box.write(box.site / "toy.pth", str(box.root / "src"))
    assert [probes(box), probes(box)] == [1, 0]
    module.write_text(f"import ctypes; {SEGFAULT}")
    assert box.status("toy")["state"] == "crashed"


def test_installing_a_missing_dependency_voids_it(box):
    box.install("toy", at_import="import toy_sdk")
    assert box.status("toy")["state"] == "broken"
    box.install("sdk", None)
    assert box.status("toy")["state"] == "available"


def test_each_value_of_a_declared_variable_has_its_own_entry(box):
    box.install("toy", info="environment=('TOYS',)")
    assert [probes(box, TOYS=visible) for visible in (0, 1, 0, 1)] == [1, 1, 0, 0]
    assert probes(box, TOYS=0, UNRELATED=1) == 0


def test_a_declared_file_that_appears_voids_it(box):
    node = box.root / "toy0"
    check = f"if not os.path.exists({str(node)!r}): {NO_DEVICE}"
    box.install("toy", info=f"files=({str(node)!r},)", preflight=check)
    assert box.status("toy")["state"] == "no device"
    node.touch()
    assert box.status("toy")["state"] == "available"


def test_a_driver_that_is_installed_or_replaced_voids_it(box):
    driver = box.root / "driver/libtoy.so.1"
    box.install("toy", hal=f"load_library('libtoy.so.1', search=['{driver.parent}'], driver=True)")
    assert box.status("toy")["state"] == "no driver"
    box.compile(driver, "")
    assert box.status("toy")["state"] == "available"
    box.compile(driver, "__attribute__((constructor)) void start() { __builtin_trap(); }")
    assert box.status("toy")["state"] == "crashed"


def test_replacing_a_library_that_the_plugin_loads_by_itself_voids_it(box):
    library = box.compile(box.root / "libtoy.so", "")
    box.install("toy", hal=f"ctypes.CDLL({str(library)!r})")
    assert box.status("toy")["state"] == "available"
    box.compile(library, "__attribute__((constructor)) void start() { __builtin_trap(); }")
    assert box.status("toy")["state"] == "crashed"


def test_a_driver_that_appears_on_the_linkers_path_voids_it(box):
    box.install("toy", hal="load_library('libtoy.so.1', driver=True)")
    folder = box.root / "driver"
    assert box.status("toy", LD_LIBRARY_PATH=folder)["state"] == "no driver"
    box.compile(folder / "libtoy.so.1", "")
    assert box.status("toy", LD_LIBRARY_PATH=folder)["state"] == "available"
    box.write(folder / "notes.txt", "")
    assert probes(box, LD_LIBRARY_PATH=folder) == 0


@pytest.mark.parametrize("shadowed", ["libtoy.so", "libsdk.so"])
def test_a_library_that_shadows_one_in_use_voids_it(box, shadowed):
    needed = box.compile(box.root / "b/libsdk.so", "int answer() { return 1; }")
    box.compile(box.root / "b/libtoy.so", "int answer(); int ask() { return answer(); }", needed)
    box.install("toy", hal="load_library('libtoy.so')")
    path = f"{box.root}/a:{box.root}/b"
    assert box.status("toy", LD_LIBRARY_PATH=path)["state"] == "available"
    trap = "__attribute__((constructor)) int answer() { __builtin_trap(); }"
    box.compile(box.root / "a" / shadowed, trap)
    assert box.status("toy", LD_LIBRARY_PATH=path)["state"] == "crashed"


def test_editing_a_module_outside_the_plugins_package_voids_it(box):
    module = box.write(box.site / "toy_extras.py", "")
    box.install("toy", hal="import toy_extras")
    assert [probes(box), probes(box)] == [1, 0]
    module.write_text(f"import ctypes; {SEGFAULT}")
    assert box.status("toy")["state"] == "crashed"


def test_a_device_that_would_not_open_is_tried_again_after_some_minutes(box):
    box.install("toy", extra=f"def busy(self, index): {NO_DEVICE}\nToyHal.open = busy")
    assert [probes(box), probes(box), probes(box, LATER)] == [1, 0, 1]


def test_metadata_beside_the_script_does_not_count(box):
    box.install("toy")
    (box.site / "app-1.0.dist-info").mkdir()
    assert probes(box) == 1
    for name in ("app", "other"):
        (box.project / f"{name}.egg-info").mkdir()
    assert probes(box) == 0


def test_it_does_for_a_plugin_that_lives_there(box):
    box.install("toy", site=box.project)
    assert [probes(box), probes(box)] == [1, 0]
    (box.project / "sdk-1.0.dist-info").mkdir()
    assert probes(box) == 1


def test_the_doctor_drops_the_failures_of_other_environments_and_a_start_does_not(box):
    box.install("toy", info="environment=('TOYS',)", preflight=NO_DEVICE)
    assert [probes(box, TOYS=visible) for visible in (0, 1, 0, 1)] == [1, 1, 0, 0]
    box.command("doctor", TOYS=0)
    assert [probes(box, TOYS=visible) for visible in (0, 1)] == [0, 1]


def test_a_read_only_entry_in_a_writable_folder_is_replaced(box):
    box.install("toy")
    probes(box)
    [entry] = box.cache.iterdir()
    entry.chmod(0o444)
    box.install("toy", version="1.1")
    assert [probes(box), probes(box)] == [1, 0]


def test_a_cache_filled_in_an_image_survives_the_rounding_of_file_times(box):
    source = box.install("toy") / "__init__.py"
    cache = box.root / "baked"
    assert box.command("doctor", TENPLUG_CACHE_DIR=cache).returncode == 0
    # The test cannot round the system's files, so the process is shown rounded times instead.
    setup = """
        import types
        def rounded(path, stat=os.stat, **options):
            status = stat(path, **options)
            fields = {name: getattr(status, name) for name in dir(status) if name[:3] == "st_"}
            return types.SimpleNamespace(**fields | {"st_mtime_ns": status[8] * 10**9})
        os.stat = rounded
    """
    assert probes(box, setup, TENPLUG_CACHE_DIR=cache) == 0
    os.utime(source, (1, 1))
    assert probes(box, setup, TENPLUG_CACHE_DIR=cache) == 1


def test_a_hit_writes_nothing(box):
    box.install("toy")
    probes(box)
    [entry] = box.cache.iterdir()
    before = entry.stat().st_ino, entry.stat().st_mtime_ns, box.cache.stat().st_mtime_ns
    assert probes(box) == 0
    assert (entry.stat().st_ino, entry.stat().st_mtime_ns, box.cache.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b'"state"', b'"stale"'),
        lambda data: b"\xff" + data,
    ],
    ids=["empty", "cut", "altered", "binary"],
)
def test_a_damaged_entry_is_replaced(box, damage):
    box.install("toy")
    probes(box)
    [entry] = box.cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [probes(box), probes(box)] == [1, 0]


def test_without_a_place_to_write_each_process_probes_once(box):
    box.install("toy")
    file = box.write(box.root / "file", "")
    no_account = "import pwd; pwd.getpwuid = {}.__getitem__"
    assert probes(box, HOME=file) == 1
    assert probes(box, no_account, HOME=None) == 1
    assert probes(box, TENPLUG_CACHE_DIR=file / "cache") == 1
    assert box.choose(no_account, HOME=None).value == "toy"
    assert list(box.project.iterdir()) == []


def test_sixteen_processes_start_at_once_on_an_empty_home(box):
    box.install("toy")
    processes = [box.start("-c", PRELUDE + "print(loader.selected().name)") for _ in range(16)]
    results = [finish(process) for process in processes]
    assert {(result.stdout, result.stderr) for result in results} == {("toy\n", "")}
    assert len(list(box.cache.iterdir())) == 1
    assert probes(box) == 0
