"""Bands that keep to the shapes of a fit.

Those of values are quantiles of the posterior, and so are monotone where its draws are. A slope or
a difference may truly be at its bound, which quantiles would seldom quite reach. It keeps its
normal band, less any part that the shapes rule out; that costs no coverage.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from npreg.arrays import Array
from npreg.inference.shaped_posterior import DRAWS, Cloud, ShapedPosterior
from npreg.likelihoods.likelihood import Likelihood
from npreg.linalg.covariance import WORK_ENTRIES
from npreg.parallel import chunks, one_blas_thread, progress

if TYPE_CHECKING:
    from npreg.inference.functionals import Functional

#: The edges are always the draws of this rank from each end, which lies at so many sds of a normal.
#: Another level stretches the errors, so that Student's t, a small alpha and a simultaneous band
#: need no more draws.
_RANK, _NORMAL = round(0.025 * DRAWS) - 1, 1.9617

#: The most basis functions that one x has.
_AT_ONE_X = 4

#: A difference below this share of a variance, or of a row, is rounding.
_ROUNDING = 1e-9

#: Draws that pass 0 by this share of their range do so by the rounding of the coefficients.
_SLIGHT = 1e-4


def link_direction(likelihood: Likelihood) -> float:
    """-1 if the mean falls as the linear predictor rises, and otherwise 1."""
    is_falling = likelihood.family is not None and likelihood.mean_slopes(np.ones(1))[0][0] < 0
    return -1.0 if is_falling else 1.0


def _parts(points: Array, cloud: Cloud) -> Iterator[Array]:
    parts = chunks(len(points), WORK_ENTRIES // 4 // max(cloud.weights.shape))
    return (points[part] for part in progress(parts, len(parts), "bands"))


@one_blas_thread
def quantile_band(
    found: Functional, posterior: ShapedPosterior, band: Array, critical: float, others: Any
) -> None:
    """Overwrites the normal `band`. The shaped curves' errors reach to `critical` sds, and what is
    independent of them to `others`."""
    cloud, block = posterior.cloud(critical / _NORMAL), found.statistics.smoother.block
    if not cloud.levels.any() or block is None:  # the shapes restrict nothing
        return
    means = block.solution.means if found.query.term is not None else None
    centre = 0.0 if means is None else means @ cloud.basis
    others = np.broadcast_to(others / _NORMAL, len(found.values))
    for points in _parts(np.arange(len(found.values)), cloud):
        rows = found.combinations(points)
        # An average over x is not tilted, so only a curve at one x needs its level's variance.
        levels = (rows @ posterior.constants) * ((rows != 0) @ posterior.constants <= _AT_ONE_X)
        is_shaped = levels.any(axis=1)
        points, loads = points[is_shaped], rows[is_shaped] @ cloud.basis - centre
        variances = found.errors[points] ** 2
        rest = variances - (loads[:, : len(posterior.columns)] ** 2).sum(axis=1)
        rest = np.where(rest < _ROUNDING * variances, 0, rest) * others[points] ** 2
        sds = np.sqrt(rest + levels[is_shaped] ** 2 @ cloud.levels**2)
        draws = np.c_[loads, sds] @ np.vstack([cloud.weights, cloud.spare])
        draws.sort(axis=1)
        reaches = draws[:, _RANK].clip(max=0), draws[:, ~_RANK].clip(min=0)
        band[:, points] = found.values[points] + reaches


@one_blas_thread
def cut_band(found: Functional, posterior: ShapedPosterior, band: Array) -> None:
    """Cuts the normal `band` at 0, for a combination of the shaped curves alone that has one sign
    in every draw. The sign is judged before the link, which keeps or reverses it."""
    linear, direction = found.unlinked or found, 1.0
    if linear.query.newcomers and linear.query.is_value:  # they share one column, but not a value
        return
    if found.unlinked is not None:
        direction = link_direction(found.statistics.likelihood)
    cloud = posterior.cloud(1.0)
    for points in _parts(np.flatnonzero((band[0] < 0) & (band[1] > 0)), cloud):
        rows = linear.combinations(points)
        whole, own = abs(rows).sum(axis=1), (abs(rows) @ posterior.constants).sum(axis=1)
        is_shaped = whole - own < _ROUNDING * whole
        points, moves = points[is_shaped], rows[is_shaped] @ cloud.basis @ cloud.weights
        low, high = linear.values[points] + [moves.min(axis=1), moves.max(axis=1)]
        is_signed = np.minimum(-low, high) < _SLIGHT * (high - low)
        edges = np.where(direction * (low + high) > 0, 0, 1)
        band[edges[is_signed], points[is_signed]] = 0
