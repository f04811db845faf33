"""Plugins are found however they were installed, and whatever else is."""

import shutil

import pytest


def test_two_distributions_that_claim_one_name_are_both_named_and_neither_runs(box):
    box.install("toy", distribution="acme-toy")
    box.install("toy", distribution="zeta-toy")
    assert "claimed by acme-toy and zeta-toy" in box.choose().warning
    assert box.pids("toy", "import") == []


def test_no_plugin_can_take_the_place_of_the_reference(box):
    box.install("reference", distribution="usurper")
    outcome = box.evaluate("type(loader.load('reference').hal).__name__")
    assert (outcome.value, outcome.warnings) == ("NumPyHal", [])


def test_the_first_copy_of_a_distribution_hides_the_others(box):
    box.install("toy", version="2.0", site=box.root / "front")
    box.install("toy", version="1.0")
    status = box.status("toy", PYTHONPATH=box.root / "front")
    assert (status["state"], status["version"]) == ("available", "2.0")


def test_corrupt_distributions_do_not_break_discovery(box):
    box.install("toy")
    box.write(box.site / "a-1.dist-info/entry_points.txt", b"\xff\xfe[tenplug.backends\n\0=\n")
    box.write(box.site / "b-1.dist-info/entry_points.txt", "[console_scripts]\nno equals sign")
    box.write(box.site / "c-1.egg-info", "a file, not a folder")
    (box.site / "d-1.dist-info/entry_points.txt").mkdir(parents=True)
    (box.site / "e-1.dist-info").symlink_to("nowhere")
    outcome = box.choose(f"sys.path += [{str(box.site / 'c-1.egg-info')!r}, None, 'missing']")
    assert (outcome.value, outcome.warnings) == ("toy", [])


def test_metadata_whose_package_is_gone_is_a_broken_plugin(box):
    shutil.rmtree(box.install("toy"))
    assert "No module named 'toy_toy'" in box.choose().warning


@pytest.mark.parametrize("removed", ["one", "two"])
def test_removing_one_plugin_leaves_the_other(box, removed):
    box.install("one", 20)
    box.install("two", 30)
    assert box.choose().value == "two"
    box.uninstall(f"toy-{removed}")
    assert {box.choose().value, removed} == {"one", "two"}


def test_the_child_sees_what_was_added_to_the_path_at_run_time(box):
    box.install("toy", site=box.root / "extra")
    outcome = box.choose(f"loader.backends(); sys.path.append({str(box.root / 'extra')!r})")
    assert outcome.value == "toy"
    assert len(set(box.pids("toy", "hal"))) == 2


def test_a_plugin_in_a_zip_file(box):
    box.install("toy", site=box.root / "extra")
    archive = shutil.make_archive(box.root / "plugins", "zip", box.root / "extra")
    assert box.choose(PYTHONPATH=archive).value == "toy"


def test_an_entry_point_may_name_an_object(box):
    box.install("toy", extra="class outer: hooks = sys.modules[__name__]")
    entry = "[tenplug.backends]\r\n# a comment\r\nToy=toy_toy : outer.hooks [extra]\r\n"
    box.write(box.site / "toy_toy-1.0.dist-info/entry_points.txt", entry)
    assert box.choose().value == "toy"


def test_use_notices_a_plugin_installed_since_the_start(box):
    box.install("cpu", site=box.root / "extra")
    setup = f"""
        import shutil
        assert loader.load("cpu").name == loader.use("reference").name
        shutil.copytree({str(box.root / "extra")!r}, {str(box.site)!r}, dirs_exist_ok=True)
    """
    assert (
        box.evaluate("[loader.use('cpu').name, loader.load('cpu').name]", setup).value
        == ["cpu"] * 2
    )


def test_a_plugin_that_only_this_process_can_import_is_loaded_here(box):
    package = box.install("toy").rename(box.root / "hidden")
    setup = f"""
        import importlib.util
        class Finder:
            def find_spec(name, *_):
                if name == "toy_toy":
                    return importlib.util.spec_from_file_location(name, "{package}/__init__.py")
        sys.meta_path.append(Finder)
    """
    assert box.choose(setup).value == "toy"
