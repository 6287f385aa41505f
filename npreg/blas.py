"""Holding BLAS to one thread while a fit runs.

A search makes thousands of small BLAS calls. Threads gain little on them, and on a busy machine
their waiting for each other costs many times the work.
"""

import sys
import threading
from contextlib import ContextDecorator
from functools import cache
from typing import Any, NamedTuple


class _Blas(NamedTuple):
    libraries: list[Any]
    no_limit: Any  # a threadpoolctl context that changes nothing


@cache
def _find_blas(has_scipy: bool) -> _Blas:
    """The search is slow, so it is repeated only once scipy has brought a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController()
    return _Blas(found.select(user_api="blas").lib_controllers, found.select(user_api=[]).limit())


def _is_shared(library: Any) -> bool:
    """Whether one limit is known to hold for all threads. OpenMP's and MKL's can be a thread's."""
    return bool(library.internal_api == "openblas" and library.threading_layer == "pthreads")


class _Caller(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.limited: list[tuple[Any, int]] = []


class _OneBlasThread(ContextDecorator):
    """A shared limit is lifted by the last thread to leave, any other by the thread that set it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._start_afresh()

    def __reduce__(self) -> str:
        """Each process has its own."""
        return "one_blas_thread"

    def _start_afresh(self) -> None:
        self._caller, self._threads = _Caller(), 0
        self._shared: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        if not self._caller.depth:
            self._limit(_find_blas("scipy.linalg" in sys.modules))
        self._caller.depth += 1

    def __exit__(self, *error: object) -> None:
        self._caller.depth = max(depth := self._caller.depth - 1, 0)  # below 0 after a fork
        if depth == 0:
            with self.lock:
                self._threads -= 1
                self._restore(self._caller.limited)
                if not self._threads:
                    self._restore(self._shared)

    def _limit(self, blas: _Blas) -> None:
        # threadpoolctl gives OpenBLAS to the first thread that sets it, and silently ignores all
        # others until that thread leaves a context. Leaving one at once lets any thread restore.
        with self.lock, blas.no_limit:
            self._no_limit = blas.no_limit
            self._threads += 1
            for library in blas.libraries:
                if (count := library.get_num_threads() or 1) > 1:
                    library.set_num_threads(1)
                    limited = self._shared if _is_shared(library) else self._caller.limited
                    limited.append((library, count))

    def _restore(self, limited: list[tuple[Any, int]]) -> None:
        while limited:
            library, count = limited.pop()
            with self._no_limit:
                library.set_num_threads(count)

    def lift_after_fork(self) -> None:
        """The threads that would have lifted the limit do not exist here."""
        self._restore(self._caller.limited)
        self._restore(self._shared)
        self._start_afresh()


one_blas_thread = _OneBlasThread()
