"""The stand-in runs right kernels rightly, and wrong ones wrongly or not at all."""

import ast

import numpy as np
import pytest
from tests.cuda.standin.child import run


def program(body, threads=64, blocks=1, count=64):
    """Return a program that runs `body` on `count` zeros, and prints them or else the error."""
    source = f"__global__ void k(int* out) {{ const int t = threadIdx.x; {body} }}"
    return f"""
        start()
        out = upload('i', [0] * {count})
        launch(kernel({source!r}), out, block=({threads}, 1, 1), grid=({blocks}, 1, 1))
        error = status('cuCtxSynchronize')
        print(download('i', out, {count}) if error == 'SUCCESS' else error)
    """


def results(body, **shape):
    return ast.literal_eval(run(program(body, **shape)))


def test_every_thread_of_every_block_runs_once():
    source = """
        start()
        function = kernel('''__global__ void k(int* out) {
          int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
          int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
          out[block * 105 + thread] += 1;
        }''')
        out = upload('i', [0] * 24 * 105)
        launch(function, out, grid=(2, 3, 4), block=(7, 5, 3))
        print(set(download('i', out, 24 * 105)))
    """
    assert run(source) == "{1}"


@pytest.mark.parametrize("index", ["t", "blockIdx.x"])
def test_threads_and_blocks_run_out_of_order(index):
    shape = {"threads": 64} if index == "t" else {"threads": 1, "blocks": 64}
    order = results(f"out[{index}] = atomicAdd(out + 64, 1);", count=65, **shape)[:64]
    assert order != sorted(order) == list(range(64))


@pytest.mark.parametrize(
    ("distance", "wait", "enough"),
    [(32, "__syncthreads()", True), (32, "__syncwarp()", False), (1, "__syncwarp()", True)],
)
def test_a_missing_wait_gives_a_wrong_result(distance, wait, enough):
    body = f"__shared__ int s[64]; s[t] = t; {{}}; out[t] = s[t ^ {distance}];"
    right = [t ^ distance for t in range(64)]
    assert (results(body.format(wait)) == right) == enough
    assert results(body.format("")) != right


def test_shared_memory_is_poisoned_for_each_block():
    body = "static __shared__ int s; out[blockIdx.x] = s; s = 5;"
    assert results(body, threads=1, blocks=3, count=3) == [-1] * 3


def test_a_full_block_reduces_through_shuffles_and_barriers():
    body = """
        alignas(16) __shared__ double partial[32];
        double sum = t;
        for (int round = 0; round < 2; ++round) {
          for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
          if (round == 0 && t % 32 == 0) partial[t / 32] = sum;
          __syncthreads();
          if (round == 0) sum = partial[t % 32];
        }
        if (t == 1023) out[blockIdx.x] = sum;
    """
    assert results(body, threads=1024, blocks=3, count=3) == [sum(range(1024))] * 3


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("__shfl_sync(~0u, t, 11, 8)", lambda t: t // 8 * 8 + 3),
        ("__shfl_up_sync(~0u, t, 3, 16)", lambda t: t - 3 if t % 16 >= 3 else t),
        ("__shfl_down_sync(~0u, t, 5)", lambda t: t + 5 if t % 32 < 27 else t),
        ("__shfl_xor_sync(~0u, t, 8, 8)", lambda t: t & ~8),
        ("__shfl_xor_sync(t % 32 < 16 ? 0xffff : 0xffff0000, t, 1)", lambda t: t ^ 1),
        ("t % 2 ? 0 : __shfl_down_sync(~0u, t, 1)", lambda t: 0 if t % 2 else -1),
        ("__ballot_sync(~0u, t < 3 || t == 40)", lambda t: 7 if t < 32 else 256),
        ("2 * __all_sync(~0u, t < 40) + __any_sync(~0u, t == 63)", lambda t: 2 if t < 32 else 1),
        ("t < 10 ? 0 : __syncthreads_count(t % 2)", lambda t: 0 if t < 10 else 27),
        ("__syncthreads_or(t == 5); out[t] += 2 * __syncthreads_and(t != 5)", lambda t: 1),
    ],
)
def test_collectives_give_what_the_programming_guide_says(expression, expected):
    assert results(f"out[t] = {expression};") == [expected(t) for t in range(64)]


@pytest.mark.parametrize(
    ("body", "error", "complaint"),
    [
        ("out[t + 1] = 1;", "ILLEGAL_ADDRESS", "at offset 256 of 256 bytes on device 0"),
        ("out[0] = out[t + 1];", "ILLEGAL_ADDRESS", "in thread (63, 0, 0) of block (0, 0, 0)"),
        ("out[t - 1] = 1;", "ILLEGAL_ADDRESS", "at offset -4 of 256"),
        ("__shared__ int s[63]; s[t] = t; *out = *s;", "ILLEGAL_ADDRESS", "kernels/k.cuh:1"),
        ("__shared__ int s[32]; atomicAdd(s + t, 1);", "ILLEGAL_ADDRESS", "in no allocation"),
        ("int4 v = *(int4*)(out + 1); *out = v.x;", "MISALIGNED_ADDRESS", "to 16 bytes"),
        ("*(int2*)(out + 1) = make_int2(t, t);", "MISALIGNED_ADDRESS", "to 8 bytes"),
        ("if (t < 5) __syncthreads();\nelse __syncthreads();", "LAUNCH_FAILED", "different barri"),
        ("if (t < 5) __syncwarp(); __syncthreads();", "LAUNCH_FAILED", "not all the lanes"),
        ("if (t % 2) __syncwarp(); else __any_sync(~0u, t);", "LAUNCH_FAILED", "not all the lanes"),
        ("__syncwarp(1);", "ILLEGAL_INSTRUCTION", "not in the mask"),
        ("out[t] = 1 << t;", "LAUNCH_FAILED", "shift count"),
        ("out[t] = 100 / out[t];", "LAUNCH_FAILED", "division"),
        ("assert(t != 9);", "ASSERT", "assertion failed: t != 9"),
    ],
)
def test_a_broken_kernel_is_reported(body, error, complaint):
    assert run(program(body), complaint) == error


def test_a_fault_names_its_kernel_and_ruins_only_its_context():
    source = """
        start()
        broken = 'template <int N> __global__ void k(int* x) { __syncthreads(); x[N] = 1; }'
        launch(kernel(broken, 'k<3>'), upload('i', [0] * 3), block=(64, 1, 1))
        print(status('cuStreamSynchronize', 0), status('cuMemAlloc', byref(c_size_t()), 4))
        start(1)
        launch(kernel(broken, 'k<3>'), x := upload('i', [0] * 4), block=(64, 1, 1))
        print(download('i', x, 4))
    """
    assert run(source, "k<3>: wrote to") == "ILLEGAL_ADDRESS ILLEGAL_ADDRESS\n[0, 0, 0, 1]"


@pytest.mark.parametrize(
    ("launch", "error", "complaint"),
    [
        ("launch(f, 0, block=(129, 1, 1))", "INVALID_VALUE", "block of (129, 1, 1)"),
        ("launch(f, 0, block=(1, 1, 65))", "INVALID_VALUE", "block of (1, 1, 65)"),
        ("launch(f, 0, grid=(1, 65536, 1))", "INVALID_VALUE", "grid of (1, 65536, 1)"),
        ("launch(f, 0, grid=(0, 1, 1))", "INVALID_VALUE", "grid of (0, 1, 1)"),
        ("launch(f)", "INVALID_VALUE", "takes 8 bytes of parameters, not 0"),
        ("launch(f, 0, 0)", "LAUNCH_OUT_OF_RESOURCES", "takes 8 bytes of parameters, not 16"),
        ("start(1) and launch(f, 0)", "INVALID_HANDLE", "not of the current context"),
        ("launch(f, 0, block=(2, 1, 64), grid=(1, 65535, 1))", "SUCCESS", ""),
    ],
)
def test_launch_limits_hold(launch, error, complaint):
    source = "template <int N> __global__ void __launch_bounds__(2 * N, 1) k(long) {}"
    assert run(f"start(); f = kernel({source!r}, 'k<64>'); print({launch})", complaint) == error


def test_parameters_are_laid_out_and_copied_at_launch():
    source = """
        start()
        f = kernel('''struct Big { int values[8000]; };
          __global__ void k(char at, const __grid_constant__ Big big, int* out) {
            *out = big.values[7990 + at];
          }''')
        size = c_size_t()
        for index in range(3):
            offset = c_size_t()
            call('cuFuncGetParamInfo', f, index, byref(offset), byref(size))
            print(offset.value, size.value)
        out = upload('i', [0])
        values = ctypes.c_byte(9), (ctypes.c_int * 8000)(*range(8000)), c_size_t(out)
        pointers = (c_void_p * 3)(*map(ctypes.addressof, values))
        call('cuLaunchKernel', f, 1, 1, 1, 1, 1, 1, 0, 0, pointers, None)
        values[1][7999] = 0
        print(download('i', out))
    """
    assert run(source).splitlines() == ["0 1", "4 32000", "32008 8", "[7999]"]


def test_a_module_must_outlive_its_queued_kernels():
    source = """
        start()
        image, name = compiled('__global__ void k() {}')
        launch(get('cuModuleGetFunction', module := get('cuModuleLoadData', image), name))
        print(status('cuModuleUnload', module), status('cuCtxSynchronize'))
    """
    assert run(source, "unloaded") == "SUCCESS LAUNCH_FAILED"


def test_half_conversions_round_to_nearest_even(tmp_path):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    bfloats = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    exact = [np.unique(each[np.isfinite(each)].astype(np.float64)) for each in (halves, bfloats)]
    ties = np.concatenate([(each[1:] + each[:-1]) / 2 for each in exact])
    values = np.concatenate([*exact, ties, ties * (1 + 2**-40), [65520, np.inf, -np.inf, -0.0]])
    values.tofile(tmp_path / "values")
    source = f"""
        start()
        f = kernel('''__global__ void k(const double* in, float* out) {{
          const double wide = in[blockIdx.x];
          unsigned short bits[3];
          asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits[0]) : "d"(wide));
          asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits[1]) : "f"(float(wide)));
          asm volatile("cvt.rn.bf16.f32 %0, %1;"
                       : "=h"(bits[2]) : "f"(float(wide)));
          out += 3 * blockIdx.x;
          for (int i = 0; i < 2; ++i) asm("cvt.f32.f16 %0, %1;" : "=f"(out[i]) : "h"(bits[i]));
          out[2] = __uint_as_float(unsigned(bits[2]) << 16);
        }}''')
        values = memoryview(open({str(tmp_path / "values")!r}, 'rb').read()).cast('d')
        out = get('cuMemAlloc', 12 * len(values))
        launch(f, upload('d', values), out, grid=(len(values), 1, 1))
        results = download('f', out, 3 * len(values))
        open({str(tmp_path / "out")!r}, 'wb').write(struct.pack(f'{{len(results)}}f', *results))
    """
    run(source, real_nvrtc=True)
    with np.errstate(over="ignore"):
        singles = values.astype(np.float32)
        expected = [values.astype(np.float16), singles.astype(np.float16)]
    bits = singles.view(np.uint32)
    expected.append(((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32))
    got = np.fromfile(tmp_path / "out", np.uint32).reshape(-1, 3)
    np.testing.assert_array_equal(got, np.stack(expected, axis=1).view(np.uint32))
