"""Fetching batches ahead of time in other processes."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import random
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.context import BaseContext
from typing import Any

import numpy as np

from tenplug import ops
from tenplug.hal import _context, _device

Fetch = Callable[[list[int]], Any]

_fetch: Fetch  # Set in each worker.


def _start(fetch: Fetch, where: _device.Device) -> None:
    global _fetch
    _fetch = fetch
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops us.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    where._hal.set_num_threads(1)
    _context.assign("device", where)
    _context.assign("streams", {})
    _context.assign("observer", None)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _batch(indices: list[int], seed: int) -> Any:
    # A seed per batch, not per worker, so that it does not matter which worker gets which.
    ops.random.seed(seed)
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    return _fetch(indices)


def prefetched(
    fetch: Fetch,
    batches: Iterable[list[int]],
    seed: int,
    workers: int,
    ahead: int,
    context: BaseContext | str | None,
) -> Iterator[Any]:
    """Yield `fetch` of each batch, in order, while up to `ahead` more are being made."""
    if not isinstance(context, BaseContext):
        # Only fork can hand over a dataset that was defined in a notebook.
        context = multiprocessing.get_context(
            context or ("fork" if sys.platform == "linux" else None)
        )
    current = _device.device()
    device = current if current._backend.hal.fork_safe else _device.device("cpu")
    pool = ProcessPoolExecutor(workers, context, _start, (fetch, device))
    jobs = (pool.submit(_batch, indices, seed + turn) for turn, indices in enumerate(batches))
    try:
        pending = deque(itertools.islice(jobs, ahead))
        while pending:
            batch = pending.popleft().result()
            pending.extend(itertools.islice(jobs, 1))
            yield batch
    except BrokenProcessPool as error:
        raise RuntimeError(
            "DataLoader: a worker process died, perhaps for lack of memory. With num_workers=0,"
            " a crash in the dataset shows in this process."
        ) from error
    finally:
        # Not waiting keeps `break` and Ctrl-C prompt. Workers end after the batches in hand.
        pool.shutdown(wait=False, cancel_futures=True)
