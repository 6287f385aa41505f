"""Predictions, slopes and terms as linear functionals of the fit, with one route to a band."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.estimate import estimate
from npreg.inference.adaptation import Adaptation, adaptation
from npreg.inference.newcomers import independence
from npreg.inference.outcomes import of_outcome
from npreg.inference.shaped_bands import cut_band, quantile_band
from npreg.inference.shaped_posterior import shaped_posterior
from npreg.inference.statistics import Statistics
from npreg.terms.query import VALUE, PartialDerivative, Query

#: What choosing a bandwidth adds to the variance, in degrees of freedom. Set by simulation.
SELECTION_DF = 1.5

#: A simultaneous band is simulated from these many draws, which fix its width to about 0.5%.
_DRAWS, _SEED = 10_000, 20_240_229

#: It looks at so many of the points for each degree of freedom, within these bounds.
_POINTS_A_DF, _POINTS = 20, (200, 1000)

#: Directions of the correlation matrix with less variance than this do not move the maximum.
_IDLE = 1e-5


@dataclass(frozen=True, eq=False)
class Functional:
    statistics: Statistics
    query: Query
    values: Array
    widening: float = 1.0  # of the bands, for a bandwidth that was chosen from these data
    bias_ratio: float = 0.0  # the typical bias, in standard errors
    unlinked: Functional | None = None  # the same before the link, if the delta method was used

    @property
    def _shared_variance(self) -> float:
        """A centred curve counts the uncertainty of the mean too. Its band would otherwise pinch to
        nothing where a nearly straight curve crosses 0 (Marra and Wood 2012)."""
        query, block = self.query, self.statistics.smoother.block
        if block is None or query.term is None or not query.is_value:
            return 0.0
        terms = (t for t in self.statistics.problem.smooths if t.label == query.term)
        firsts, blocks = (next(iter(term.curves)) for term in terms), block.design.blocks
        spaces = [blocks[label].space for label in firsts if label in blocks]
        is_centred = spaces and spaces[0].constant is not None
        return self.statistics.mean_variance if is_centred else 0.0

    @property
    def _adaptation(self) -> Adaptation | None:
        is_local = any(t.label == self.query.term for t in self.statistics.problem.locals)
        return None if is_local else adaptation(self.statistics)

    @cached_property
    def errors(self) -> Array:
        variances = self.statistics.spread(self.statistics.smoother.variance, self.query)
        if learning := self._adaptation:
            variances = variances + learning.variance(self.query)
        return np.sqrt(variances + self._shared_variance)

    def covariance(self, points: Array) -> Array:
        query = self.query.take(points)
        own = self.statistics.spread(self.statistics.smoother.covariance, query)
        if learning := self._adaptation:
            own = own + learning.covariance(query)
        return own + self._shared_variance + independence(self.statistics, query)

    def band(self, alpha: float, simultaneous: bool) -> tuple[Array, Array]:
        critical = (
            self._simultaneous_critical(alpha) if simultaneous else self.pointwise_critical(alpha)
        )
        reach = self.widening * critical * self.errors
        lower, upper = self.values - reach, self.values + reach
        if not len(self.values) or (posterior := shaped_posterior(self.statistics)) is None:
            return lower, upper
        band = np.array([lower, upper])
        if self.is_level:
            # These critical values do not vary along a shaped curve, so its band keeps the shape.
            shaped = self.query.excluded | {term.label for term in self.statistics.problem.shaped}
            others = replace(self, query=replace(self.query, excluded=shaped)).pointwise_critical(
                alpha
            )
            own = np.max(self.statistics.critical(alpha, posterior.freedom))
            least = np.min(critical) if simultaneous else 0.0
            quantile_band(self, posterior, band, max(own, least), np.maximum(others, least))
        else:
            cut_band(self, posterior, band)
        return band[0], band[1]

    @property
    def is_level(self) -> bool:
        """Whether it is neither a slope nor a difference."""
        return not self.query.derivatives[0].orders

    def combinations(self, points: Array) -> Any:
        """Of the design's columns: a sparse row for each of these values."""
        block = self.statistics.smoother.block
        assert block is not None
        return block.design.rows(self.query.take(points)).to_sparse(block.design.width)

    @cached_property
    def _freedom(self) -> Array | None:
        """Of each point, if they differ."""
        windows = self.statistics.noises[0].freedom
        if dfs := [df for label, df in windows.items() if self.query.concerns(label)]:
            return np.full(len(self.values), min(dfs))
        satterthwaite = self.statistics.satterthwaite
        return self._satterthwaite(satterthwaite) if satterthwaite and len(self.values) else None

    def _satterthwaite(self, satterthwaite: Any) -> Array:
        block = self.statistics.smoother.block
        assert block is not None
        return block.design.each_row(self.query, satterthwaite.of_rows)

    def _places(self) -> list[Array]:
        """The predictors of each value."""
        return list(self.query.columns.values())

    def pvalues(self) -> Array:
        """For values of 0, such that the pointwise band agrees."""
        allowance = (
            self.widening
            * self.pointwise_critical(0.05)
            / self.statistics.critical(0.05, self._freedom)
        )
        with np.errstate(all="ignore"):
            return self.statistics.tail(
                (self.values / self.errors / allowance) ** 2, 1, self._freedom
            )

    def pointwise_critical(self, alpha: float) -> Any:
        """Allowing for a known ratio of bias to sd (Armstrong and Kolesar 2020)."""
        from scipy.special import chndtrix

        critical = self.statistics.critical(alpha, self._freedom)
        if not self.bias_ratio:
            return critical
        biased, plain = chndtrix(1 - alpha, 1, [self.bias_ratio**2, 0])
        return critical * np.sqrt(biased / plain)

    def _simultaneous_critical(self, alpha: float) -> Any:
        """The quantile of the largest standardised error over the points, by seeded simulation
        (Ruppert, Wand and Carroll 2003)."""
        statistics, pointwise = self.statistics, self.pointwise_critical(alpha)
        usable = np.flatnonzero(self.errors > 0)
        if len(usable) < 2:
            return pointwise
        # In order of the predictors, so that the order of the rows does not change the draws.
        keys = np.vstack([self.values, *self._places()])
        usable = usable[np.lexsort(keys[:, usable])]
        count = min(int(np.clip(_POINTS_A_DF * statistics.smoother.edf, *_POINTS)), len(usable))
        covariance = self.covariance(usable[np.linspace(0, len(usable) - 1, count).astype(np.intp)])
        errors = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
        root = vectors[:, values > _IDLE] * np.sqrt(values[values > _IDLE])
        root *= np.sign(np.arange(1, len(root) + 1) ** 0.5 @ root)  # signs that any BLAS agrees on
        random, df = np.random.default_rng(_SEED), statistics.df_inference
        df = df if self._freedom is None else float(np.median(self._freedom[usable]))
        chi = np.sqrt(random.chisquare(df, _DRAWS) / df) if statistics.is_studentised else 1
        peaks = np.abs(root[:, ::-1] @ random.standard_normal((root.shape[1], _DRAWS))).max(axis=0)
        return np.maximum(np.quantile(peaks / chi, 1 - alpha), pointwise)


def functional(
    statistics: Statistics, query: Query, offset: Array | float = 0.0, is_linear: bool = False
) -> Functional:
    """On the scale of the linear predictor, except that a slope of the whole fit is of the mean,
    unless it `is_linear`."""
    smoother, is_mean = statistics.smoother, query.term is None and not is_linear
    has_link = statistics.likelihood.link_name != "identity"
    if is_mean and has_link and sum(query.derivatives[0].orders.values()) > 1:
        raise ValueError(
            "only first derivatives pass through a link; partial_values(label, deriv=) gives any "
            "on the scale of the linear predictor"
        )
    if query.outcome is not None:
        return Functional(statistics, *of_outcome(statistics, query, offset, is_linear))
    values = smoother.fitted if query.is_fit else smoother.predict(query)
    if query.term is None and query.is_value:
        values = values + offset
    elif is_mean and has_link:
        # The delta method: h'(eta) eta' moves by h'(eta) d(eta') + h''(eta) eta' d(eta).
        eta = smoother.predict(replace(query, derivatives=VALUE)) + offset
        slope, bend = statistics.likelihood.mean_slopes(eta)
        scaled = [
            PartialDerivative(o, slope if f is None else slope * f) for o, f in query.derivatives
        ]
        linked = replace(query, derivatives=(*scaled, PartialDerivative({}, bend * values)))
        unlinked = Functional(statistics, query, values)
        return Functional(statistics, linked, slope * values, unlinked=unlinked)
    return Functional(statistics, query, values)


def allowing_for_selection(found: Functional, chosen: Statistics, is_biased: bool) -> Functional:
    """A selected bandwidth follows the noise, the more so the fewer its degrees of freedom. It also
    balances bias against variance, which fixes their ratio."""
    terms = chosen.fit.written.locals
    terms = [t for t in terms if t.options.is_selected and found.query.concerns(t.label)]
    orders = [set(derivative.orders) for derivative in found.query.derivatives]
    terms = [t for t in terms if any(own <= set(t.keys) for own in orders)]
    if not terms:
        return found
    curves, level = chosen.smoother.curves, found.query.level
    asked = ([curves[k].edf for k, own in t.curves.items() if level in (None, own)] for t in terms)
    edf = 1 + sum(sum(edfs) / len(edfs) for edfs in asked)
    ratio = max(len(t.options.predictors) / (4 * (t.options.degree // 2 + 1)) for t in terms)
    return replace(
        found, widening=np.sqrt(1 + SELECTION_DF / edf), bias_ratio=is_biased * ratio**0.5
    )


def without_leading_bias(statistics: Statistics, parity: int) -> Statistics:
    """The local terms at the same bandwidths, and the first higher degree of a derivative's own
    parity, from which its leading bias comes (Calonico, Cattaneo and Farrell 2018)."""
    raised = {
        t.label: t.with_options(degree=t.options.degree + 2 - (t.options.degree + parity) % 2)
        for t in statistics.problem.locals
    }
    return Statistics(estimate(statistics.problem.with_smooths(raised)), statistics.cov_type)
