"""Whether a launcher has started this process, and starting MPI if so.

A process that was meant to be one of several must never run alone: each copy would train on all
the data, and write the same files.
"""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple

from tenplug.plugin._errors import DistributedError

# The variables for the size and the rank. A launcher comes before those that it may run under.
_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),  # Open MPI
    ("PMI_SIZE", "PMI_RANK"),  # MPICH, Intel MPI, srun --mpi=pmi2
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),  # MVAPICH
    (None, "PMI_ID"),  # mpiexec -pmi-port
    (None, "PALS_RANKID"),  # HPE Cray
    ("WORLD_SIZE", "RANK"),  # torchrun, whose processes MPI cannot connect
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
    (None, "PMIX_RANK"),
)


class Launch(NamedTuple):
    """What a launcher says of its job.

    Attributes:
        evidence: The variable that says it, with its value.
        least: The job has this many processes, or more.
        rank: This one's number.
    """

    evidence: str
    least: int
    rank: int


def launch() -> Launch | None:
    """Return what the environment says, or None if this process is meant to be alone."""
    for size, rank in _VARIABLES:
        stated, own = (os.environ.get(name, "").strip() for name in (size or rank, rank))
        if stated.isdecimal() and own.isdecimal():
            if size is None:
                return Launch(f"{rank}={own}", int(own) + 1, int(own))
            return Launch(f"{size}={stated}", int(stated), int(own)) if int(stated) > 1 else None
    return None


def start_mpi(found: Launch) -> Any:
    """Return `mpi4py.MPI`, connected to the other processes of the job."""
    started = f"distributed: a launcher has started this process ({found.evidence}), but"
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc.finalize = False  # It would do so in forked children too.
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The latter, if it finds no MPI library.
        raise DistributedError(
            f'{started} mpi4py cannot be loaded. Install "tenplug[mpi]" for {sys.executable}.'
            f" The cause: {error}"
        ) from error
    if not MPI.Is_initialized():
        MPI.Init_thread()
    if (size := MPI.COMM_WORLD.size) < found.least:
        library = " ".join(MPI.Get_library_version().splitlines()[0].strip("\0").split())
        raise DistributedError(
            f"{started} MPI counts {size} in the job. Use the mpiexec that belongs to the library"
            f" that mpi4py has loaded: {library}."
        )
    return MPI
