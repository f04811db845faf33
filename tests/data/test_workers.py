"""These run as `python -c`, which like a notebook has no importable `__main__`."""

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
