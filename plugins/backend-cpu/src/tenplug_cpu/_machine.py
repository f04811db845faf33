"""What the operating system says about this machine, and how much of it this process may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MOST_THREADS = 1024


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def usable_cores() -> int:
    """Return how many cores the affinity mask and the cgroup quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *cgroup_quotas()])


def default_thread_count() -> int:
    """Return the count that the environment asks for, or else one thread for each usable core."""
    for variable in ("TENPLUG_NUM_THREADS", "OMP_NUM_THREADS"):
        # OpenMP takes a list, with one count for each level of nesting.
        count = os.environ.get(variable, "").partition(",")[0].strip()
        if count.isdecimal() and int(count) > 0:
            return min(int(count), MOST_THREADS)
    return usable_cores()


def cgroup_quotas(root: Path = Path("/")) -> Iterator[int]:
    """Yield the CPU quota, in whole cores, of each cgroup above this process that has one."""
    mounts = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # In a container the path may be the host's, while the mount's top is our own group.
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            if controllers:
                folder = mounts / "cpu" / level
                limit = (
                    f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
                )
            else:
                limit = _read(mounts / level / "cpu.max")
            match limit.split():
                case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
                    yield max(math.ceil(int(quota) / int(period)), 1)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
