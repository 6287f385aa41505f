"""The options of the smooth terms, frozen, with one entry for each predictor where they vary."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.splines.thin_plate import powers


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
    adaptive: bool | None = None
    #: Once it is learned: for each margin, the penalty's weights in each knot interval.
    stiffness: tuple[Array, ...] = ()
    shape: tuple[str, ...] = ()  # that a curve is held to: see shapes.py
    is_interaction: bool = False  # of ti
    #: Of tp, whose predictors make one margin: `K`, `degree`, `p` and `knots` have one entry.
    is_isotropic: bool = False
    plate: tuple[Any, ...] = ()  # its `ThinPlate`, once that is placed

    @property
    def is_selected(self) -> bool:
        return self.lam is None and self.df is None


@dataclass(frozen=True, eq=False)
class RandomOptions(SplineOptions):
    """Of fs; or of re, which has no basis, and so no entries in `K`, `degree`, `p` or `knots`."""

    groups: tuple[str, ...] = ()  # the outer one first, if they are nested
    counts: tuple[int, ...] = ()  # of the labels of each
    cells: Array | None = None  # the pairs of labels that occur, if they are nested

    @property
    def is_curve(self) -> bool:
        return bool(self.K)

    @property
    def count(self) -> int:
        """Of the levels."""
        return self.counts[0] if self.cells is None else len(self.cells)


@dataclass(frozen=True, eq=False)
class LocalOptions:
    predictors: tuple[str, ...]
    nearest: bool  # lo, as opposed to kern
    width: Array | None  # the span, or the bandwidths; with by=, perhaps each level's in turn
    degree: int
    kernels: tuple[str, ...]
    df: float | None
    select: str
    exact: bool
    robust: int = 0
    normalize: bool = True
    by: str | None = None
    k: tuple[int, ...] | None = None  # counts of neighbours, which settle the span on any rows
    grid: tuple[Array, ...] | None = None  # the candidates for the span, or for each bandwidth

    @property
    def is_held(self) -> bool:
        return self.width is not None or self.k is not None

    @property
    def is_selected(self) -> bool:
        return not self.is_held and self.df is None

    @property
    def held_width(self) -> Array:
        assert self.width is not None
        return self.width

    @property
    def coefficients(self) -> int:
        return math.comb(len(self.predictors) + self.degree, self.degree)


class Setting(NamedTuple):
    """How one smoothing parameter is set: held, tied to its curve's df, on a grid, or free."""

    name: str
    term: str
    curve: str
    held: float | None = None
    df: float | None = None
    grid: Array | None = None  # of logarithms
    is_shrinkage: bool = False  # whether its penalty is the one on the null space

    @property
    def is_selected(self) -> bool:
        return self.held is None and self.df is None


#: Writing any of these asks for the textbook smoother. The first four also fix its numbers.
_FIXING = frozenset({"K", "knots", "lam", "df"})
_TEXTBOOK = _FIXING | {"degree", "p", "log_lam", "knot rule"}

#: It cannot be the name of a margin.
_SHRINKAGE = "[null space]"

Options = TypeVar("Options", SplineOptions, RandomOptions, LocalOptions)


@dataclass(frozen=True, eq=False)
class Smooth(Generic[Options]):
    """A smooth term of a formula."""

    label: str
    options: Options
    levels: tuple[str, ...] = ()  # of a factor given as by=
    written: tuple[str, ...] = ()  # the options that the formula spells out
    has_reference: bool = False  # whether the first level's curve is another term's
    #: The sets of a tensor product's margins whose effects are other terms'.
    main_effects: tuple[tuple[int, ...], ...] = ()
    by_origin: float = 0.0  # from which a numeric by= is measured
    predictor: int = 0  # the linear predictor that it is in
    shrinks: bool = False  # whether it may vanish: see shrinkage.py

    def __post_init__(self) -> None:
        options = self.options
        if not isinstance(options, LocalOptions) or (by := options.by) is None:
            return
        if not (count := len(self.levels)):
            spline = "s" if len(options.predictors) == 1 else "te"
            raise ValueError(
                f"{self.label}: by= on a local term takes a factor, and {by} is not one. Write "
                f"by=C({by}) for a fit to each of its values, or "
                f"{spline}({', '.join(options.predictors)}, by={by}) for a varying coefficient"
            )
        name = "k" if options.k else "span" if options.nearest else "h"
        given, each = options.k or options.width, 1 if options.nearest else len(options.predictors)
        if given is None:
            return
        if len(given) not in (each, each * count):
            raise ValueError(
                f"{self.label}: {name} takes one value, or one for each of the {count} levels of "
                f"{by}; got {len(given) // each}"
            )
        if "h" in self.written and len(given) == each == count and np.ptp(given):
            raise ValueError(
                f"{self.label}: h could be by predictor or by level, since there are {count} of "
                "each. Write a list for each level, with a bandwidth for each predictor"
            )

    def by_level(self: Smooth[LocalOptions]) -> list[Smooth[LocalOptions]]:
        """Each level's curve, as a term of its own."""
        options, count = self.options, len(self.curves)
        each = len(self.parameter_labels()) // count
        widths = None if options.width is None else np.resize(options.width, (count, each))
        return [
            Smooth(label, replace(options, by=None, width=width, k=k), written=self.written)
            for i, label in enumerate(self.curves)
            for width in [None if widths is None else widths[i]]
            for k in [options.k and (options.k[i % len(options.k)],)]
        ]

    def with_options(self, **changes: Any) -> Smooth[Options]:
        return replace(self, options=replace(self.options, **changes))

    @property
    def is_open(self) -> bool:
        """Whether the formula leaves a spline's size and smoothing to the data."""
        return _FIXING.isdisjoint(self.written)

    @property
    def is_automatic(self) -> bool:
        """Whether it also leaves the kind of basis and penalty."""
        return _TEXTBOOK.isdisjoint(self.written) and self.options.select == "reml"

    @property
    def is_learned(self) -> bool:
        """Whether it is a curve whose penalty has been shaped by the data."""
        return len(getattr(self.options, "stiffness", ())) == 1

    def matches(self, other: Smooth[Any]) -> bool:
        """Whether the two are the same term, whatever criterion each names."""
        mine, theirs = ({**vars(term.options), "select": ""} for term in (self, other))
        for fields, term in ((mine, self), (theirs, other)):
            fields["role"] = term.has_reference, term.main_effects, term.is_automatic
        return mine.keys() == theirs.keys() and all(_same(mine[k], theirs[k]) for k in mine)

    @property
    def keys(self) -> tuple[str, ...]:
        by = self.options.by
        return self.options.predictors + (() if by is None else (by,)) + self.groups

    @property
    def level_count(self) -> int:
        """Of its by= factor or its groups; 1 if it has neither."""
        return getattr(self.options, "count", max(1, len(self.levels)))

    @property
    def groups(self) -> tuple[str, ...]:
        """Empty, unless it is a random effect."""
        return getattr(self.options, "groups", ())

    @cached_property
    def curves(self) -> dict[str, int | None]:
        """The label of each curve, with its level if there is a by= factor."""
        levels = list(enumerate(self.levels))[self.has_reference :]
        labelled = {f"{self.label}[{self.options.by}={name}]": level for level, name in levels}
        return {**labelled} or {self.label: None}

    @property
    def is_centred(self) -> bool:
        """Whether it leaves its constant to other terms. A varying coefficient keeps it."""
        return self.options.by is None or bool(self.levels)

    @cached_property
    def shrunk_powers(self) -> list[tuple[int, ...]]:
        """The monomials that only shrinkage penalises: those that are free, and the term's own."""
        options = self.options
        if not self.shrinks or not isinstance(options, SplineOptions):
            return []
        if options.is_isotropic:
            return powers(len(options.predictors))[self.is_centred :]
        free = (range(min(p, 1) if period else p) for p, period in zip(options.p, options.period))
        others = self.main_effects + ((),) * self.is_centred
        return [
            own
            for own in product(*free)
            if not any(set(np.flatnonzero(own)) <= set(effect) for effect in others)
        ]

    def parameter_labels(self) -> list[str]:
        """A name for each of the term's smoothing parameters."""
        options = self.options
        if isinstance(options, RandomOptions) and options.is_curve:
            return [f"{self.label}[{part}]" for part in ("level", "slope", "bend")]
        is_shared = options.nearest if isinstance(options, LocalOptions) else options.is_isotropic
        parts = [f"[{name}]" for name in options.predictors]
        parts = [""] if is_shared or len(parts) <= 1 else parts
        parts += [_SHRINKAGE] * bool(self.shrunk_powers)
        return [curve + part for curve in self.curves for part in parts]

    def settings(self) -> list[Setting]:
        options, names, curves = self.options, self.parameter_labels(), list(self.curves)
        each = len(names) // len(curves)
        grids: list[Any]
        if isinstance(options, SplineOptions):
            given, grids = options.lam, [options.log_lam] * each
        else:
            given, grids = options.width, [np.log(g) for g in options.grid or ()] or [None] * each
        if given is not None and len(given) not in (1, each, len(names)):
            raise ValueError(
                f"{self.label} has {len(names)} smoothing parameter(s), but lam has {len(given)} "
                "values"
            )
        held = [None] * len(names) if given is None else given.tolist() * (len(names) // len(given))
        return [
            Setting(
                name, self.label, curves[i // each], value, options.df, grids[i % each], is_last
            )
            for i, (name, value) in enumerate(zip(names, held))
            for is_last in [bool(self.shrunk_powers) and i % each == each - 1]
        ]

    def held_at(self, values: dict[str, float]) -> Smooth[Options]:
        chosen = np.array([values[name] for name in self.parameter_labels()])
        if isinstance(self.options, SplineOptions):
            return self.with_options(lam=chosen, df=None, log_lam=None)
        return self.with_options(width=chosen, df=None, grid=None)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(np.array_equal(first, second))
