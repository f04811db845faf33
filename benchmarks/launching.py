"""Starting MPI jobs whose ranks stay on this machine, with the mpiexec of `tenplug[mpi]`."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
SHARED_MEMORY = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"} if sys.platform == "linux" else {}
"""The variables that keep MPICH off the network."""


def launcher(ranks: int) -> list[str]:
    """Return the start of a command line."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    if (mpiexec := shutil.which("mpiexec", path=folders)) is None:
        raise RuntimeError('mpiexec was not found: pip install "./core[mpi]"')
    locally = "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", LOOPBACK
    return [mpiexec, *locally, "-n", str(ranks)]
