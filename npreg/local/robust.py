"""Bisquare robustness weights (Cleveland 1979), with a scale that no window can starve on.

The median residual is a fair scale only where most rows are near the fit. Where the curve bends
faster than a window can follow, or a gross outlier drags it, a whole run of rows is far from it. To
reject them all would leave the fits there resting on a few rows at the edge of their windows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.local.smoother import LocalSmoother
from npreg.parallel import CHUNK_ROWS, compiled, sum_chunks, vectorised

#: Local fits, each with the rows that it is fitted to.
Windows: TypeAlias = Sequence[tuple[Array | slice, LocalSmoother]]

#: The weight of a rejected row. It is not 0, so that no window is ever left empty.
REJECTED = 1e-30
_MEDIANS_TO_LIMIT = 6.0  # about 4 sd of normal noise
_FULL_BELOW, _REJECTED_ABOVE = 0.001, 0.999  # shares of the limit, as in R
_MAJORITY = 0.5  # outliers are a minority, in each window as in the whole
_CELL_MARGIN = 0.2  # for the kernel's slope across a cell


def bisquare_weights(
    sizes: Array,
    negligible: float,
    smoothers: Windows = (),
    frequencies: Array | None = None,
) -> Array | None:
    """Robustness weights from absolute standardised residuals.

    None if the limit of 6 median residuals is `negligible` or less. `smoothers` are the local terms
    at their prior weights, each of whose windows is to keep about half its weight.
    """
    limit = _MEDIANS_TO_LIMIT * _median(sizes, frequencies)
    if limit <= negligible:
        return None
    weights = _bisquare(sizes, limit, np.empty_like(sizes))
    if not all(_has_no_starved_cell(term, weights[own]) for own, term in smoothers):
        _spare_majorities(weights, sizes, limit, smoothers)
    return weights


def _has_no_starved_cell(term: LocalSmoother, weights: Array) -> bool:
    """A window is a mixture of cells, so that it keeps its majority if they all do."""
    cells = term.approximation and term.approximation.source_cells
    if not cells:
        return False
    least = _MAJORITY * (1 + _CELL_MARGIN)

    def surplus(rows: slice) -> Array:
        return _surplus(cells.ids[rows], term.weights[rows], weights[rows], least, len(cells.boxes))

    return bool((sum_chunks(surplus, len(weights), 4 * CHUNK_ROWS) >= 0).all())


@compiled
def _surplus(ids: Array, prior: Array, weights: Array, least: float, cells: int) -> Array:
    surplus = np.zeros(cells)
    for i in range(len(ids)):
        surplus[ids[i]] += prior[i] * (weights[i] - least)
    return surplus


def _spare_majorities(weights: Array, sizes: Array, limit: float, smoothers: Windows) -> None:
    """Judge each doubted row by the least limit at which the window about it keeps half its weight.

    The limit is doubled until then, and the last step interpolated. A spared row gets at most half
    weight, so the weights are continuous in the data and only those below a half need a look.
    """
    rows = np.flatnonzero(weights < _MAJORITY)
    own, kept = weights[rows], _share_kept(smoothers, weights, rows)
    while (starved := kept < _MAJORITY).any():
        rows, own, kept, limit = rows[starved], own[starved], kept[starved], 2 * limit
        wider = _bisquare(sizes, limit, np.empty_like(sizes))
        kept_wider = _share_kept(smoothers, wider, rows)
        step = (_MAJORITY - kept) / (np.maximum(kept_wider, _MAJORITY) - kept)
        weights[rows] = np.minimum(own + step * (wider[rows] - own), _MAJORITY)
        own, kept = wider[rows], kept_wider


def _share_kept(smoothers: Windows, weights: Array, rows: Array) -> Array:
    """The mean of the weights in the window about each of the rows, for the term where least."""
    shares = np.ones(len(rows))
    for own, term in smoothers:
        if isinstance(own, slice):
            asked, places = np.arange(len(rows)), rows
        else:
            places = own.searchsorted(rows).clip(max=len(own) - 1)
            places = places[asked := np.flatnonzero(own[places] == rows)]
        if not len(asked):
            continue
        constant = replace(term.polynomial, degree=0)
        means = LocalSmoother(constant, term.weights, weights[own], True, term.approximation)
        at = np.array([column[places] for column in constant.predictors.columns])
        shares[asked] = np.fmin(shares[asked], means.predict(means.y, at)[0])
    return shares


def _median(values: Array, frequencies: Array | None) -> float:
    if frequencies is not None:
        order = np.argsort(values)
        ranks = np.cumsum(frequencies[order])
        middle = ranks.searchsorted([ranks[-1] / 2, (ranks[-1] + 1) / 2])
        return float(values[order[middle]].mean())
    # numpy's own median partitions twice, without vector instructions.
    half = len(values) // 2
    parted = np.partition(values, half)
    return float(parted[half] if len(values) % 2 else (parted[:half].max() + parted[half]) / 2)


@vectorised
def _bisquare(sizes: Array, limit: float, out: Array) -> Array:
    for i in range(len(sizes)):
        u = sizes[i] / limit
        out[i] = REJECTED if u > _REJECTED_ABOVE else (1 - u * u) ** 2 if u > _FULL_BELOW else 1.0
    return out
