"""Training in several processes, which MPI starts and connects. Without a launcher there is one."""

from tenplug.distributed._collectives import ReduceOp, all_gather, all_reduce, barrier, broadcast
from tenplug.distributed._job import (
    get_local_rank,
    get_local_world_size,
    get_rank,
    get_world_size,
    init,
)
from tenplug.distributed._parallel import DistributedDataParallel
from tenplug.distributed._sampler import DistributedSampler

__all__ = [
    "DistributedDataParallel",
    "DistributedSampler",
    "ReduceOp",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "get_local_rank",
    "get_local_world_size",
    "get_rank",
    "get_world_size",
    "init",
]
