import sys

from tests.distributed.ranks import CASES

import tenplug as tp
from tenplug import distributed as dist

dist.init()
for name in sys.argv[1:] or CASES:
    tp.random.seed(0)
    CASES[name]()
    dist.barrier()
    if dist.get_rank() == 0:
        print(name, flush=True)
