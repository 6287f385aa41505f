"""Whether a spline's basis limits its fit, and how far to grow it if K was left open."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npreg.fitting.problem import Problem
from npreg.fitting.selection.lack_of_fit import LackOfFit, ResidualBins
from npreg.fitting.smoother import Smoother
from npreg.rounding import rounding
from npreg.terms.knots import place_knots, sizes
from npreg.terms.options import Smooth, SplineOptions

#: The p-value below which the residuals still hold signal.
_LEFT_OVER = 1e-3

#: Where growth stops: for the banded solver, and for a term in the dense one.
_MOST_BANDED, _MOST_DENSE = 50_000, 1_000

#: The edf that a basis function can give without limiting the fit. Straight pieces give less.
_ROOM_LINEAR, _ROOM_CUBIC = 0.3, 0.6

#: A step must raise the edf by this factor, or what is left is not this term's to fit.
_LEAST_GAIN = 1.03

#: A step that adds more edf than this must be one that BIC would pay for.
_MANY_EDF = 10

#: A step at least doubles K. It leaves this factor of room over the edf, and lays so many knots to
#: each bin in which the residuals hold signal.
_HEADROOM, _KNOTS_A_BIN = 1.7, 1.5

#: A larger basis can matter if the predictors have this many distinct values to a basis function.
_VALUES_A_FUNCTION = 1.2

#: Knots move to quantiles only if the bulk of the rows is this many times denser than the whole.
#: Uniformly random rows come to 1.1.
_SKEWED = 1.2


class BasisCheck(NamedTuple):
    size: int
    edf: float
    crowding: float  # the edf over what the basis can give without limiting the fit
    left_over: LackOfFit
    distinct: list[int]  # the number of values of each predictor

    @property
    def has_room(self) -> bool:
        """Whether the predictors have enough distinct values for a larger basis to matter."""
        return math.prod(self.distinct) > _VALUES_A_FUNCTION * self.size

    @property
    def has_signal_left(self) -> bool:
        return self.left_over.pvalue < _LEFT_OVER


def check_basis(term: Smooth[SplineOptions], bins: ResidualBins, smoother: Smoother) -> BasisCheck:
    assert smoother.block is not None
    options, working = term.options, smoother.working
    edf = 1 + max(smoother.block.curves[label].edf for label in term.curves)
    residuals = working.response - smoother.fitted
    residuals *= np.ptp(residuals) > rounding(np.ptp(working.response), working.mean)
    scores = residuals * working.weights
    if working.whitening is not None:
        scores = working.whiten(residuals) * np.sqrt(working.weights)
    shares = (_ROOM_LINEAR if degree == 1 else _ROOM_CUBIC for degree in options.degree)
    size = math.prod(sizes(options))
    return BasisCheck(size, edf, edf / (size * math.prod(shares)), bins.test(scores), bins.distinct)


def can_grow(term: Smooth[SplineOptions]) -> bool:
    options = term.options
    is_open = any(k is None and isinstance(rule, str) for k, rule in zip(options.K, options.knots))
    return is_open and (options.lam is None or bool(options.lam.all()))


def is_automatic(problem: Problem) -> bool:
    """Whether there are splines, and both the size and the smoothing of each are left open."""
    splines = problem.splines
    return bool(splines) and all(can_grow(term) and term.options.is_selected for term in splines)


class Growth:
    """The sizes of one problem's bases, from round to round."""

    def __init__(self, problem: Problem, first: Sequence[Smooth[SplineOptions]] = ()) -> None:
        self.problem, self._open = problem, list(filter(can_grow, problem.splines))
        self._sized = {term.label: term for term in problem.splines}
        given = {term.label: sizes(term.options) for term in first}
        for term in self._open:
            options = term.options
            # Room for a df that is asked for.
            least = math.ceil((2 * (options.df or 0)) ** (1 / len(options.K)))
            margins = zip(options.K, given.get(term.label, sizes(options)), options.knots)
            K = (k or max(size, least) if isinstance(rule, str) else k for k, size, rule in margins)
            self._sized[term.label] = term.with_options(K=tuple(K))
        self._bins = {t.label: ResidualBins(t, problem.rows.whole.columns) for t in self._open}
        self._edfs = dict.fromkeys(self._bins, 0.0)
        self._last: tuple[float, float] | None = None

    def placed(self) -> Problem:
        self._fitted = dict(self._sized)
        rows = self.problem.rows
        return self.problem.with_smooths({k: place_knots(t, rows) for k, t in self._sized.items()})

    def requantiled(self) -> tuple[str, ...]:
        """Of the last problem that was placed."""

        def rules(term: Smooth[SplineOptions]) -> list[str]:
            return [rule for rule in term.options.knots if isinstance(rule, str)]

        return tuple(t.label for t in self._open if rules(t) != rules(self._fitted[t.label]))

    def advance(self, smoother: Smoother, deviance: float | None) -> bool:
        """Enlarge the bases that limit this fit. Returns whether any did."""
        larger = {}
        for written in self._open:
            label = written.label
            check = check_basis(self._sized[label], self._bins[label], smoother)
            is_gaining = check.edf > _LEAST_GAIN * self._edfs[label] or check.crowding > 1
            if is_gaining and (step := self._grown(written, check)) is not None:
                larger[label], self._edfs[label] = step, check.edf
        if not larger or self._chases_noise(smoother, deviance):
            return False
        self._sized |= larger
        return True

    def _chases_noise(self, smoother: Smoother, deviance: float | None) -> bool:
        """Under correlated or overdispersed noise, a basis would otherwise grow without end."""
        assert smoother.block is not None
        if deviance is None:
            deviance = smoother.working.sum_of_squares(smoother.working.response - smoother.fitted)
        edf, rows = smoother.block.edf, self.problem.rows.survey.observations
        (before, edf_before), self._last = self._last or (deviance, edf), (deviance, edf)
        added, scale = edf - edf_before, deviance / max(rows - edf, 1)
        return added > _MANY_EDF and before - deviance < math.log(rows) * added * scale

    def _grown(
        self, written: Smooth[SplineOptions], check: BasisCheck
    ) -> Smooth[SplineOptions] | None:
        """The term with a larger basis, or None if it needs none or can have none."""
        problem, current = self.problem, self._sized[written.label]
        options, margins = current.options, len(current.options.K)
        has_signal_left = check.has_signal_left and options.is_selected
        if check.crowding <= 1 and not has_signal_left:
            return None
        is_banded = problem.is_lone and margins == 1 and not (options.period[0] or options.by)
        is_banded &= problem.likelihood.is_quadratic and "rho" not in problem.likelihood.parameters
        sharers = max(1, len(current.levels), len(problem.splines) / 2)
        most = max(4, int((_MOST_BANDED if is_banded else _MOST_DENSE / sharers) ** (1 / margins)))
        new_sizes, rules = sizes(options), list(options.knots)
        for m, key in enumerate(options.predictors):
            if written.options.K[m] is not None or not isinstance(rules[m], str):
                continue
            distinct, length = (
                check.distinct[m],
                options.period[m] or np.ptp(problem.rows.survey.bounds[key]),
            )
            wanted = new_sizes[m] * max(2, _HEADROOM * check.crowding) ** (1 / margins)
            if has_signal_left and rules[m] == "uniform":
                bins = length / check.left_over.widths[m]  # even ones, as fine as the bulk's
                wanted = max(wanted, _KNOTS_A_BIN * bins)
                is_skewed = bins > _SKEWED * min(check.left_over.bins, distinct)
                if (
                    is_skewed
                    and _KNOTS_A_BIN * bins > min(most, 2 * distinct)
                    and "knots" not in written.written
                ):
                    rules[m], wanted = "quantile", new_sizes[m]
            wanted = min(wanted, most, 2 * distinct if is_banded else distinct)
            new_sizes[m] = max(new_sizes[m], math.ceil(wanted - 1e-6))
        if new_sizes == sizes(options) and all(a is b for a, b in zip(rules, options.knots)):
            return None
        kept = (k if isinstance(rule, str) else None for k, rule in zip(new_sizes, rules))
        return current.with_options(K=tuple(kept), knots=tuple(rules))
