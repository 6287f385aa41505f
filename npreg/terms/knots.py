"""Placing a spline's knots on its data."""

import math
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.source import RowSource
from npreg.local.predictors import tie_gap
from npreg.rounding import rounding
from npreg.splines.basis import wrap
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.plates import place_plate, sites

#: Knots and periods that were computed or printed may miss their mark by this share of the range.
SLACK = 1e-9

#: A penalty is the range of x to a power, and must stay well inside the range of a float.
_MOST_DECADES = 200

#: A thin plate's locations are told apart up to this number, or twice its K.
_SITES = 1024


def default_size(options: SplineOptions, margin: int) -> int:
    """Where K starts from, before it grows."""
    margins, degree = len(options.predictors), options.degree[margin]
    if options.is_isotropic:
        return {1: 20, 2: 100, 3: 150}[margins]
    if margins == 1:
        return 40 if degree == 1 else 20
    return max({2: 8, 3: 5}.get(margins, 4), options.p[margin] + 1)


def sizes(options: SplineOptions) -> list[int]:
    """K for each margin."""
    return [
        options.K[m] or default_size(options, m)
        if isinstance(knots, str)
        else len(knots) - 1 + (0 if options.period[m] else options.degree[m])
        for m, knots in enumerate(options.knots)
    ]


def place_knots(
    smooth: Smooth[Any], rows: RowSource, values: list[Array] | None = None
) -> Smooth[Any]:
    """The term with arrays in place of its rules for the knots. `values` are its distinct ones."""
    options = smooth.options
    if options.is_isotropic:
        return smooth if options.plate else place_plate(smooth, rows, *sizes(options))
    needs_values = max(options.p, default=0) > 2 or any(
        isinstance(k, str) and k != "uniform" for k in options.knots
    )
    values = values or (distinct_values(smooth, rows) if needs_values else None)
    knots = (_knots(smooth, rows, m, values and values[m]) for m in range(len(options.K)))
    return smooth.with_options(knots=tuple(knots))


def _check_spread(
    smooth: Smooth[SplineOptions], rows: RowSource, margin: int, count: float
) -> None:
    """`count` is the number of distinct values, as far as it is known."""
    options = smooth.options
    key, order = options.predictors[margin], options.p[margin]
    (low, high), least = rows.survey.bounds[key], 2 if options.period[margin] else max(2, order)
    if high - low <= rounding(0, max(-low, high)) or count < least:
        raise ValueError(f"{smooth.label} needs at least {least} distinct values of {key}")
    if abs(math.log10(high - low)) * 2 * max(order, 1) > _MOST_DECADES:
        raise ValueError(
            f"{smooth.label}: {key} spans {high - low:.0e}, so its penalty overflows; rescale it"
        )


def distinct_values(smooth: Smooth[Any], rows: RowSource) -> list[Array]:
    """Of each predictor, in order, and within one period if it has one. Near ties count once.

    A thin plate has one table of `sites` instead.
    """
    if smooth.options.is_isotropic:
        return [sites(smooth, rows, max(_SITES, 2 * sizes(smooth.options)[0]))]
    found = []
    for margin in range(len(smooth.options.K)):
        _check_spread(smooth, rows, margin, math.inf)
        found.append(_distinct(smooth.options, rows, margin))
        _check_spread(smooth, rows, margin, len(found[-1]))
    return found


def _distinct(options: SplineOptions, rows: RowSource, margin: int) -> Array:
    key, period = options.predictors[margin], options.period[margin]
    low, high = rows.survey.bounds[key]

    def distinct(chunk: Chunk) -> Array:
        x = chunk.columns[key]
        values = np.sort(wrap(x, low, period) if period else x)
        return values[np.append(True, values[1:] > values[:-1])]

    values = rows.gather(distinct, is_set=True)
    if rows.sample is not rows:
        values = np.union1d(values, [low])
    if period:
        values = np.append(values, high := low + period)
    values = values[np.append(True, np.diff(values) > tie_gap(values, low, high))]
    values[-1] = high
    return values[:-1] if period else values


def quantile_knots(values: Array, count: int) -> Array:
    """They share out the distinct values."""
    below, share = np.divmod(np.arange(count) * ((len(values) - 1) / (count - 1)), 1)
    below = np.minimum(below.astype(np.intp), len(values) - 1)
    knots = values[below] + share * (values[np.minimum(below + 1, len(values) - 1)] - values[below])
    knots[-1] = values[-1]
    return knots


def _knots(smooth: Smooth[SplineOptions], rows: RowSource, margin: int, values: Any) -> Array:
    options = smooth.options
    key, rule, period = options.predictors[margin], options.knots[margin], options.period[margin]
    low, high = rows.survey.bounds[key]
    _check_spread(smooth, rows, margin, math.inf)
    if not isinstance(rule, str):
        if period is not None:
            open_ended = np.ptp(rule) < period * (1 - SLACK)
            return np.append(rule if open_ended else rule[:-1], rule[0] + period)
        slack = rounding(0, max(-low, high)) + SLACK * (high - low)
        if low < rule[0] - slack or high > rule[-1] + slack:
            raise ValueError(
                f"{smooth.label}: the knots run from {rule[0]:g} to {rule[-1]:g}, but must cover "
                f"the data, from {low:g} to {high:g}. Include both ends."
            )
        return rule
    size = options.K[margin] or default_size(options, margin)
    count = size + 1 if period else size - options.degree[margin] + 1
    if period is not None:
        high = low + period
    if rule == "uniform":
        knots = low + np.arange(count) * ((high - low) / (count - 1))
        knots[-1] = high
    else:
        knots = quantile_knots(np.append(values, high) if period else values, count)
    if (knots[1:] - knots[:-1]).min() <= 0:
        raise ValueError(
            f"{smooth.label}: {key} varies too little for its size to place {count} distinct "
            "knots. Subtract its origin, or lower K."
        )
    return knots
