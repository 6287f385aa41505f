"""Making a fork wait until no other thread's fit is compiling, importing or drawing a bar.

A child inherits locks as they stand, without the threads that would release them. Resetting the
locks would not do, as what they guard would be left half made.
"""

import _imp
import os
import sys
import threading
import time
from contextlib import ExitStack
from traceback import walk_stack
from types import FrameType

from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from npreg.blas import one_blas_thread

#: An import that takes longer is taken to be waiting for the thread that forks.
_MOST_SECONDS_FOR_IMPORTS = 60.0
_SECONDS_BETWEEN_LOOKS = 0.01

_forking = threading.local()


def _is_importing_for_us(innermost: FrameType) -> bool:
    is_importing = False
    for frame, _ in walk_stack(innermost):
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        if is_importing and str(frame.f_globals.get("__name__")).startswith("npreg."):
            return True
    return False


def _hold_locks() -> None:
    """In an order in which no holder of a later lock needs an earlier one."""
    deadline = time.monotonic() + _MOST_SECONDS_FOR_IMPORTS
    while True:
        with ExitStack() as held:
            held.enter_context(global_compiler_lock)
            held.enter_context(one_blas_thread.lock)
            if bars := getattr(sys.modules.get("tqdm.std"), "TqdmDefaultWriteLock", None):
                held.enter_context(bars.th_lock)
            # This keeps new imports from starting. Those under way hold only their module's lock.
            _imp.acquire_lock()
            held.callback(_imp.release_lock)
            held.enter_context(ffi.lib._lock)  # finalisers take LLVM's lock without numba's
            frames = sys._current_frames()
            del frames[threading.get_ident()]
            if time.monotonic() > deadline or not any(map(_is_importing_for_us, frames.values())):
                _forking.held = held.pop_all()
                return
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _release_locks() -> None:
    vars(_forking).pop("held", ExitStack()).close()  # none if Ctrl-C cut the wait short


def guard_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_hold_locks, after_in_parent=_release_locks, after_in_child=_release_locks
        )
        os.register_at_fork(after_in_child=one_blas_thread.lift_after_fork)
