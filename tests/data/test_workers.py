"""These run as `python -c`, which like a notebook has no importable `__main__`."""

import re
import textwrap

import pytest

NOISE = """
    import os, random, time, warnings
    from tenplug.data import DataLoader
    warnings.simplefilter("ignore", DeprecationWarning)

    class Noise:
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return index, tp.random.uniform(), np.random.rand(), random.random()

    def epoch(loader):
        return [[field.tolist() for field in batch] for batch in loader]
"""


@pytest.fixture
def with_noise(program):
    return lambda source: program(textwrap.dedent(NOISE) + textwrap.dedent(source))


def test_a_seed_is_reproducible_and_no_two_batches_or_epochs_are_alike(with_noise):
    source = """
        def two_epochs(workers):
            tp.random.seed(3)
            loader = DataLoader(Noise(), num_workers=workers)
            return epoch(loader) + epoch(loader)

        batches = two_epochs(2)
        print(batches == two_epochs(3), [batch[0][0] for batch in batches[:6]])
        print([len({batch[field][0] for batch in batches}) for field in (1, 2, 3)])
    """
    assert with_noise(source).splitlines() == ["True [0, 1, 2, 3, 4, 5]", "[12, 12, 12]"]


def test_workers_can_be_spawned(with_noise):
    source = """
        dataset = tp.data.TensorDataset(tp.arange(5, device="reference"))
        print(epoch(DataLoader(dataset, 3, num_workers=1, multiprocessing_context="spawn")))
    """
    assert with_noise(source) == "[[[0, 1, 2]], [[3, 4]]]"


def test_a_workers_error_or_death_reaches_the_loop(with_noise):
    source = """
        for fail in (lambda batch: {}["label"], lambda batch: os._exit(9)):
            try:
                list(DataLoader(Noise(), num_workers=2, collate_fn=fail))
            except (KeyError, RuntimeError) as error:
                print(str(error)[:33])
    """
    assert with_noise(source).splitlines() == ["'label'", "DataLoader: a worker process died"]


def test_workers_end_when_the_loop_is_left(with_noise):
    source = """
        import multiprocessing.connection
        for batch in DataLoader(Noise(), num_workers=2):
            workers = multiprocessing.active_children()
            break
        waiting = [worker.sentinel for worker in workers]
        print([len(multiprocessing.connection.wait([each], 60)) for each in waiting])
    """
    assert with_noise(source) == "[1, 1]"


def test_workers_share_out_a_stream_and_may_persist(with_noise):
    source = """
        class Shards(tp.data.IterableDataset):
            def __iter__(self):
                worker = tp.data.get_worker_info()
                for index in range(worker.id, 5 + 4 * worker.id, worker.num_workers):
                    yield index, self.mark, os.getpid(), np.random.rand()

        def mark(number):
            tp.data.get_worker_info().dataset.mark = number

        for persistent in (False, True):
            loader = DataLoader(
                Shards(), 2, num_workers=2, worker_init_fn=mark, persistent_workers=persistent
            )
            fields = [sum(field, []) for field in zip(*epoch(loader), *epoch(loader))]
            print(fields[0][7:], fields[1][7:], *[len(set(field)) for field in fields[2:]])
        print(tp.data.get_worker_info())
    """
    order = "[0, 2, 1, 3, 4, 5, 7] [0, 0, 1, 1, 0, 1, 1]"
    assert with_noise(source).splitlines() == [f"{order} 4 14", f"{order} 2 14", "None"]


def test_no_failure_of_a_worker_is_a_hang(with_noise):
    source = """
        import multiprocessing, signal

        class Odd(Exception):
            def __init__(self, a, b):
                super().__init__(a)

        def odd(_):
            raise Odd("does not unpickle", 2)

        for options in (
            dict(collate_fn=odd),
            dict(collate_fn=lambda batch: 1 / 0),
            dict(worker_init_fn=lambda number: [][number]),
            dict(collate_fn=lambda batch: (x for x in batch)),
            dict(collate_fn=lambda batch: os.kill(os.getpid(), signal.SIGKILL)),
            dict(collate_fn=lambda batch: time.sleep(600), timeout=0.1),
        ):
            try:
                list(DataLoader(Noise(), num_workers=2, **options))
            except Exception as error:
                story = " ".join([str(error), *getattr(error, "__notes__", [])])
                print(type(error).__name__, len(multiprocessing.active_children()), repr(story))
    """
    expected = [
        "RuntimeError 0 .*in odd.*Odd: does not unpickle",
        "ZeroDivisionError 0 .*worker 0 failed.*in <lambda>",
        "IndexError 0 ",
        "TypeError 0 .*cannot pickle .*generator",
        "RuntimeError 0 .*worker 0 got signal 9 .*lack of memory",
        "RuntimeError 0 .*worker 0 gave no batch within 0.1 seconds",
    ]
    for pattern, line in zip(expected, with_noise(source).splitlines(), strict=True):
        assert re.match(pattern, line)


def test_tasks_and_batches_larger_than_a_pipe_get_through_and_exit_is_clean(with_noise):
    source = """
        loader = DataLoader(range(10**6), 250_000, num_workers=1, collate_fn=np.array)
        print([int(batch[-1]) for batch in loader])
        abandoned = iter(loader)
        next(abandoned)
    """
    assert with_noise(source) == "[249999, 499999, 749999, 999999]"


def test_forked_servers_without_a_seed_shuffle_differently(with_noise):
    source = """
        tp.device("cpu").__enter__()  # Not every device survives a fork.
        loader = DataLoader(range(30), 30, shuffle=True)
        list(loader)
        for _ in range(3):
            if os.fork() == 0:
                print(next(iter(loader)).tolist(), flush=True)
                os._exit(0)
            os.wait()
    """
    assert len(set(with_noise(source).splitlines())) == 3


def test_batches_arrive_on_a_device_that_workers_cannot_use(program):
    source = """
        import warnings
        from tenplug.data import DataLoader, TensorDataset
        warnings.simplefilter("ignore", DeprecationWarning)

        with tp.device("deferred:1"):
            weight = tp.full((), 2.0)
            for x in DataLoader(np.arange(4), 2, num_workers=2):
                print(x.device, (x * weight).tolist())
            try:
                list(DataLoader(TensorDataset(tp.ones(2)), num_workers=1))
            except tp.BackendError as error:
                print("spawn" in str(error))
    """
    assert program(source).splitlines() == [
        "deferred:1 [0.0, 2.0]",
        "deferred:1 [4.0, 6.0]",
        "True",
    ]


def test_each_tensor_of_a_batch_is_on_the_same_device_with_workers_as_without(program):
    source = """
        import warnings
        from tenplug.data import DataLoader, TensorDataset
        warnings.simplefilter("ignore", DeprecationWarning)

        class Mixed:
            def __len__(self):
                return 2

            def __getitem__(self, i):
                made = tp.random.uniform(2)
                on_cpu = kept[i], made.to("cpu"), tp.from_numpy(np.ones(2))
                return *on_cpu, np.ones(2), made, kept[i].to(made.device) * 2

        kept = tp.ones((2, 2), device="cpu")
        with tp.device("deferred:1"):
            for count, method in ((0, None), (1, "fork"), (1, "spawn")):
                options = dict(num_workers=count, multiprocessing_context=method)
                datasets = TensorDataset(kept), [(kept[0], 1.0)], Mixed()
                for dataset in datasets[:2] if method == "spawn" else datasets:
                    (batch,) = DataLoader(dataset, 2, **options)
                    print(*["cpu" if x.device is kept.device else x.device for x in batch])
    """
    expected = ["cpu", "cpu deferred:1", "cpu cpu cpu deferred:1 deferred:1 deferred:1"]
    assert program(source).splitlines() == [*expected, *expected, *expected[:2]]
