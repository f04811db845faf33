"""Finding the driver, the devices and the libraries, and saying which is missing."""

import ctypes.util

import pytest

FAIL_OVER = """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        total = tp.ones(3).sum().item()
    (cuda,) = [each for each in tp.backends() if each.name == "cuda"]
    print(tp.backend().name, total, cuda.state, len(caught), cuda.reason, cuda.fix, sep="|")
"""


@pytest.fixture(autouse=True)
def _own_probes(monkeypatch, tmp_path):
    """The loader cannot tell what the stand-in plays, so it must not remember its last verdict."""
    monkeypatch.setenv("TENPLUG_CACHE_DIR", str(tmp_path))


def fail_over(playing, wanted="auto", **options):
    printed = playing(FAIL_OVER, TENPLUG_BACKEND=wanted, TENPLUG_STRICT=None, **options)
    name, total, state, warnings, reason, fix = printed.split("|")
    assert (name, total) == ("cpu", "3.0")
    return state, int(warnings), f"{reason} {fix}"


def test_without_a_driver_it_is_passed_over_quietly(playing, emulated):
    if not emulated:
        pytest.skip("This machine has a driver.")
    state, warnings, text = fail_over(playing, driver=None)
    assert (state, warnings) == ("no driver", 0)
    assert "libcuda.so.1" in text and "580 or newer" in text


@pytest.mark.parametrize(
    ("options", "state", "warnings", "words"),
    [
        ({"driver": 12040}, "wrong version", 1, "CUDA 12.4 at most, and 13.0 is needed"),
        ({"devices": 0}, "no device", 0, "found no device"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "no device", 0, "hides every device"),
        ({"CUDA_VISIBLE_DEVICES": "7"}, "no device", 0, "CUDA_VISIBLE_DEVICES=7"),
        ({"capability": "7.5"}, "wrong version", 1, "capability 7.5, and 8.0 or newer"),
        ({"fail": "cuInit:1:803"}, "broken", 1, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ({"fail": "cuDevicePrimaryCtxRetain:1:2"}, "broken", 1, "CUDA_ERROR_OUT_OF_MEMORY"),
    ],
    ids=str,
)
def test_it_says_why_it_cannot_work_and_the_loader_fails_over(
    playing, options, state, warnings, words
):
    found_state, found_warnings, text = fail_over(playing, **options)
    assert (found_state, found_warnings) == (state, warnings)
    assert words in text


def test_absent_hardware_that_was_asked_for_warns(playing):
    assert fail_over(playing, "cuda,cpu", devices=0)[:2] == ("no device", 1)


def test_a_missing_compiler_is_found_before_the_first_op(playing, tmp_path):
    blind = "import tenplug_cuda._libraries as libraries; libraries.search_path = list"
    (tmp_path / "sitecustomize.py").write_text(blind)
    if ctypes.util.find_library("nvrtc"):
        pytest.skip("This machine has NVRTC among the system's libraries.")
    state, warnings, text = fail_over(playing, PYTHONPATH=tmp_path)
    assert (state, warnings) == ("broken", 1)
    assert "libnvrtc.so.13" in text and "pip install" in text


def test_auto_prefers_it_to_the_cpu(playing):
    assert playing("print(tp.ones(1).device)", TENPLUG_BACKEND="auto") == "cuda:0"


def test_properties_follow_the_visible_devices(playing):
    script = """
        print(hal.device_count(), hal.get_arch_list()[0])
        for index in range(hal.device_count()):
            p = hal.get_device_properties(index)
            print(p.major, p.minor, p.architecture, p.is_multi_gpu_board, p.is_integrated,
                  p.multi_processor_count, p.total_memory, p.warp_size, "emulated" in p.name)
    """
    options = {"devices": 3, "capability": "8.0,8.6,9.0", "memory": 2**30}
    assert playing(script, CUDA_VISIBLE_DEVICES="2,1", **options).splitlines() == [
        "2 sm_80",
        f"9 0 sm_90 False False 4 {2**30} 32 True",
        f"8 6 sm_86 False False 4 {2**30} 32 True",
    ]


def test_each_device_gets_code_of_its_own_and_an_old_one_is_refused(playing):
    script = """
        for index in range(3):
            print((tp.ones(2, device=f"cuda:{index}") * 3).tolist())
        try:
            tp.ones(2, device="cuda:3")
        except RuntimeError as error:
            print("capability 7.0" in str(error))
    """
    # The third is newer than NVRTC, and so gets PTX.
    printed = playing(script, devices=4, capability="8.0,9.0,13.5,7.0")
    assert printed.splitlines() == ["[3.0, 3.0]"] * 3 + ["True"]


def test_libraries_are_loaded_when_they_are_first_needed(playing):
    script = """
        x = tp.ones((4, 4))
        (x + x).sum().item()
        print(loaded("libcublasLt"), loaded("libcudnn"))
        (x @ x).sum().item()
        print(loaded("libcublasLt"), loaded("libcudnn"))
    """
    assert playing(script).splitlines() == ["False False", "True False"]


def test_the_thread_is_left_without_a_context(playing):
    script = """
        (tp.ones(2, device="cuda:1") + 1).tolist()
        context = ctypes.c_void_p(1)
        driver().cuCtxGetCurrent(ctypes.byref(context))
        print(context.value, driver().standin_live(b"contexts"))
    """
    assert playing(script) == "None 1"


FORK = """
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            print(tp.ones(2).sum().item())
        except RuntimeError as error:
            print("spawn" in str(error))
        del kept
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    print(tp.ones(3).sum().item())
"""


def test_a_child_that_is_forked_after_queries_can_use_the_device(playing):
    queries = "\n    kept = hal.device_count(), hal.get_device_properties(1), tp.backend()"
    assert playing(queries + FORK).split() == ["2.0", "3.0"]


def test_a_child_that_is_forked_after_work_is_told_to_spawn(playing):
    work = "\n    kept = tp.ones(2).sum(), hal.Stream().record_event()"
    assert playing(work + FORK).split() == ["True", "3.0"]


def test_so_is_one_that_is_forked_after_another_library_has_started_the_driver(playing):
    other = "\n    kept = tp.backend(), driver().cuInit(0)"
    assert playing(other + FORK).split() == ["True", "3.0"]


def test_exit_is_clean_with_queued_work_and_a_busy_daemon(playing):
    script = """
        def work():
            while True:
                started.set()
                (x * 2).sum().item()

        x, started = tp.ones(100, requires_grad=True), threading.Event()
        with hal.StreamCtx(stream := hal.Stream()):
            y = (x * x).sum()
        event, capsule = stream.record_event(), tp.ones(3).__dlpack__()
        threading.Thread(target=work, daemon=True).start()
        print(started.wait())
    """
    assert playing(script) == "True"
