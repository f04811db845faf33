"""Dividing a machine's cores among its ranks. Each would otherwise start a thread for every one."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Sequence, Set
from fractions import Fraction

from tenplug.hal import _queries


def own_cores() -> set[int]:
    """Return the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def fair_share(own: Set[int], machine: Sequence[Set[int]], usable: int) -> int:
    """Return how many threads a rank should have.

    Args:
        machine: The cores of each rank on its machine. A launcher may have bound them to some.
        usable: How many it would use alone. If that is fewer, a quota holds for all together.
    """
    claims = Counter(core for cores in machine for core in cores)
    share = int(sum(Fraction(1, claims[core]) for core in own))
    return max(1, share if usable >= len(own) else min(share, usable // len(machine)))


def take_share(machine: Sequence[Set[int]]) -> None:
    """Lower this process's thread counts to its share, but for those that the user has set."""
    if len(machine) == 1 or os.environ.get("OMP_NUM_THREADS", "").strip():
        return
    own = own_cores()
    if not (_queries.threads_were_set or os.environ.get("TENPLUG_NUM_THREADS", "").strip()):
        _queries.set_num_threads(fair_share(own, machine, _queries.get_num_threads()))
    # NumPy's BLAS serves the reference backend and host fallbacks.
    with contextlib.suppress(ImportError):  # mpi4py may have been installed without the extra.
        from threadpoolctl import ThreadpoolController

        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            share = fair_share(own, machine, len(own))
            library.set_num_threads(min(share, library.num_threads))
