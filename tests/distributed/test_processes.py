"""How jobs start and end, and how they share a machine. Each test is a job of its own."""

import re
import textwrap
from pathlib import Path

import pytest

import tenplug as tp
from tenplug.distributed._buckets import buckets
from tenplug.distributed._cores import fair_share, own_cores

EXAMPLE = Path(__file__).parents[2] / "examples/data_parallel.py"
PRELUDE = "import os, signal, sys\nimport tenplug as tp\nfrom tenplug import distributed as dist\n"


@pytest.fixture
def job(mpiexec):
    def run(ranks, source, **variables):
        source = PRELUDE + textwrap.dedent(source)
        return mpiexec(ranks, "-c", source, **{"MPIEXEC_TIMEOUT": "60"} | variables)

    return run


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("raise OSError('no data')", "OSError: no data\ntenplug: rank 1 raised OSError"),
        ("sys.excepthook = lambda *_: None; 1 / 0", "rank 1 raised ZeroDivisionError"),
        ("sys.exit('no data')", "(?s)no data.*rank 0: barrier; rank 1: the end of its program"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "Killed"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", r"(?s)Segmentation fault.*line 6 in <module>"),
    ],
)
def test_a_rank_that_fails_ends_the_job_with_its_message(job, failure, message):
    done = job(
        2, f"dist.init()\nif dist.get_rank():\n  {failure}\ndist.barrier()\nprint('went on')"
    )
    assert done.returncode != 0
    assert re.search(message, done.stderr + done.stdout), done
    assert "went on" not in done.stdout


@pytest.mark.parametrize("failure", ["raise OSError('no data')", "sys.exit('no data')"])
def test_so_does_one_that_fails_before_it_joins(job, failure):
    done = job(2, f"if os.environ['PMI_RANK'] == '1': {failure}\ndist.barrier()")
    assert done.returncode != 0
    assert "no data" in done.stderr


def test_and_one_that_exits_abruptly_while_it_has_workers(job):
    source = """
        dist.init()
        next(batches := iter(tp.data.DataLoader(range(9), num_workers=2)))
        os._exit(3) if dist.get_rank() else dist.barrier()
    """
    assert job(2, source).returncode != 0


def test_an_interrupted_rank_lets_the_others_finish_saving(job):
    source = """
        import time
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        if dist.get_rank():
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                dist.barrier()
            except KeyboardInterrupt:
                pass
        else:
            time.sleep(0.7)
            print("saved")
    """
    done = job(2, source)
    assert done.returncode != 0
    assert "saved" in done.stdout
    assert "rank 1 was interrupted while it communicated" in done.stderr


def test_a_forked_child_that_exits_or_raises_leaves_the_job_alone(job):
    source = """
        dist.init()
        if os.fork() == 0:
            sys.exit() if dist.get_rank() else 1 / 0
        os.wait()
        sys.stdout.write(f"{dist.all_reduce(tp.asarray(1)).item()} ")
    """
    done = job(2, source)
    assert (done.returncode, done.stdout) == (0, "2 2 ")


def test_without_a_launcher_or_with_one_rank_mpi_is_not_needed(job):
    source = "sys.modules['mpi4py'] = None; dist.init(); print(dist.get_world_size())"
    assert job(None, source).stdout == job(1, source).stdout == "1\n"


def test_a_launcher_without_mpi4py_is_an_error_on_every_rank(job):
    source = """
        sys.modules["mpi4py"] = None
        try:
            dist.get_rank()
        except tp.DistributedError as error:
            sys.stdout.write(f"{error}\\n")
    """
    assert len(re.findall(r'PMI_SIZE=2.*Install "tenplug\[mpi\]"', job(2, source).stdout)) == 2


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MPI4PY_LIBMPI": "absent.so"}, "mpi4py cannot be loaded.*cannot load MPI library"),
        ({}, "MPI counts 1 in the job. Use the mpiexec that belongs .*MPICH"),
    ],
)
def test_a_missing_library_and_another_mpis_launcher_are_errors(job, variables, message):
    done = job(None, "dist.init()", OMPI_COMM_WORLD_SIZE="2", OMPI_COMM_WORLD_RANK="0", **variables)
    assert re.search(f"DistributedError: .*OMPI_COMM_WORLD_SIZE=2.*{message}", done.stderr)


def test_ranks_share_the_cores_unless_a_count_was_chosen(job):
    source = """
        import threadpoolctl
        rank, alone = os.environ["PMI_RANK"], tp.get_num_threads()
        if rank == "1":
            tp.set_num_threads(5)
        if rank == "2":
            os.environ["TENPLUG_NUM_THREADS"] = str(alone)
        dist.init()
        blas = max([each["num_threads"] for each in threadpoolctl.threadpool_info()], default=1)
        sys.stdout.write(f"{rank} {alone} {tp.get_num_threads()} {blas}\\n")
    """
    lines = sorted(
        job(
            3, source, TENPLUG_BACKEND="cpu", OMP_NUM_THREADS=None, TENPLUG_NUM_THREADS=None
        ).stdout.split("\n")
    )
    first, second, third = ([*map(int, line.split()[1:])] for line in lines[1:])
    assert first[1] == max(first[0] // 3, 1)
    assert first[2] <= max(len(own_cores()) // 3, 1)
    assert (second[1], third[1]) == (5, third[0])


@pytest.mark.parametrize(
    ("machine", "usable", "expected"),
    [
        ([range(16)] * 3, 16, 5),
        ([range(2)] * 3, 2, 1),
        ([range(8), range(8, 16)], 8, 8),
        ([range(6), range(6), range(6), range(6, 12)], 6, 2),
        ([range(64)] * 2, 8, 4),
    ],
    ids=["free", "too many", "bound", "bound to sockets", "quota"],
)
def test_a_share_follows_binding_and_quota(machine, usable, expected):
    assert fair_share(set(machine[0]), list(map(set, machine)), usable) == expected


def test_local_ranks_count_from_zero_on_each_machine(job):
    source = """
        own = [dist.init().index, dist.get_local_rank(), dist.get_local_world_size()]
        found = dist.all_gather(tp.asarray(own)).tolist()
        if dist.get_rank() == 0:
            print(found)
    """
    # MPICH then treats the ranks as if they were dealt out to two machines.
    done = job(3, source, MPIR_CVAR_NUM_CLIQUES="2", TENPLUG_BACKEND="deferred")
    assert done.stdout == "[[0, 0, 2], [0, 0, 1], [1, 1, 2]]\n", done.stderr


def test_a_forgotten_init_is_pointed_out(job):
    done = job(2, "dist.DistributedDataParallel(tp.nn.Linear(1, 1))", TENPLUG_BACKEND="deferred")
    assert re.findall(r"rank (\d) has its module on deferred:0.*deferred:1", done.stderr) == ["1"]


def test_small_tensors_of_a_dtype_share_buckets_and_large_ones_go_alone():
    tensors = [tp.zeros(2), tp.zeros(3), tp.zeros(0), tp.asarray([1]), *tp.zeros((8, 2))]
    sizes = [[x.nbytes for x in bucket] for bucket in buckets(tensors, 64)]
    assert sizes == [[8] * 8, [12], [8], [8]]


def test_the_example_learns(mpiexec, tmp_path):
    done = mpiexec(2, EXAMPLE, "--epochs=2", f"--output={tmp_path}/weights.safetensors")
    assert (done.returncode, done.stderr) == (0, "")
    assert float(re.findall(r"accuracy ([\d.]+)%", done.stdout)[-1]) > 90
    assert "0.weight" in tp.load(tmp_path / "weights.safetensors")
