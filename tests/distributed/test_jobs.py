"""Every case of `ranks/`, alone, as two ranks, and on the CPU as three. One job runs them all."""

import pytest
from tests.distributed.ranks import CASES

import tenplug as tp


@pytest.fixture(scope="module", params=[2, 3] if tp.backend().name == "cpu" else [2])
def job(request, mpiexec):
    items = [item for item in request.session.items if item.originalname == "test_on_several_ranks"]
    chosen = dict.fromkeys(item.callspec.params["name"] for item in items)
    return mpiexec(request.param, "-W", "error", "-m", "tests.distributed.ranks", *chosen)


@pytest.mark.parametrize("name", CASES)
def test_on_several_ranks(name, job):
    assert name in job.stdout.split(), job.stderr


def test_the_job_ends_cleanly(job):
    assert (job.returncode, job.stderr) == (0, "")


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if not hasattr(case, "many")]
)
def test_without_a_launcher(name):
    CASES[name]()
