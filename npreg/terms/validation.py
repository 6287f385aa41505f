"""Checks on the values of options, with messages that say what would be right."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from npreg.arrays import Array

Value = TypeVar("Value")


def is_sequence(value: Any) -> bool:
    return not isinstance(value, str) and hasattr(value, "__len__") and np.iterable(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def whole(name: str, value: Any, least: int, most: int) -> int:
    if not _is_number(value) or value != int(value) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)


def positive(name: str, value: Any, or_zero: bool = False) -> float:
    if not _is_number(value) or value < 0 or (value == 0 and not or_zero):
        wanted = "0 or more" if or_zero else "above 0"
        raise ValueError(f"{name} must be a finite number, {wanted}, not {value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; not {value!r}")


def numbers(name: str, value: Any) -> Array:
    values = list(value) if is_sequence(value) else [value]
    if not values or not all(map(_is_number, values)):
        raise ValueError(f"{name} must be one or more finite numbers, not {value!r}")
    return np.array(values, dtype=float)


def for_each(name: str, value: Any, count: int, check: Callable[[Any], Value]) -> tuple[Value, ...]:
    """One checked value for each predictor, from a single value or a sequence."""
    values = list(value) if is_sequence(value) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} takes one value, or one for each predictor; got {len(values)}")
    return tuple(map(check, values))


def in_order(name: str, value: Any) -> list[Any]:
    """A single value or a sequence, as a list whose order has a meaning."""
    if isinstance(value, Mapping | Set) or (is_sequence(value) and not len(value)):
        raise ValueError(f"{name} takes one value, or a list of them in order; not {value!r}")
    return list(value) if is_sequence(value) else [value]


def at_most_one(**options: Any) -> None:
    given = [name for name, value in options.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} both set the smoothing: give only one")
