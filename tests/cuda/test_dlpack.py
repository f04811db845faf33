"""Sharing memory with other CUDA libraries, which use streams of their own."""

import importlib.util

import pytest

# A library that is written against the driver, and that shares the primary context.
STRANGER = """
    cuda, context, stream = driver(), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0

    def address_in(capsule):
        unwrap = ctypes.pythonapi.PyCapsule_GetPointer
        unwrap.restype, unwrap.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        return ctypes.c_void_p.from_address(unwrap(capsule, b"dltensor"))

    def start_reading(capsule, count):
        into = np.zeros(count, np.float32)
        host, size = ctypes.c_void_p(into.ctypes.data), ctypes.c_size_t(into.nbytes)
        assert cuda.cuMemcpyDtoHAsync_v2(host, address_in(capsule), size, stream) == 0
        return into
"""


def test_a_consumer_on_its_own_stream_sees_the_values_even_after_letting_go(playing):
    script = """
    capsule = tp.full((100,), 2.0).__dlpack__(stream=stream.value)
    seen = start_reading(capsule, 100)
    del capsule
    tp.full((100,), 7.0).tolist()
    assert cuda.cuStreamSynchronize(stream) == 0
    print(seen.sum())
    """
    assert playing(STRANGER + script) == "200.0"


def test_borrowed_memory_is_held_until_our_work_on_it_is_done(playing):
    script = """
        x, side = tp.full((100,), 2.0), hal.Stream()
        with hal.StreamCtx(side):
            total = tp.from_dlpack(type("Producer", (), {
                "__dlpack__": staticmethod(x.__dlpack__),
                "__dlpack_device__": staticmethod(x.__dlpack_device__),
            })()).sum()
        del x
        import gc; gc.collect()
        tp.full((100,), 7.0).tolist()
        print(total.item(), hal.memory_allocated())
    """
    assert playing(script) == "200.0 4"


def test_the_stream_numbers_are_the_standards(playing):
    script = """
        x = tp.ones(2, device="cuda:1")
        print(tuple(map(int, x.__dlpack_device__())))
        for stream in (None, 1, 2, -1, 0, -2):
            try:
                x.__dlpack__(stream=stream)
                print("yes")
            except ValueError as error:
                print("is not a CUDA stream" in str(error))
    """
    assert playing(script).split("\n") == ["(2, 1)", *["yes"] * 4, "True", "True"]


PEERS = {
    "torch": ("torch.cuda.stream(torch.cuda.Stream())", "torch.full((2**24,), 3.0, device='cuda')"),
    "cupy": ("cupy.cuda.Stream(non_blocking=True)", "cupy.full(2**24, 3.0, 'float32')"),
}


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("peer_first", [False, True])
def test_memory_is_shared_both_ways_in_either_import_order(program, emulated, peer, peer_first):
    if emulated or not importlib.util.find_spec(peer):
        pytest.skip(f"This needs a GPU, and {peer} built for it.")
    scope, threes = PEERS[peer]
    ours = "x = tp.ones((512, 512)); assert (x @ x)[0, 0].item() == 512"
    theirs = f"import {peer}; y = {threes}[:1024].reshape(32, 32); assert (y @ y)[0, 0] == 288"
    script = f"""
        {theirs if peer_first else ours}
        {ours if peer_first else theirs}
        with tp.hal.StreamCtx(tp.hal.Stream()), {scope}:
            x = tp.zeros(2**24)
            for _ in range(200):  # Long enough to be still running at the exchange.
                x += 1
            shared = {peer}.from_dlpack(x)
            print(float(shared.min()))
            y = {threes}
            for _ in range(200):
                y += 1
            borrowed = tp.from_dlpack(y)
            print(borrowed.min().item())
            borrowed[0] = 5
            tp.hal.synchronize()
            print(float(y[0]))
    """
    assert program(script).split() == ["200.0", "203.0", "5.0"]
