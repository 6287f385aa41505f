"""A cached property without a lock.

Python 3.11's holds one lock for all instances of a class while it computes. That serialises fits in
different threads, and a child that is forked meanwhile inherits the lock held, and hangs.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property
else:
    import functools

    class cached_property(functools.cached_property):
        func: Callable[[Any], Any]

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            # Two threads may both compute the value; they then share the first.
            return instance.__dict__.setdefault(self.attrname, self.func(instance))


__all__ = ["cached_property"]
