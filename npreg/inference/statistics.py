"""The residuals and the scalar statistics of a fit, written once for every smoother and family."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Chunk
from npreg.data.dependence import windows
from npreg.data.source import is_in_memory
from npreg.fitting.estimate import Fit, estimate
from npreg.fitting.problem import Problem
from npreg.fitting.selection.newton import descend, differences, stencil
from npreg.fitting.smoother import Noise
from npreg.inference.sandwiches import combined, noises
from npreg.inference.satterthwaite import MOST_LEVELS, Satterthwaite, Uncertainty
from npreg.inference.variances import RestrictedLikelihood
from npreg.likelihoods.gaussian import Gaussian
from npreg.local.robust import REJECTED
from npreg.parallel import CHUNK_ROWS, dot
from npreg.rounding import rounding, rounding_squares

#: Fewer residual degrees of freedom than this are none.
NO_DF = 1e-6

#: The mean slope of the bisquare can be near 0, or below, if most residuals are near its limit.
_LEAST_SLOPE = 0.1


class Statistics:
    """Scalars come from passes over the rows. Values by row are computed only if they are used."""

    #: What a fit that is saved without its rows keeps of them.
    KEPT = (
        "_sums",
        "null_deviance",
        "rsquared",
        "has_constant",
        "llf",
        "likeliest_scale",
        "mean_variance",
        "negligible",
        "_uncertainty",
        "share_below",
    )

    def __init__(self, fit: Fit, cov_type: str, variance: Statistics | None = None) -> None:
        """`variance` is a model of the noise."""
        self.fit, self.problem, self.smoother = fit, fit.held, fit.smoother
        self.rows, self.likelihood = fit.held.rows, fit.held.likelihood
        self.cov_type, self.variance = cov_type, variance
        self.observations = self.rows.survey.observations
        self.use_t = self.likelihood.known_scale is None
        self.dependence = fit.held.dependence
        self.clusters = self.dependence.clusters if self.dependence else None
        #: Whether tests allow for an estimated variance: of the scale, or from so many clusters.
        self.is_studentised = self.use_t or self.clusters is not None

    def _mean_at(self, chunk: Chunk) -> Array:
        return self.likelihood.fitted(chunk.plus_offset(self.smoother.predictors_at(chunk)))

    def _each(self, residuals: Callable[[Chunk, Array], Array]) -> Array:
        return self.rows.map(lambda chunk: residuals(chunk, self._mean_at(chunk)))

    def fresh_mean(self) -> Array:
        """`mean`, as an array of the caller's own."""
        if self.problem.is_categorical and is_in_memory(self.rows):
            return self.mean.copy()
        return self.rows.map(self._mean_at, CHUNK_ROWS)

    @cached_property
    def mean(self) -> Array:
        """If the response has levels, a line of chances for each."""
        if self.problem.is_categorical:
            return np.hstack(self.rows.reduce(lambda chunk: [self._mean_at(chunk)]))
        return self.likelihood.mean(self.rows.whole.plus_offset(self.smoother.fitted))

    @cached_property
    def errors(self) -> Array:
        if is_in_memory(self.rows):
            return self.likelihood.errors(self.rows.whole.y, self.mean)
        return self._each(lambda chunk, mean: self.likelihood.errors(chunk.y, mean))

    @property
    def pearson_residuals(self) -> Array:
        return self._each(self.likelihood.pearson_residuals)

    @property
    def deviance_residuals(self) -> Array:
        return self._each(self.likelihood.deviance_residuals)

    @property
    def working_residuals(self) -> Array:
        return self.rows.map(self.smoother.errors_at)

    @cached_property
    def left_out(self) -> Array:
        """Residuals from the fits that omit one observation each."""
        smoother, likelihood = self.smoother, self.likelihood

        def errors(chunk: Chunk) -> Array:
            own = smoother.leave_one_out(chunk)
            if likelihood.family is None:
                return own
            eta = chunk.plus_offset(smoother.working_at(chunk).response - own)
            return chunk.y - likelihood.mean(eta)

        return self.rows.map(errors, self.rows.survey.rows)

    @cached_property
    def robustness(self) -> Array | None:
        if not self.problem.robust_passes:
            return None
        weights = self.smoother.working.weights / self.rows.whole.weights
        return np.where(weights < 2 * REJECTED, 0, weights)

    @cached_property
    def pseudo_errors(self) -> Array:
        """Cleveland's pseudo-residuals: least squares on them acts as the robust fit does."""
        if self.robustness is None:
            return self.errors
        root = np.sqrt(self.robustness)
        slope = self.rows.whole.total(root * (5 * root - 4)) / self.observations  # the bisquare's
        return self.errors * self.robustness / max(slope, _LEAST_SLOPE)

    @cached_property
    def _sums(self) -> list[float]:
        """The deviance, Pearson's statistic and the weighted sum of squared residuals."""
        likelihood = self.likelihood

        def summarise(chunk: Chunk) -> Array:
            mean = self._mean_at(chunk)
            pearson = chunk.total(likelihood.pearson_residuals(chunk, mean) ** 2)
            if likelihood.family is None:
                return np.full(3, pearson)
            deviance = chunk.total(likelihood.deviance_residuals(chunk, mean) ** 2)
            squares = np.atleast_2d(likelihood.errors(chunk.y, mean) ** 2).sum(axis=0)
            return np.array([deviance, pearson, dot(chunk.weights, squares)])

        return self.rows.reduce(summarise).tolist()

    @property
    def deviance(self) -> float:
        return self._sums[0]

    @property
    def pearson(self) -> float:
        return self._sums[1]

    @property
    def ssr(self) -> float:
        return self._sums[2]

    @property
    def df_resid(self) -> float:
        # A family's weights vary too much for R's unweighted tr S'S, which can then pass 2 tr S.
        is_weighted = self.likelihood.family is not None and self.problem.locals
        spent = self.smoother.reference_df if is_weighted else self.smoother.spent_df
        return max(self.observations - float(spent), 0.0)

    def _per_df(self, total: float) -> float:
        return total / self.df_resid if self.df_resid > NO_DF else math.nan

    @cached_property
    def scale(self) -> float:
        if self.likelihood.known_scale is not None:
            return self.likelihood.known_scale
        free = self.likelihood.free_scale
        if free is not None and (self.problem.randoms or self.likelihood.has_own_scale):
            return free  # REML's, to which the variances are ratios
        if self.robustness is not None:
            return self._per_df(dot(self.rows.whole.weights, self.pseudo_errors**2))
        return self._per_df(self.pearson)

    @property
    def df_inference(self) -> float:
        """Of the t and F distributions."""
        return self.df_resid if self.clusters is None else self.clusters - 1.0

    @cached_property
    def restricted(self) -> RestrictedLikelihood:
        return RestrictedLikelihood(self)

    @cached_property
    def _uncertainty(self) -> Uncertainty | None:
        terms = [term for term in self.problem.randoms if term.options.count <= MOST_LEVELS]
        is_needed = terms and self.use_t and self.clusters is None and self.scale > 0
        return self.restricted.uncertainty(terms) if is_needed else None

    @cached_property
    def satterthwaite(self) -> Satterthwaite | None:
        """None if `df_inference` serves for everything."""
        if self._uncertainty is None or (block := self.smoother.block) is None:
            return None
        random = sum(block.curves[term.label].edf for term in self.problem.randoms)
        return Satterthwaite(block, Uncertainty(*self._uncertainty), self.df_resid + random)

    @cached_property
    def noises(self) -> tuple[Noise, ...]:
        return noises(self)

    @property
    def noise(self) -> Noise:
        """The only one. Two-way clusters have three, which `spread` combines."""
        (only,) = self.noises
        return only

    def spread(self, measure: Callable[..., Any], *of: Any) -> Any:
        """Variances or covariances under `cov_type`, from ``measure(*of, noise)``."""
        return combined(partial(measure, *of), self.noises, bool(self.problem.smooths))

    @cached_property
    def mean_variance(self) -> float:
        """Of the weighted mean of the working response."""

        def precision(chunk: Chunk) -> Array:
            return self.smoother.working_at(chunk).precision_times(np.ones(len(chunk.y)))

        total = self.rows.reduce(lambda chunk: precision(chunk).sum())

        def of_sum(noise: Noise) -> float:
            errors, variances, way = noise.errors, noise.variances, noise.clustering
            if way is not None and errors is not None:
                sums = self.rows.reduce(
                    lambda c: way.summing(precision(c), c) @ c.own(errors), self.rows.survey.rows
                )
                return float((windows(sums, way.lags) ** 2).sum())
            if variances is None:
                return self.scale * total
            return self.rows.reduce(lambda chunk: dot(precision(chunk) ** 2, chunk.own(variances)))

        return float(1 / total if self.problem.is_categorical else self.spread(of_sum) / total**2)

    @cached_property
    def has_constant(self) -> bool:
        """Whether the terms can fit a constant, be it only by adding up to one."""
        problem = self.problem
        if problem.smooths or any(not term.numerics for term in problem.parametric.terms):
            return True
        block = self.smoother.block
        assert block is not None
        loads = self.rows.map(lambda c: block.working_at(c).precision_times(np.ones(len(c.y))))
        fitted = block.design.times_at(self.rows.sample.whole, block.solve(loads))
        return bool(np.abs(fitted - 1).max() < rounding(1, 1))

    @cached_property
    def null_deviance(self) -> float:
        survey, likelihood = self.rows.survey, self.likelihood
        is_gaussian, (low, high) = likelihood.family is None, survey.y_bounds
        level = np.clip(survey.mean, low, high) - survey.mean_offset
        if is_gaussian and not self.has_constant:
            level = 0.0
        elif (
            "rho" in likelihood.parameters
            or (survey.has_offset and not is_gaussian)
            or not likelihood.is_exponential
        ):
            return self._null(self.problem).deviance

        def summarise(chunk: Chunk) -> float:
            mean = chunk.plus_offset(np.full(len(chunk.y), level))
            return chunk.total(likelihood.deviance_residuals(chunk, mean) ** 2)

        return self.rows.reduce(summarise)

    @cached_property
    def negligible(self) -> float:
        """A weighted sum of squares that rounding alone could produce."""
        survey = self.rows.survey
        level = survey.mean if self.likelihood.family is None else 1.0
        return rounding_squares(self.null_deviance, survey.weight, level)

    @cached_property
    def share_below(self) -> float:
        """Of the rows, under a quantile's curve."""
        if self.likelihood.key != "quantile":
            return math.nan
        return (
            self.rows.reduce(lambda c: c.total(1.0 * (c.y < self._mean_at(c)))) / self.observations
        )

    @cached_property
    def rsquared(self) -> float:
        """Of the residuals themselves: not whitened, nor weighted by a model of the variance."""
        plain, written = self, self.fit.written
        if self.likelihood.key == "quantile":
            return self._pinball_explained()
        is_whitened = self.rows is not written.rows or "rho" in self.likelihood.parameters
        if is_whitened and self.likelihood.family is None:
            held = replace(self.problem, rows=written.rows, likelihood=Gaussian())
            plain = Statistics(replace(self.fit, held=held), "nonrobust")
        return 1 - plain.deviance / plain.null_deviance if plain.null_deviance > 0 else math.nan

    def _pinball_explained(self) -> float:
        """Of the plain loss about a constant quantile (Koenker and Machado 1999)."""
        rows, q = self.fit.written.rows, self.likelihood.parameters["q"]
        sample = rows.sample.whole
        y = sample.less_offset(sample.y)
        order = np.argsort(y)
        ends = np.cumsum((sample.counts * np.sqrt(sample.unit_weights))[order])
        level = y[order[ends.searchsorted(q * ends[-1])]]

        def losses(chunk: Chunk) -> Array:
            gaps = np.array([chunk.y - self._mean_at(chunk), chunk.less_offset(chunk.y) - level])
            return (gaps * (q - (gaps < 0))) @ (chunk.counts * np.sqrt(chunk.unit_weights))

        own, null = rows.reduce(losses)
        return 1 - own / null if null > 0 else math.nan

    @property
    def rsquared_adj(self) -> float:
        return 1 - self._per_df((1 - self.rsquared) * (self.observations - self.has_constant))

    def _deviances(self, log_scales: Array) -> Array:
        """-2 log L at each of these scales."""
        scales, saturated = np.exp(log_scales.ravel()), self.likelihood.saturated
        peaks = self.rows.reduce(lambda chunk: np.array([saturated(chunk, s) for s in scales]))
        return self.deviance / scales + peaks

    @cached_property
    def likeliest_scale(self) -> float:
        if self.likelihood.has_own_scale:
            return self.scale
        if self.likelihood.known_scale or not self.deviance:
            return self.likelihood.known_scale or 0.0
        point, free = np.log([self.deviance / self.observations]), self.likelihood.free_scale
        if free is not None:
            starts = np.log([[free], [self.deviance / self.observations]])
            point, _ = descend(
                lambda at: self._deviances(at)[0],
                lambda at: differences(self._deviances(stencil(at))),
                starts[self._deviances(starts).argmin()],
                np.array([True]),
                (point - np.inf, point + np.inf),
            )
        return math.exp(point[0])

    @property
    def predictive_scale(self) -> float:
        """For a family's own quantiles. Pearson's estimate keeps standard errors right whatever the
        distribution, but a few large responses can make it far too large for the rest."""
        is_own = self.likelihood.has_own_scale or self.likelihood.name == "Gaussian"
        if not self.use_t or is_own or math.isnan(self.llf):
            return self.scale
        return self._per_df(self.likeliest_scale * self.observations)

    @cached_property
    def llf(self) -> float:
        """At its maximum in the scale, so that a larger model is never less likely."""
        if not self.likeliest_scale:
            return math.inf
        return -float(self._deviances(np.log([self.likeliest_scale]))[0]) / 2

    @cached_property
    def llnull(self) -> float:
        return self._null(self.fit.written).llf

    @staticmethod
    def _null(problem: Problem) -> Statistics:
        null = replace(problem, parametric=problem.parametric.constant(), smooths=())
        return Statistics(estimate(replace(null, validation=None, location=None)), "nonrobust")

    @property
    def parameter_count(self) -> float:
        """All that was estimated but the scale, which statsmodels does not count."""
        written = self.fit.written.likelihood
        others = 0.0 if self.variance is None else self.variance.smoother.edf - 1
        own = len(written.parameters) - written.has_own_scale
        return self.smoother.edf + written.estimates * own + others

    @property
    def aic(self) -> float:
        return -2 * self.llf + 2 * self.parameter_count

    @property
    def bic(self) -> float:
        return -2 * self.llf + math.log(self.observations) * self.parameter_count

    @property
    def gcv(self) -> float:
        left = self.observations - self.smoother.edf
        return self.observations * self.deviance / left**2 if left > NO_DF else math.nan

    @cached_property
    def cv(self) -> float:
        left_out, mean = self.left_out, self.rows.survey.mean

        def squares(chunk: Chunk) -> float:
            errors = chunk.own(left_out)
            return dot(chunk.weights, np.where(np.isnan(errors), chunk.y - mean, errors) ** 2)

        return self.rows.reduce(squares) / self.observations

    def critical(self, alpha: float, df: Array | None = None) -> Any:
        """For all, or for each of these degrees of freedom."""
        from scipy.special import ndtri, stdtrit

        if not 0 < alpha < 1:
            raise ValueError(f"alpha must lie between 0 and 1, such as 0.05, not {alpha!r}")
        level = 1 - alpha / 2
        if df is not None:  # quantiles are slow, and four digits of a df are plenty
            logs, places = np.unique(np.log(df).round(4), return_inverse=True)
            return stdtrit(np.exp(logs), level)[places]
        return float(stdtrit(self.df_inference, level) if self.is_studentised else ndtri(level))

    def tail(self, statistic: Any, df: Any, df_resid: Any = None) -> Any:
        """The p-value of a Wald or deviance statistic on `df` degrees of freedom."""
        from scipy.special import chdtrc, fdtrc

        if not self.is_studentised:
            return chdtrc(df, statistic)
        return fdtrc(df, self.df_inference if df_resid is None else df_resid, statistic / df)

    def curve_tail(self, wald: Any, rank: float) -> Any:
        """`tail`, for a curve. Under dependence it is Hotelling's: each direction of an estimated
        covariance that is inverted costs one of its degrees of freedom."""
        from scipy.special import fdtrc

        if self.dependence is None:
            return self.tail(wald, rank)
        left = (freedom := self.dependence.freedom) - rank + 1
        return fdtrc(rank, left, wald / rank * left / freedom) if left > 0 else wald * np.nan
