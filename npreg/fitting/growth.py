"""Whether a spline's basis limits its fit, and how far to grow it if K was left open."""

import math
from typing import NamedTuple

import numpy as np

from npreg.fitting import families
from npreg.fitting.lack_of_fit import LackOfFit, ResidualBins
from npreg.fitting.problem import Problem
from npreg.fitting.smoother import Smoother
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.spline import default_size

_LEFT_OVER = 1e-3  # the p-value below which the residuals still hold signal
_MOST_BANDED, _MOST_DENSE = 50_000, 1_000


class BasisCheck(NamedTuple):
    size: int
    edf: float
    crowding: float  # the edf over what the basis can give without limiting the fit
    left_over: LackOfFit
    distinct: list[int]  # the number of values of each predictor

    @property
    def has_room(self) -> bool:
        """Whether the predictors have enough distinct values for a larger basis to matter."""
        return math.prod(self.distinct) > 1.2 * self.size

    @property
    def has_signal_left(self) -> bool:
        return self.left_over.pvalue < _LEFT_OVER


def sizes(options: SplineOptions) -> list[int]:
    """K for each margin."""
    return [
        options.K[m] or default_size(options, m)
        if isinstance(knots, str)
        else len(knots) - 1 + (0 if options.period[m] else options.degree[m])
        for m, knots in enumerate(options.knots)
    ]


def check_basis(term: Smooth[SplineOptions], bins: ResidualBins, smoother: Smoother) -> BasisCheck:
    assert smoother.block is not None
    options, working = term.options, smoother.working
    edf = 1 + max(smoother.block.curves[label].edf for label in term.curve_labels)
    residuals = working.response - smoother.fitted
    rounding = 1e-6 * np.ptp(working.response) + 1e-13 * abs(working.mean)
    residuals *= np.ptp(residuals) > rounding
    scores = residuals * working.weights
    if working.whitening is not None:
        scores = working.whiten(residuals) * np.sqrt(working.weights)
    # Straight pieces need more knots than cubics for each degree of freedom.
    room = math.prod(k * (0.3 if d == 1 else 0.6) for k, d in zip(sizes(options), options.degree))
    return BasisCheck(math.prod(sizes(options)), edf, edf / room, bins.test(scores), bins.distinct)


class Misfit(NamedTuple):
    deviance: float
    edf: float

    @classmethod
    def of(cls, problem: Problem, smoother: Smoother) -> "Misfit":
        assert smoother.block is not None
        if problem.family is None:
            working = smoother.working
            return cls(
                working.sum_of_squares(working.response - smoother.fitted), smoother.block.edf
            )
        mean = families.mean(problem.family, problem.plus_offset(smoother.fitted))
        return cls(problem.family.deviance(problem.y, mean, problem.weights), smoother.block.edf)

    def chases_noise(self, before: "Misfit", rows: int) -> bool:
        """Whether many degrees of freedom were added that BIC would not pay for. Under correlated
        or overdispersed noise, a basis would otherwise grow without end."""
        added, scale = self.edf - before.edf, self.deviance / max(rows - self.edf, 1)
        return added > 10 and before.deviance - self.deviance < math.log(rows) * added * scale


def can_grow(term: Smooth[SplineOptions]) -> bool:
    options = term.options
    is_open = any(k is None and isinstance(rule, str) for k, rule in zip(options.K, options.knots))
    return is_open and (options.lam is None or bool(options.lam.all()))


def first_size(term: Smooth[SplineOptions]) -> Smooth[SplineOptions]:
    """A basis with room for a df that is asked for."""
    options = term.options
    if options.df is None or not can_grow(term):
        return term
    wanted = math.ceil((2 * options.df) ** (1 / len(options.K)))
    return term.with_options(
        K=tuple(k or max(s, wanted) for k, s in zip(options.K, sizes(options)))
    )


def grown(
    written: Smooth[SplineOptions],
    current: Smooth[SplineOptions],
    check: BasisCheck,
    problem: Problem,
    is_banded: bool,
) -> Smooth[SplineOptions] | None:
    """The term with a larger basis, or None if it needs none or can have none."""
    options = current.options
    has_signal_left = check.has_signal_left and options.is_selected
    if check.crowding <= 1 and not has_signal_left:
        return None
    margins = len(options.K)
    most = (
        _MOST_BANDED
        if is_banded
        else _MOST_DENSE / max(1, len(current.levels), len(problem.splines) / 2)
    )
    most = max(4, int(most ** (1 / margins)))
    new_sizes, rules = sizes(options), list(options.knots)
    for m, key in enumerate(options.predictors):
        if written.options.K[m] is not None or not isinstance(rules[m], str):
            continue
        distinct, length = check.distinct[m], options.period[m] or np.ptp(problem.columns[key])
        wanted = new_sizes[m] * max(2, 1.7 * check.crowding) ** (1 / margins)
        if has_signal_left and rules[m] == "uniform":
            resolving = 1.5 * length / check.left_over.widths[m]
            wanted = max(wanted, resolving)
            if resolving > min(most, 2 * distinct) and "knots" not in written.written:
                # Even knots cannot reach into the bulk of so skewed a predictor.
                rules[m], wanted = "quantile", new_sizes[m]
        new_sizes[m] = max(
            new_sizes[m],
            math.ceil(min(wanted, most, 2 * distinct if is_banded else distinct) - 1e-6),
        )
    if new_sizes == sizes(options) and all(a is b for a, b in zip(rules, options.knots)):
        return None
    kept = (k if isinstance(rule, str) else None for k, rule in zip(new_sizes, rules))
    return current.with_options(K=tuple(kept), knots=tuple(rules))
