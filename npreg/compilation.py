"""Compiling loops, and keeping their machine code between runs.

numba judges cached code by the function's own file alone, although callees and constants from other
files are built into it. An upgrade leaves the cache behind, so here all of those are in its key.
"""

import hashlib
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache

_DECORATOR = re.compile(rb"@(\w+\.)*(compiled|vectorised)\b")


def compiled_sources() -> dict[Path, bytes]:
    """The package's files that hold compiled code, and this one, which says how it is compiled."""
    here = Path(__file__)
    # An editor's lock file can be a dangling link with a module's suffix.
    paths = sorted(path for path in here.parent.rglob("*.py") if path.stem.isidentifier())
    texts = {path: path.read_bytes() for path in paths}
    return {path: text for path, text in texts.items() if path == here or _DECORATOR.search(text)}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


# Read at import: later, the files may no longer be the code that is running.
_SOURCES = b"".join(compiled_sources().values())
_SOURCES_DIGEST = _digest(_SOURCES)


def _constants(function: Any, seen: set[Any]) -> Iterator[bytes]:
    """The global values that a function and its callees read, wherever those are defined."""
    seen.add(function)
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, int | float | str | tuple | np.generic | np.ndarray):
            yield pickle.dumps(value)
        elif hasattr(value, "py_func") and value.py_func not in seen:
            yield from _constants(value.py_func, seen)


class _NamedBySources(CompileResultCacheImpl):
    """The digest goes in the file name, so that an old index is never even opened: numba would
    unpickle it before judging it, and the types in it may be gone."""

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return super().get_filename_base(f"{fullname}-{_SOURCES_DIGEST}", abiflags)


class _Cache(FunctionCache):
    """A folder that is full or unreadable costs a compilation, never the fit."""

    _impl_class = _NamedBySources

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        constants = _digest(b"".join(_constants(self._py_func, set())))
        # numba tells named tuples apart by their class, whatever the order of its fields.
        fields = tuple(getattr(argument, "fields", None) for argument in sig)
        return *super()._index_key(sig, codegen), constants, repr(fields)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        function = self._impl.filename_base.partition(_SOURCES_DIGEST)[0]
        with suppress(OSError):
            super().save_overload(sig, data)
            for path in Path(self.cache_path).glob(f"{function}*.nb[ic]"):
                if _SOURCES_DIGEST not in path.name:
                    path.unlink()


def _compile(function: Callable[..., Any], fastmath: bool) -> Any:
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    if _SOURCES:  # a zipped or frozen package has none to judge a cache by
        with suppress(RuntimeError):  # numba found no folder that it can write to
            dispatcher._cache = _Cache(function)
    return dispatcher


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first use, to run without the GIL."""
    return _compile(function, fastmath=False)


def vectorised(function: Callable[..., Any]) -> Any:
    """As `compiled`, and free to reorder sums, which vector instructions need. No NaN or inf."""
    return _compile(function, fastmath=True)
