"""Kernels are compiled once for all shapes and all processes."""

import pytest

SCRIPT = """
    print((tp.ones(5) + tp.ones(5)).sum().item(), loaded("libnvrtc"))
"""


@pytest.fixture
def run(playing, tmp_path):
    return lambda script=SCRIPT, **options: playing(script, TENPLUG_CACHE_DIR=tmp_path, **options)


def entries(folder):
    return sorted(folder.glob("kernels/cuda/*"))


def test_with_the_cache_warm_the_compiler_is_not_loaded(run):
    assert [run(), run()] == ["10.0 True", "10.0 False"]


def test_new_shapes_layouts_and_numbers_need_no_new_kernel(run, tmp_path):
    run()
    before = entries(tmp_path)
    script = """
        x = tp.ones((7, 9, 300))
        for y in (x.mT, x[1:, ::2, 1:], x[:1].expand(7, 9, 300)):
            assert (y + y[:1] + 2).sum(0).ndim == 2
        print(loaded("libnvrtc"))
    """
    assert run(script) == "False"
    assert entries(tmp_path) == before


@pytest.mark.parametrize("keep", [0, 0.5])
def test_an_entry_that_is_cut_short_is_compiled_again(run, tmp_path, keep):
    run()
    for path in entries(tmp_path):
        path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    assert [run(), run()] == ["10.0 True", "10.0 False"]


def test_another_architecture_has_entries_of_its_own(run, tmp_path):
    run()
    count = len(entries(tmp_path))
    assert run(capability="8.0") == "10.0 True"
    assert len(entries(tmp_path)) == 2 * count


def test_a_cache_that_cannot_be_written_only_costs_time(run, tmp_path):
    (tmp_path / "kernels").write_text("a file in the folder's place")
    assert [run(), run()] == ["10.0 True", "10.0 True"]


def test_a_compiled_function_compiles_only_the_kernels_that_it_launches(run, tmp_path):
    script = """
        x = tp.asarray([0.0, 0.0])
        print(tp.compile(lambda x: (x.sin().exp() + 1).sum())(x).item())
    """
    assert run(script) == "4.0"
    assert [path.name.partition("-")[0] for path in entries(tmp_path)] == ["Map", "Reduce"]


def test_kernels_compile_while_python_exits(run):
    script = """
        import atexit
        x = tp.asarray(np.ones(50_000, np.float32))
        atexit.register(lambda: print(x.sum().item()))
    """
    assert run(script) == "50000.0"
