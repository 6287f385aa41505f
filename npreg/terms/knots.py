"""Placing a spline's knots on its data."""

import math

import numpy as np

from npreg.arrays import Array
from npreg.data.source import RowSource
from npreg.local.predictors import tie_gap
from npreg.rounding import rounding
from npreg.splines.basis import wrap
from npreg.terms.options import Smooth, SplineOptions

#: Knots and periods that were computed or printed may miss their mark by this share of the range.
SLACK = 1e-9

#: A penalty is the range of x to a power, and must stay well inside the range of a float.
_MOST_DECADES = 200


def default_size(options: SplineOptions, margin: int) -> int:
    """Where K starts from, before it grows."""
    margins, degree = len(options.predictors), options.degree[margin]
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


def place_knots(smooth: Smooth[SplineOptions], rows: RowSource) -> Smooth[SplineOptions]:
    """The term with arrays in place of its rules for the knots."""
    margins = range(len(smooth.options.predictors))
    return smooth.with_options(knots=tuple(_knots(smooth, rows, m) for m in margins))


def _first_distinct(rows: RowSource, key: str, most: int) -> set[float]:
    return set(rows.reduce(lambda chunk: np.unique(chunk.columns[key])[:most].tolist()))


def _knots(smooth: Smooth[SplineOptions], rows: RowSource, margin: int) -> Array:
    options = smooth.options
    key, rule, period = options.predictors[margin], options.knots[margin], options.period[margin]
    low, high = rows.survey.bounds[key]
    noise = rounding(0, max(-low, high))
    least = 2 if period else max(2, options.p[margin])
    if high - low <= noise or (least > 2 and len(_first_distinct(rows, key, least)) < least):
        raise ValueError(f"{smooth.label} needs at least {least} distinct values of {key}")
    if abs(math.log10(high - low)) * 2 * max(options.p[margin], 1) > _MOST_DECADES:
        raise ValueError(
            f"{smooth.label}: {key} spans {high - low:.0e}, so its penalty overflows; rescale it"
        )
    if not isinstance(rule, str):
        if period is not None:
            open_ended = np.ptp(rule) < period * (1 - SLACK)
            return np.append(rule if open_ended else rule[:-1], rule[0] + period)
        slack = noise + SLACK * (high - low)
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
        x = rows.whole.columns[key]
        values = np.sort(np.append(wrap(x, low, period), high) if period else x)
        values = values[np.append(True, np.diff(values) > tie_gap(values, low, high))]
        values[-1] = high
        knots = np.interp(np.linspace(0, len(values) - 1, count), np.arange(len(values)), values)
    if (knots[1:] - knots[:-1]).min() <= 0:
        raise ValueError(
            f"{smooth.label}: {key} varies too little for its size to place {count} distinct "
            "knots. Subtract its origin, or lower K."
        )
    return knots
