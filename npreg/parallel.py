"""Threads and progress bars, and the one place to import the tools for fast loops from.

Loops are compiled without the GIL and run on threads that live for one call. Unlike numba's own
thread pools, that is safe across fork and from several user threads, and Ctrl-C gets through
between chunks. Chunks depend on the data alone, so results do not depend on the thread count.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import numba
import numpy as np

from npreg.arrays import Array
from npreg.blas import one_blas_thread as one_blas_thread
from npreg.compilation import compiled as compiled
from npreg.compilation import vectorised as vectorised
from npreg.forking import guard_forks

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK_ROWS = 65_536
SECONDS_BEFORE_PROGRESS = 2.0

guard_forks()

_thread = threading.local()


def progress(items: Iterable[Item], total: int | None, task: str) -> Iterator[Item]:
    """Yield the items, with a bar in a terminal or notebook once they have taken a while."""
    deadline = time.monotonic() + SECONDS_BEFORE_PROGRESS
    remaining = iter(items)
    for done, item in enumerate(remaining, start=1):
        yield item
        if time.monotonic() > deadline:
            from tqdm import tqdm

            hidden = False if "ipykernel" in sys.modules else None
            yield from tqdm(remaining, task, total, leave=False, initial=done, disable=hidden)
            return


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], task: str = "smoothing"
) -> Iterator[Result]:
    """Yield `function` of each item in order, computed on all cores. Workers start no others."""
    if len(items) < 2 or getattr(_thread, "is_worker", False):
        yield from map(function, items)
        return
    cores = vars(numba.config)["NUMBA_NUM_THREADS"]
    pool = ThreadPoolExecutor(cores, initializer=lambda: setattr(_thread, "is_worker", True))
    try:
        yield from progress(pool.map(function, items), len(items), task)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """For a task of another scheduler, which shares out the cores itself."""
    was_worker, _thread.is_worker = getattr(_thread, "is_worker", False), True
    try:
        with one_blas_thread:
            yield
    finally:
        _thread.is_worker = was_worker


def chunks(count: int, size: int = CHUNK_ROWS) -> list[slice]:
    """Equal slices of about `size` that cover `count` rows; at least one."""
    pieces = max(1, round(count / size))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def run_chunks(function: Callable[[slice], object], count: int, size: int = CHUNK_ROWS) -> None:
    """Call `function`, which writes its own output, on each chunk of rows."""
    for _ in map_threads(function, chunks(count, size)):
        pass


def fill_chunks(function: Callable[[slice], Array], count: int, size: int = CHUNK_ROWS) -> Array:
    """One value a row, computed chunk by chunk."""
    values = np.empty(count)
    run_chunks(lambda rows: np.copyto(values[rows], function(rows)), count, size)
    return values


def sum_chunks(function: Callable[[slice], Array], count: int, size: int = CHUNK_ROWS) -> Array:
    """The sum of the summaries that `function` makes of each chunk of rows."""
    summaries = map_threads(function, chunks(count, size))
    total = next(summaries)
    for summary in summaries:
        total += summary
    return total


def dot(left: Array, right: Array) -> float:
    """The inner product of two vectors. BLAS would wake threads that then spin against ours."""
    return float(np.einsum("i,i->", left, right))
