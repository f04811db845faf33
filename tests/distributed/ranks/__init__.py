"""What every rank of a job runs: `mpiexec -n 2 python -m tests.distributed.ranks [NAME...]`."""

from tests.distributed.ranks import collectives, training

CASES = {
    name.removeprefix("case_"): case
    for module in (collectives, training)
    for name, case in vars(module).items()
    if name.startswith("case_")
}
