"""The posterior of a fit with shapes.

A draw is the estimate plus a normal error with the unconstrained covariance, projected on the
shapes in the metric of that covariance (after Lin and Dunson 2014). Unlike a truncated normal, this
gives weight to curves that are flat or straight in places. But where the truth is so, projection
tilts every draw the same way, and they cover it too seldom. So most of the mean square that it
takes from a curve on its rows is given back as a variance of its level, which no shape restricts.
"""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.shaped import cones
from npreg.fitting.smoother import Noise
from npreg.inference.adaptation import adaptation
from npreg.inference.statistics import Statistics
from npreg.linalg.inequalities import Projection, columns_of, units, whitening
from npreg.parallel import one_blas_thread

#: So many of Sobol's points stand for the posterior. A quantile is then good to about 1% of its
#: distance from the middle.
DRAWS, _SEED = 1024, 20_240_229

#: Fewer are projected if they would take more than so many multiplications, but at least so many.
_MOST_WORK, _LEAST_DRAWS = 2e9, 128

#: The part that is given back, set by simulation. All of it would make a band as wide on average
#: as that without the shape, and so wider wherever the rows are dense.
_GIVEN_BACK = 0.8

#: Curves that are less correlated than this are projected one by one.
_COUPLING = 0.1

_KNOWN: WeakKeyDictionary[Statistics, ShapedPosterior] = WeakKeyDictionary()


class Cloud(NamedTuple):
    """Fixed draws of the coefficients less their estimate, which are ``basis @ weights``. They lack
    the curves' levels, and whatever is independent of the shaped curves."""

    basis: Array  # its first columns are a root of the covariance, one for each shaped column
    weights: Array
    levels: Array  # the sd of each curve's
    spare: Array  # one more standard normal for each draw


class ShapedPosterior:
    def __init__(self, statistics: Statistics, block: PenalisedSmoother) -> None:
        self._block, self.cones = block, cones(statistics.problem, block.design)
        self.columns = columns_of(list(self.cones.values()))
        picked = units(list(self.cones.values()), block.design.width)
        #: Of every coefficient with those of the shaped curves.
        self.covariance = _covariance(statistics, block, picked)
        #: Of those curves, if it is not the fit's own.
        self.freedom = None
        if statistics.satterthwaite is not None:
            self.freedom = np.median(statistics.satterthwaite.of_combinations(picked.T))[None]
        self._last: tuple[float, Cloud] | None = None

    @cached_property
    def _projection(self) -> Projection:
        return Projection(list(self.cones.values()), self.covariance, _COUPLING)

    def _corrections(self, errors: Array) -> Array:
        """As weights of the projection's basis, for errors of the shaped columns."""
        return self._projection.solve(self._block.coefficients[self.columns, None] + errors)[0]

    @one_blas_thread
    def cloud(self, stretch: float) -> Cloud:
        """With the errors multiplied by `stretch`."""
        from scipy.special import ndtri
        from scipy.stats import qmc

        if (last := self._last) and last[0] == stretch:
            return last[1]
        normals = ndtri(qmc.Sobol(len(self.columns) + 1, seed=_SEED).random(DRAWS).T.clip(1e-9))
        root, basis = whitening(self.covariance, self.columns)[0], self._projection.basis
        count = self._affordable(root[self.columns] @ normals[1:, :1])
        errors = stretch * normals[1:, :count]
        weights = self._corrections(root[self.columns] @ errors)
        parts = np.hstack([root, basis]), np.tile(np.vstack([errors, weights]), DRAWS // count)
        self._last = last = stretch, Cloud(*parts, self._levels(weights), normals[0])
        return last[1]

    def _affordable(self, error: Array) -> int:
        """How many draws to project, if each meets as many inequalities as this one. They cost
        most where the shape leaves little of an error but its level, which has all the draws."""
        held = self._projection.solve(self._block.coefficients[self.columns, None] + error)[1]
        work = max(held.shape[1], 1) * max(cone.rows.size for cone in self.cones.values())
        return int(np.clip(2 ** np.floor(np.log2(_MOST_WORK / work)), _LEAST_DRAWS, DRAWS))

    def _levels(self, weights: Array) -> Array:
        """The sd of each curve's, from the corrections on its rows. Between distant rows they can
        be far larger, but say nothing of the level."""
        gram, squares = self._block.solution.gram, []
        for cone in self.cones.values():
            picked = units([cone], len(self.covariance))
            own = (gram @ picked)[cone.place]
            moves = self._projection.basis[cone.place] @ weights
            squares.append((moves * (own @ moves)).sum(axis=0).mean() / max(own.sum(), 1e-300))
        return np.sqrt(_GIVEN_BACK * np.maximum(squares, 0))

    @cached_property
    def constants(self) -> Array:
        """A column for each curve: the coefficients that add 1 to it."""
        found = np.zeros((len(self.covariance), len(self.cones)))
        for j, cone in enumerate(self.cones.values()):
            found[cone.place, j] = 1
        return found

    @one_blas_thread
    def moves(self, errors: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """Two factors of what makes draws of the coefficients, from normal ones in which the shaped
        columns have these errors."""
        levels = self.cloud(1.0).levels
        shifts = levels[:, None] * random.standard_normal((len(levels), errors.shape[1]))
        basis = np.hstack([self._projection.basis, self.constants])
        return basis, np.vstack([self._corrections(errors), shifts])


@one_blas_thread
def shaped_posterior(statistics: Statistics) -> ShapedPosterior | None:
    """One for each fit. None if it has no shape, or no variance."""
    block = statistics.smoother.block
    if statistics.problem.shaped and block and statistics not in _KNOWN and statistics.scale > 0:
        _KNOWN[statistics] = ShapedPosterior(statistics, block)
    found = _KNOWN.get(statistics)
    return found if found and np.isfinite(found.covariance).all() else None


def _covariance(statistics: Statistics, block: PenalisedSmoother, picked: Array) -> Array:
    def times(noise: Noise) -> Array:
        scale, covariance = block.full_covariance(noise)
        return scale * (covariance @ picked)

    # Two-way clusters have the correlations of the two ways' sum, at the size of their estimate.
    ways = dict(zip(statistics.noises, map(times, statistics.noises)))
    covariance = np.sum(list(ways.values())[:2], axis=0)
    if len(ways) > 1:
        variances = statistics.spread(lambda noise: (ways[noise] * picked).sum(axis=0))
        covariance *= variances.sum() / (covariance * picked).sum()
    learning = adaptation(statistics)
    return covariance + times(learning.noise) if learning else covariance
