"""The stand-in for NVRTC makes images that last, and refuses what NVIDIA's would."""

import pytest
from tests.cuda.standin.child import finish, run

STORE = "__global__ void k(int* out) { *out = __CUDA_ARCH__; }"


def rejection(source, arch="sm_90", **options):
    last_words = finish(f"compiled({source!r}, arch={arch!r})", **options).stderr
    assert "SyntaxError" in last_words
    return last_words.partition("SyntaxError")[2]


@pytest.mark.parametrize(
    ("arch", "capability", "result", "complaint"),
    [
        ("sm_80", "8.6", "[800]", ""),
        ("compute_80", "12.0", "[800]", ""),
        ("sm_80", "9.0", "NO_BINARY_FOR_GPU", "is for architecture 80"),
        ("sm_86", "8.0", "NO_BINARY_FOR_GPU", "is for architecture 86"),
        ("compute_90", "8.9", "INVALID_PTX", "is for architecture 90"),
    ],
)
def test_an_image_loads_in_a_later_process_on_devices_that_suit_it(
    tmp_path, arch, capability, result, complaint
):
    path = str(tmp_path / "image")
    run(f"open({path!r}, 'w').write(repr(compiled({STORE!r}, arch={arch!r})))")
    source = f"""
        from ast import literal_eval
        image, name = literal_eval(open({path!r}).read())
        start()
        result = status('cuModuleLoadData', byref(module := c_void_p()), image)
        if result == 'SUCCESS':
            launch(get('cuModuleGetFunction', module, name), out := upload('i', [0]))
            result = download('i', out)
        print(result)
    """
    assert run(source, complaint, capability=capability) == result


def test_threads_compile_and_launch_at_once_and_may_outlive_the_program():
    source = f"""
        import threading
        def work():
            start()
            function, out = kernel({STORE!r}), upload('i', [0])
            call('cuCtxSynchronize')
            while True:
                launch(function, out, block=(64, 1, 1), stream=PER_THREAD)
                seen.extend(download('i', out, 1, PER_THREAD))
                rounds.release()
        seen, rounds = [], threading.Semaphore(0)
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        print(all(rounds.acquire(timeout=60) for _ in range(1000)), set(seen))
    """
    assert run(source) == "True {900}"


def test_a_damaged_image_or_a_wrong_name_is_refused():
    source = f"""
        start()
        image, _ = compiled({STORE!r})
        for damaged in b'nonsense', image[:500] + b'damage' + image[506:]:
            print(status('cuModuleLoadData', byref(c_void_p()), damaged))
        module = get('cuModuleLoadData', image)
        print(status('cuModuleGetFunction', byref(c_void_p()), module, b'k'))
    """
    assert run(source).split() == ["INVALID_IMAGE", "INVALID_IMAGE", "NOT_FOUND"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("\n\n__global__ void k() { missing(); }", "kernels/k.cuh:3"),
        ("__global__ void other() {}", "name expression"),
        ("#include <cstdint>", "cstdint"),
        ("__global__ void k(long* x) { atomicAdd(x, 1L); }", "atomicAdd"),
        ("struct P { char bytes[32765]; }; __global__ void k(P) {}", "32764"),
        (
            "__global__ void k(int i, char* x) { __shared__ char s[49153]; s[i] = 1; *x = *s; }",
            "too much shared data",
        ),
    ],
)
def test_both_compilers_reject_a_wrong_program(source, reason):
    assert reason in rejection(source)
    assert "the real NVRTC says" in rejection(source, real_nvrtc=True)


def test_what_is_not_emulated_is_refused():
    assert "not emulated" in rejection('__global__ void k() { asm("membar.gl;"); }')
    assert "-arch=sm_70" in rejection(STORE, arch="sm_70")


def test_the_real_compiler_catches_what_the_host_s_lets_through():
    source = "__global__ void k(void** x) { *x = __builtin_frame_address(0); }"
    run(f"compiled({source!r})")
    assert "the real NVRTC says" in rejection(source, real_nvrtc=True)


def test_name_expressions_are_logged(tmp_path):
    source = "template <class T, int N> __global__ void k(T*) {}"
    run(
        f"compiled({source!r}, 'k<int, 1>'), compiled({source!r}, '&k<float, 2>')",
        names=tmp_path / "n",
    )
    assert (tmp_path / "n").read_text() == "k<int, 1>\n&k<float, 2>\n"


def test_the_architectures_are_those_of_the_real_compiler():
    source = """
        real = ctypes.CDLL(os.environ['STANDIN_REAL_NVRTC'] + '/libnvrtc.so.13')
        for library in nvrtc, real:
            library.nvrtcGetSupportedArchs(architectures := (ctypes.c_int * 32)())
            print(*architectures)
    """
    emulated, real = run(source, real_nvrtc=True).splitlines()
    assert emulated == real
