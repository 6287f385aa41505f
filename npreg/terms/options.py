"""The options of the smooth terms, frozen, with one entry for each predictor where they vary."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from npreg.arrays import Array


@dataclass(frozen=True, eq=False)
class SplineOptions:
    predictors: tuple[str, ...]
    K: tuple[int | None, ...]
    degree: tuple[int, ...]
    p: tuple[int, ...]
    knots: tuple[str | Array, ...]
    period: tuple[float | None, ...]
    lam: Array | None
    df: float | None
    select: str
    log_lam: Array | None
    by: str | None

    @property
    def is_selected(self) -> bool:
        return self.lam is None and self.df is None


@dataclass(frozen=True, eq=False)
class LocalOptions:
    predictors: tuple[str, ...]
    nearest: bool  # lo, as opposed to kern
    width: Array | None  # the span, or the bandwidths
    degree: int
    kernels: tuple[str, ...]
    df: float | None
    select: str
    exact: bool
    robust: int = 0
    normalize: bool = True
    by: None = None

    @property
    def is_selected(self) -> bool:
        return self.width is None and self.df is None

    @property
    def held_width(self) -> Array:
        assert self.width is not None
        return self.width

    @property
    def coefficients(self) -> int:
        return math.comb(len(self.predictors) + self.degree, self.degree)


Options = TypeVar("Options", SplineOptions, LocalOptions)


@dataclass(frozen=True, eq=False)
class Smooth(Generic[Options]):
    """A smooth term of a formula."""

    label: str
    options: Options
    levels: tuple[str, ...] = ()  # of a factor given as by=
    written: tuple[str, ...] = ()  # the options that the formula spells out

    def with_options(self, **changes: Any) -> Smooth[Options]:
        return replace(self, options=replace(self.options, **changes))

    def matches(self, other: Smooth[Any]) -> bool:
        """Whether the two are the same term, whatever criterion each names."""
        mine, theirs = ({**vars(term.options), "select": ""} for term in (self, other))
        return mine.keys() == theirs.keys() and all(_same(mine[k], theirs[k]) for k in mine)

    @property
    def keys(self) -> tuple[str, ...]:
        by = self.options.by
        return self.options.predictors + (() if by is None else (by,))

    @property
    def curve_labels(self) -> list[str]:
        """One for each level of a by= factor; otherwise the term's own."""
        return [f"{self.label}[{self.options.by}={level}]" for level in self.levels] or [self.label]

    def parameter_labels(self) -> list[str]:
        """A name for each of the term's smoothing parameters."""
        options = self.options
        if len(options.predictors) == 1 or (isinstance(options, LocalOptions) and options.nearest):
            return self.curve_labels
        return [f"{curve}[{name}]" for curve in self.curve_labels for name in options.predictors]


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(np.array_equal(first, second))
