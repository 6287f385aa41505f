"""Are the residuals alike within the levels of a factor that the model leaves out?"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array

#: A factor needs so many levels for a variance to mean much.
LEAST_LEVELS = 5

#: To be reported, the likeness needs this p-value and this correlation, and must multiply the
#: variance of a mean by this much (Kish's design effect).
_CLEAR, _CORRELATION, _DESIGN_EFFECT = 1e-4, 0.05, 1.5

#: Labels that are made from a number change direction along it at no more than this share of their
#: changes. Those in no order do so at two thirds.
_TURNS = 0.25


class Labels(NamedTuple):
    name: str
    codes: Array  # of the first rows of the fit; -1 for a missing label
    is_ordered: bool  # as numbers and dates are


class Likeness(NamedTuple):
    design_effect: float
    correlation: float  # of two rows of one level
    name: str


def clearest_likeness(
    residuals: Array, factors: Iterable[Labels], predictors: Sequence[Array] = ()
) -> Likeness | None:
    """Of the factors that are not made from one of these numeric predictors."""
    found = (
        likeness
        for labels in factors
        if (likeness := _likeness(residuals[: len(labels.codes)], labels))
        and not any(_is_made_from(x[: len(labels.codes)], labels.codes) for x in predictors)
    )
    return max(found, default=None)


def _is_made_from(x: Array, codes: Array) -> bool:
    """Whether x determines the levels, and in an orderly way, as it does its square or its bins.
    Subjects who each have their own x are determined too, but come in no order."""
    order = np.flatnonzero(codes >= 0)[np.argsort(x[codes >= 0])]
    is_step, moves = np.diff(x[order]) > 0, np.sign(np.diff(codes[order]))
    turns = np.count_nonzero(np.diff(moves[moves != 0]))
    return not moves[~is_step].any() and bool(turns <= _TURNS * np.count_nonzero(moves))


def _likeness(residuals: Array, labels: Labels) -> Likeness | None:
    """By the one-way analysis of variance. A number may be a predictor that was left out, and so
    its levels are compared only with their neighbours (von Neumann 1941)."""
    from scipy.special import fdtrc

    codes, residuals = labels.codes[labels.codes >= 0], residuals[labels.codes >= 0]
    counts = np.bincount(codes)
    sums, counts = np.bincount(codes, residuals)[counts > 0], counts[counts > 0]
    means, within_df = sums / counts, len(codes) - len(counts)
    if len(counts) < LEAST_LEVELS or within_df < LEAST_LEVELS:
        return None
    within = max(residuals @ residuals - sums @ means, 1e-12) / within_df
    df, size = len(counts) - 1.0, (len(codes) - counts @ counts / len(codes)) / (len(counts) - 1)
    between = counts @ (means - residuals.mean()) ** 2 / df
    if labels.is_ordered:
        precisions = 1 / (1 / counts[1:] + 1 / counts[:-1])
        between = np.mean(precisions * np.diff(means) ** 2)
        df, size = 2 * df / 3, 2 * precisions.mean()
    correlation = (between - within) / (between + (size - 1) * within)
    effect = 1 + (counts @ counts / len(codes) - 1) * correlation
    is_clear = fdtrc(df, within_df, between / within) < _CLEAR and correlation > _CORRELATION
    return (
        Likeness(effect, correlation, labels.name) if is_clear and effect > _DESIGN_EFFECT else None
    )
