"""The collectives, eager and compiled. Each rank works out in NumPy what all the others hold."""

import os
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tests.distributed.ranks.place import needs_several, place

import tenplug as tp
from tenplug import distributed as dist
from tenplug import hal
from tenplug.data import DataLoader
from tenplug.plugin import DTYPES

REDUCTIONS = {"sum": np.sum, "product": np.prod, "min": np.min, "max": np.max, "mean": np.mean}
VIEWS = (
    lambda x: x,
    lambda x: x.T,
    lambda x: x[1:, ::2],
    lambda x: x[::-1],
    lambda x: x[2],
    lambda x: x[1, 2, ...],
    lambda x: x[:0],
)


def of_all(shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-3, 4, (place()[1], *shape)).astype(dtype)


def case_each_rank_has_its_place_and_its_device_in_every_thread():
    rank, size = place()
    assert dist.all_gather(tp.asarray(rank)).tolist() == list(range(size))
    assert (dist.get_local_rank(), dist.get_local_world_size()) == (rank, size)
    own, seen = tp.device(tp.backend().name, rank % hal.device_count()), []
    thread = threading.Thread(target=lambda: seen.append(tp.ones(1).device))
    thread.start()
    thread.join()
    assert [dist.init(), tp.device(own.type), *seen] == [own] * 3
    assert tp.device(f"{own.type}:0").index == 0


def case_every_reduction_of_every_dtype():
    for dtype in DTYPES.values():
        values = of_all((7,)).astype(np.int64).astype(dtype.numpy)  # Unsigned ones wrap round.
        values = values * dtype.numpy.type(1 + 2j) if dtype.complex else values
        for op, function in REDUCTIONS.items():
            x, real = tp.asarray(values[place()[0]]), not dtype.complex
            if (op == "mean" and real and not dtype.floating) or (op in "min max" and not real):
                with pytest.raises(tp.DTypeError, match=f"all_reduce: .*{dtype}"):
                    dist.all_reduce(x, op)
                continue
            assert dist.all_reduce(x, op) is x
            wide = values.astype(np.float64) if dtype.floating else values
            expected = function(wide, axis=0).astype(dtype.numpy)
            if dtype.complex:
                assert_allclose(x.numpy(), expected, 1e-6)
            else:
                assert x.numpy().tolist() == expected.tolist(), (dtype, op)


def case_broadcast_and_gather_keep_every_bit():
    rank, size = place()
    for dtype in DTYPES.values():
        top = 2 if dtype is tp.bool else 256
        raw = np.random.default_rng(0).integers(0, top, (size, 3 * dtype.itemsize), np.uint8)
        x = tp.asarray(raw[rank].view(dtype.numpy))
        assert dist.all_gather(x).numpy().tobytes() == raw.tobytes()
        assert dist.broadcast(x, size - 1).numpy().tobytes() == raw[-1].tobytes()


def case_views_change_only_their_own_elements():
    values, rank = of_all((4, 5)), place()[0]
    for view in VIEWS:
        assert_array_equal(
            dist.all_gather(view(tp.asarray(values[rank]))).numpy(), list(map(view, values))
        )
        for collective, result in ((dist.all_reduce, values.sum(0)), (dist.broadcast, values[0])):
            x, expected = tp.asarray(values[rank]), values[rank].copy()
            collective(view(x))
            view(expected)[...] = view(result)
            assert_array_equal(x.numpy(), expected)


def case_ranks_may_have_different_layouts():
    values, rank = of_all((4, 5)), place()[0]
    x = tp.asarray(values[rank].T.copy()).T if rank else tp.asarray(values[0])
    assert_array_equal(dist.all_reduce(x).numpy(), values.sum(0))


def case_a_nan_on_any_rank_is_kept():
    rank, size = place()
    for op in dist.ReduceOp:
        x = tp.asarray([np.nan if i == rank else 1.0 for i in range(size + 1)])
        assert np.isnan(dist.all_reduce(x, op).numpy()).tolist() == [True] * size + [False]


def case_half_precision_is_rounded_once():
    large = np.full(2, 60000, np.float16)
    assert dist.all_reduce(tp.asarray(large), "mean").tolist() == [60000] * 2
    assert dist.all_reduce(tp.asarray(large)).tolist() == [np.inf if place()[1] > 1 else 60000] * 2
    x = tp.asarray(np.array(1 if place()[0] else 2048, np.float16))
    assert dist.all_reduce(x).item() == (2050 if place()[1] == 3 else 2048)


def case_a_large_tensor_goes_in_pieces_and_in_host_memory_uncopied():
    values = of_all((2**19 + 3,))
    x, y = (tp.asarray(values[place()[0]]) for _ in range(2))
    tracemalloc.start()
    dist.all_reduce(x)
    dist.broadcast(y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10 or not x.device._hal.host_memory
    assert_array_equal(x.numpy(), values.sum(0))
    assert_array_equal(y.numpy(), values[0])


def case_work_queued_on_a_stream_is_waited_for():
    with hal.Stream():
        x = tp.ones((64, 64)) @ tp.ones((64, 64))
        assert (dist.all_reduce(x) + 1).sum().item() == 4096 * (64 * place()[1] + 1)


def case_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="all_reduce: the tensor must be a Tensor"):
        dist.all_reduce(1.0)
    with pytest.raises(ValueError, match=r"op must be 'sum', .* not 'add'"):
        dist.all_reduce(tp.ones(1), "add")
    with pytest.raises(ValueError, match="broadcast: there is no rank 3"):
        dist.broadcast(tp.ones(1), 3)
    with pytest.raises(tp.ShapeError, match="broadcast view"):
        dist.all_reduce(tp.ones(1).expand(3))
    with pytest.raises(TypeError, match="expected a Module"):
        dist.DistributedDataParallel(len)


def case_overwriting_a_saved_value_is_noticed():
    def function(x):
        dist.broadcast(x.exp()).sum().backward()

    for each in (function, tp.compile(function)):
        with pytest.raises(tp.AutogradError, match="changed in place"):
            each(tp.ones(2, requires_grad=True))


@needs_several
def case_ranks_that_disagree_all_raise_and_can_go_on():
    rank, size = place()
    x = tp.ones(2)
    for first, others, message in (
        (dist.barrier, lambda: dist.all_reduce(x), r"rank 0: barrier; .*all_reduce \(sum\)"),
        (lambda: dist.all_gather(x[:1]), lambda: dist.all_gather(x), r"\(1,\); .* 1.*\(2,\)"),
        (lambda: dist.all_reduce(x.int()), lambda: dist.all_reduce(x), "int32.*float32"),
        (lambda: dist.all_reduce(x, "max"), lambda: dist.all_reduce(x), "max.*sum"),
        (lambda: dist.broadcast(x, 1), lambda: dist.broadcast(x), "from 1.*from 0"),
    ):
        with pytest.raises(tp.DistributedError, match=message):
            others() if rank else first()
    assert dist.all_reduce(x).tolist() == [size] * 2


def case_compiled_collectives_run_at_every_call():
    size, constant, total = place()[1], tp.ones(2), tp.zeros(3)

    def function(x):
        twice = dist.all_reduce(x.clone()), dist.all_reduce(x.clone())
        dist.barrier()
        dist.all_reduce(total[1:].add_(x))
        dist.all_reduce(x[:0])
        fixed = dist.all_reduce(constant * 2) + dist.all_reduce(tp.ones(2))
        return twice[0] + twice[1] + x, fixed + constant, dist.all_gather(x), dist.broadcast(x)

    compiled, expected = tp.compile(function), np.zeros(2)
    for values in of_all((3, 2)).transpose(1, 0, 2):
        own = values[place()[0]]
        results = compiled(x := tp.asarray(own))
        wanted = 2 * values.sum(0) + own, [3 * size + 1] * 2, values, values[0], values[0]
        for result, value in zip((*results, x), wanted, strict=True):
            assert_array_equal(result.numpy(), value)
        assert total.tolist() == [0, *(expected := expected * size + values.sum(0))]
    assert compiled.cache_info().traces == 1


def case_a_compiled_collective_runs_though_its_result_is_unused():
    rank, size = place()

    def function(x):
        y = dist.all_reduce(x + 1)
        return x if rank == 0 else y

    result = (tp.compile(function) if rank == 0 else function)(tp.ones(()))
    assert result.item() == (2 * size if rank else 1)


def case_a_collective_in_a_custom_gradient_of_a_compiled_function():
    class Summed(tp.autograd.Function):
        forward = staticmethod(lambda ctx, x: dist.all_reduce(x.clone()))
        backward = staticmethod(lambda ctx, grad: dist.all_reduce(grad.clone()))

    compiled = tp.compile(lambda x: Summed.apply(x) * 3)
    for _ in range(2):
        x = tp.ones((), requires_grad=True)
        compiled(x).backward()
        assert x.grad.item() == 3 * place()[1]


@needs_several
def case_an_export_refuses_a_collective():
    with pytest.raises(tp.CompileError, match="export: a file cannot hold all_reduce"):
        tp.export(lambda x: dist.all_reduce(x + 1), tp.ones(2), os.devnull)


def _in_a_worker(batch):
    try:
        dist.barrier()
    except tp.DistributedError as error:
        return place(), str(error)


@needs_several
def case_a_worker_knows_its_rank_but_cannot_communicate():
    for method in ("fork", "spawn") if place()[0] == 1 else ():
        options = {"collate_fn": _in_a_worker, "multiprocessing_context": method}
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            ((found, message),) = DataLoader([0], num_workers=1, **options)
        assert found == place()
        assert "a child of rank 1" in message
