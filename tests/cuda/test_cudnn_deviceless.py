"""NVIDIA's own libraries, as far as they work without a GPU. No result is computed here."""

import json
import pickle
import subprocess
from pathlib import Path

import pytest
from tests.cuda import standin
from tests.cuda.library_checks import FLOATS
from tests.cuda.standin._build import nvidia_folders

import tenplug as tp
from tenplug.plugin import Call, Modes, Spec, dense_strides

# The processors and the KiB of shared memory of an A100, an L4, an H100, a B200 and an RTX 5090.
DEVICES = {80: (108, 163), 89: (58, 99), 90: (132, 227), 100: (148, 227), 120: (170, 99)}


def real(name):
    return str(min(nvidia_folders("lib", holding=name)[0].glob(name)))


def description(architecture):
    processors, shared = DEVICES[architecture]
    return json.dumps(
        {
            "deviceName": "described",
            "deviceVer": 10 * architecture,
            "driverVer": 13000,
            "multiProcessorCount": processors,
            "maxSharedMemoryPerBlockOptin": shared << 10,
            "maxSharedMemoryPerBlock": 48 << 10,
            "reservedSharedMemoryPerBlock": 1 << 10,
            "totalGlobalMem": 24 << 30,
            "l2CacheSize": 40 << 20,
            "maxBlockSize": [1024, 1024, 64],
            "maxGridSize": [2**31 - 1, 65535, 65535],
            "warpSize": 32,
            "maxCtasPerSM": 32,
            "maxThreadsPerBlock": 1024,
            "maxThreadsPerSM": 2048,
            "supportCoopLaunch": 1,
            **dict.fromkeys(["maxRegistersPerSM", "regsPerBlock"], 65536),
            **dict.fromkeys(["smClockRateKHz", "memClockRateKHz"], 1_500_000),
            **dict.fromkeys(["pciDeviceId", "isTccDriver", "cudaDeviceId"], 0),
        }
    )


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    built = tmp_path_factory.mktemp("deviceless") / "libcuda.so.1"
    source = Path(standin.__file__).with_name("libraries") / "deviceless.cpp"
    includes = [f"-isystem{folder}" for folder in nvidia_folders("include")]
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{built.name},-Bsymbolic"]
    cublas = Path(real("libcublasLt.so.13"))
    flags += [f"-Wl,--no-as-needed,-rpath,{cublas.parent}", cublas]
    subprocess.run(["g++", *includes, source, *flags, f"-o{built}"], check=True)
    return str(built)


@pytest.fixture
def problems_of(monkeypatch):
    """Return a function that gives what the plugin asks of cuDNN for each of some calls."""
    from tenplug_cuda import _cudnn, _cudnn_plans

    def collect(calls):
        found = []
        monkeypatch.setattr(_cudnn_plans, "_plan", lambda _, problem: found.append(problem))
        for call in calls:
            _cudnn_plans._sizes_seen.cache_clear()
            _cudnn.PREPARE[call.op](call)
        assert len(found) == len(calls)
        return found

    return collect


@pytest.fixture
def declined(playing, adapter):
    """Return a function that gives the problems for which cuDNN has no suitable engine."""

    def plan(problems, architectures, *, build, tensor_cores=False):
        devices = {each: description(each).encode() for each in architectures}
        printed = playing(
            f"""
            import pickle
            adapter = ctypes.CDLL({adapter!r})
            from tenplug_cuda import _native
            builtins = ctypes.CDLL({real("libnvrtc-builtins.so.13.*")!r})
            cudnn = ctypes.c_void_p(ctypes.CDLL({real("libcudnn.so.9")!r})._handle)
            emulator = ctypes.CDLL({str(standin.build() / "driver/libcuda.so.1")!r})
            _native.load_driver(emulator._handle)
            _native.load_cudnn(adapter._handle)
            _native.load_cuda_runtime(adapter._handle)
            for architecture, device in {devices}.items():
                assert adapter.describe(cudnn, device, architecture, {build}) == 0
                for problem in pickle.loads({pickle.dumps(problems)}):
                    plan = _native.plan_graph(0, problem)
                    if not plan or ({tensor_cores} and not adapter.on_tensor_cores()):
                        print(architecture, problem)
            """,
            LD_LIBRARY_PATH=None,
        )
        return printed.splitlines()

    return plan


def spec(dtype, *shape, strides=None):
    return Spec(shape, strides or dense_strides(shape), dtype, tp.zeros(0).device)


def convolutions(dtype, image, weight, *, stride=1, padding=0, dilation=1, **modes):
    sizes = [
        (size + 2 * padding - (taps - 1) * dilation - 1) // stride + 1
        for size, taps in zip(image[2:], weight[2:], strict=True)
    ]
    x, w, y = (spec(dtype, *shape) for shape in (image, weight, (image[0], weight[0], *sizes)))
    window = {"stride": (stride,) * 2, "padding": (padding,) * 2, "dilation": (dilation,) * 2}
    rest = window | {"groups": image[1] // weight[1]}, Modes(**modes)
    return [
        Call("conv2d", x.device, (x, w, None), (y,), *rest),
        Call("conv2d_backward_input", x.device, (y, w), (x,), *rest),
        Call("conv2d_backward_weight", x.device, (y, x), (w,), *rest),
    ]


def attentions(dtype, shape, keys, *, causal=False, strides=(None, None), mask=None, **modes):
    """Return both calls. `strides` are those of the query and of the key, and `mask` the mask's."""
    *heads, queries, depth = shape
    out, sums = spec(dtype, *shape), spec(tp.float32, *heads, queries)
    query, key = spec(dtype, *shape, strides=strides[0]), spec(dtype, *heads, keys, depth)
    given = spec(dtype, *key.shape, strides=strides[1])
    inputs = query, given, given, mask and spec(dtype, *heads, queries, keys, strides=mask)
    rest = {"causal": causal}, Modes(**modes)
    return [
        Call("attention", out.device, inputs, (out, sums), *rest),
        Call("attention_backward", out.device, (out, *inputs, out, sums), (out, key, key), *rest),
    ]


def test_each_architecture_has_an_engine_for_each_kind_of_convolution(problems_of, declined):
    calls = [
        *convolutions(tp.float32, (8, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3),
        *convolutions(tp.float32, (8, 64, 56, 56), (256, 64, 1, 1), tf32=True),
        *convolutions(tp.bfloat16, (8, 32, 28, 28), (32, 1, 3, 3), padding=2, dilation=2),
        *convolutions(tp.float16, (1, 1, 1, 99), (5, 1, 1, 4)),
    ]
    for dtype in FLOATS:
        calls += convolutions(dtype, (2, 6, 9, 8), (4, 3, 3, 3), padding=1, deterministic=True)
    assert declined(problems_of(calls), DEVICES, build=False) == []


def test_convolutions_with_an_epilogue_run_on_tensor_cores(monkeypatch, declined):
    from tenplug_cuda import _cudnn_plans
    from tenplug_cuda._cudnn_convolution import Fused, convolve
    from tenplug_cuda._recipe import Recipe

    problems = []
    monkeypatch.setattr(_cudnn_plans, "_plan", lambda _, problem: problems.append(problem))
    for call, *_ in (
        convolutions(tp.bfloat16, (8, 64, 56, 56), (64, 64, 3, 3), stride=2, padding=1),
        convolutions(tp.float32, (8, 64, 56, 56), (256, 64, 1, 1), tf32=True),
        convolutions(tp.bfloat16, (32, 3, 224, 224), (64, 3, 7, 7), padding=3),
    ):
        x, weight, _ = call.inputs
        recipe = Recipe(call._replace(inputs=(x, weight, spec(x.dtype, weight.shape[0]))))
        for residual in None, recipe.outputs[0]:
            convolve(recipe, Fused(residual, rearranged=True))
    # The last has too few channels for an epilogue.
    assert [len(problem.tensors) for problem in problems] == [4, 5, 4, 5, 3]
    assert declined(problems[:-1], DEVICES, build=False, tensor_cores=True) == []


def test_each_architecture_has_an_engine_for_each_kind_of_attention(problems_of, declined):
    split, shared = (1024 * 2304, 64, 2304, 1), (77 * 128, 0, 128, 1)
    calls = [
        *attentions(tp.bfloat16, (8, 12, 1024, 64), 1024, causal=True, strides=(split, split)),
        *attentions(tp.float16, (2, 4, 99, 128), 77, causal=True, strides=(None, shared)),
        *attentions(tp.float16, (1, 1, 197, 40), 197),
        *attentions(tp.float16, (2, 3, 9, 8), 13, mask=(13, 0, 0, 1)),
        *attentions(tp.bfloat16, (2, 3, 50, 64), 300, deterministic=True),
        *attentions(
            tp.float16, (2, 3, 50, 64), 50, causal=True, mask=(0, 0, 50, 1), deterministic=True
        ),
    ]
    assert declined(problems_of(calls), DEVICES, build=False) == []


def test_the_kernels_of_attention_compile_unless_they_cannot_be_had(problems_of, declined):
    problems = problems_of(attentions(tp.bfloat16, (8, 12, 1024, 64), 1024, causal=True))
    impossible = problems[0]._replace(dtype="float64")
    assert declined([*problems, impossible], [90], build=True) == [f"90 {impossible}"]


def test_cublas_accepts_the_descriptors(playing, adapter):
    playing(f"""
        from tenplug_cuda import _native
        from tenplug_cuda._cublas import Matrix, Product
        tp.zeros(1)
        _native.load_cublas(ctypes.CDLL({adapter!r})._handle)
        a, x = Matrix(5, 5, 7, 0, 2, True), Matrix(5, 5, 7, 35, 2, False)
        for dtype in {list(map(str, FLOATS))}:
            for gelu in False, True:
                product = Product(dtype, True, 3, a, x, x, True, True, gelu)
                assert _native.plan_product(0, product, 1 << 20) is None
    """)


def test_the_libraries_have_every_symbol_and_a_version_that_is_accepted(playing):
    folders = [Path(real(name)).parent for name in ("libcublasLt.so.13", "libcudnn.so.9")]
    script = """
        from tenplug_cuda import _cublas, _cudnn_attention, _cudnn_plans
        for library in _cublas._LIBRARY, _cudnn_plans.CUDNN, _cudnn_attention._RUNTIME:
            assert library.load()
        assert loaded("nvidia/cudnn/lib/libcudnn.so.9") and loaded("cu13/lib/libcublasLt.so.13")
    """
    playing(script, TENPLUG_CUDA_LIBRARIES=":".join(map(str, folders)), LD_LIBRARY_PATH=None)
