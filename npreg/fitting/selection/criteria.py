"""The criteria that choose the smoothing, as losses on the scale of -2 log-likelihood.

With D the deviance, P the penalty and M the number of unpenalised coefficients:

    REML   (n - M) log((D + P) / (n - M)) + log|X'WX + S| - log|S|    (Wahba 1985; Wood 2011)
    GCV    n log(D / n) - 2 n log(1 - edf / n)                        (Craven and Wahba 1979)
    AICc   n log(D / n) + n + 2 n (edf + 1) / (n - edf - 2)           (Hurvich et al. 1998)
    CV     n log(the leave-one-out sum of squares / n)

If the scale is known, the first term is D or D + P over the scale, and GCV becomes UBRE. Where
the bases are left open, REML takes a known scale only as a floor, and raises it to a lower
limit of the dispersion, so that overdispersed counts are not drawn as signal.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from npreg.fitting.problem import Problem, Validation

#: A selected fit leaves at least this share of the residual degrees of freedom unspent, since GCV
#: and CV often dip again near interpolation. Past that cap the loss rises with the squared excess.
_UNSPENT, _BARRIER = 0.25, 1000.0

#: A fit that uses this share of the room under the cap is probably following the noise.
_ROUGH = 0.85

#: That limit lies this many standard errors below the estimate, so that it is 1 for clean counts.
_CLEAR_EXCESS = 3.0


@dataclass(frozen=True)
class Criterion:
    name: str  # "reml", "gcv", "aicc", "cv" or "validation"
    rows: float
    scale: float | None = None  # if it is known
    validation: Validation | None = None
    may_overdisperse: bool = False
    is_capped: bool = True  # random effects may rightly take nearly all the degrees of freedom
    noise_scales: dict[str, float] = field(default_factory=dict)  # under dependent errors
    slack: float = 0.0  # a gain that is not worth another step; inf if a scan will do
    other_edf: float = 0.0  # of the terms that are held meanwhile
    unpenalised: float = 0.0
    floor: float = 1e-290  # sums of squares below it are rounding
    # At the point where the likelihood was linearised:
    deviance: float = 0.0
    working_rss: float = 0.0
    normaliser: float = 0.0

    @classmethod
    def of(cls, problem: Problem) -> Criterion:
        stated = {
            term.options.select: term.label
            for term in problem.smooths
            if "select" in term.written and term.options.select != "plugin"
        }
        if len(stated) > 1 and problem.validation is None:
            both = " and ".join(f"{label} has select={name!r}" for name, label in stated.items())
            raise ValueError(f"{both}, but one criterion holds for the whole model")
        name = next(iter(stated), "reml") if problem.validation is None else "validation"
        likelihood, rows = problem.likelihood, problem.rows.survey.observations
        is_fixed = likelihood.family is not None and not len(likelihood.theta)
        is_fixed &= likelihood.is_exponential
        estimated = [term.label for term in problem.randoms if term.options.is_selected]
        if estimated and name != "reml":
            other = "validation=" if problem.validation else f"select={name!r} in {stated[name]}"
            raise ValueError(f"the variance of {estimated[0]} is estimated by REML: remove {other}")
        may_overdisperse = name == "reml" and is_fixed and problem.is_open and not estimated
        scale, scales = problem.known_scale, problem.noise_scales
        return cls(name, rows, scale, problem.validation, may_overdisperse, not estimated, scales)

    def for_term(self, label: str) -> Criterion:
        """At a term's own scale. Rows that are left out one by one would still be predicted by
        their clusters, so CV gives way to its estimate by Cp."""
        if label not in self.noise_scales or self.validation is not None:
            return self
        name = "gcv" if self.name == "cv" else self.name
        return replace(self, name=name, scale=self.noise_scales[label], may_overdisperse=False)

    def given(self, floor: float, unpenalised: float) -> Criterion:
        return replace(self, floor=max(floor, self.floor), unpenalised=unpenalised)

    @property
    def needs_rows(self) -> bool:
        """Whether a candidate is judged by its predictions, not by sums that are known."""
        return self.name in ("cv", "validation")

    @property
    def is_iterated(self) -> bool:
        """Whether an iteration waits for the choice to stand still."""
        return bool(self.deviance or self.normaliser)

    @property
    def edf_cap(self) -> float:
        spare = self.rows - self.other_edf - self.unpenalised
        return self.unpenalised + (1 - _UNSPENT) * max(spare, 0) if self.is_capped else math.inf

    def is_rough(self, edf: float) -> bool:
        room = self.edf_cap - self.unpenalised
        return bool(room > 1 and edf > self.unpenalised + _ROUGH * room)

    @property
    def _misfit_rows(self) -> float:
        if self.validation is not None:
            return len(self.validation.y)
        if self.name == "reml":
            return max(self.rows - self.unpenalised - self.other_edf, 1.0)
        return self.rows

    def misfit(self, squares: Any) -> tuple[Any, Any, Any]:
        """The part of the loss that comes from a sum of squares, and its two derivatives."""
        if self.scale is not None and self.may_overdisperse:
            return self._overdispersed(squares / self.scale, self.scale)
        if not self.needs_rows:
            squares = squares + (self.deviance - self.working_rss)
            if self.scale is not None:
                return squares / self.scale, 1 / self.scale, 0.0
        bounded, rows = np.maximum(squares, self.floor), self._misfit_rows
        slope = (squares > self.floor) * rows / bounded
        return rows * np.log(bounded / rows), slope, -slope / bounded

    def _overdispersed(self, pearson: Any, scale: float) -> tuple[Any, Any, Any]:
        """Linear up to a limit, and logarithmic beyond. Small counts inflate the deviance, and rare
        ones Pearson's statistic, so both must be past it."""
        gap, rows = (self.deviance - self.working_rss) / scale, self._misfit_rows
        limit = rows + _CLEAR_EXCESS * math.sqrt(2 * rows)
        squares = pearson + min(gap, 0)
        dispersion = np.maximum(squares / limit, 1)
        slope = 1 / (dispersion * scale)
        value = np.minimum(squares, limit) + limit * np.log(dispersion) + max(gap, 0)
        return value, slope, -(slope**2) / limit * (dispersion > 1)

    def is_overdispersed(self, pearson: float, edf: float) -> bool:
        left = max(self.rows - self.other_edf - edf, 1.0)
        return pearson / (self.scale or 1.0) > left + _CLEAR_EXCESS * math.sqrt(2 * left)

    def restricted(self, squares: float) -> float:
        """The misfit, with all else in REML that depends on the likelihood's own parameters."""
        flat_prior = self.unpenalised * math.log(self.scale or 1.0)
        return float(self.misfit(squares)[0]) + self.normaliser - flat_prior

    def complexity(self, edf: Any) -> tuple[Any, Any, Any]:
        """The part of the loss that comes from the edf, and its two derivatives."""
        excess = np.maximum(edf - self.edf_cap, 0)
        value, slope, curvature = self._charge(edf + self.other_edf)
        return (
            value + _BARRIER * excess**2,
            slope + 2 * _BARRIER * excess,
            curvature + 2 * _BARRIER * (excess > 0),
        )

    def _charge(self, edf: Any) -> tuple[Any, Any, Any]:
        n, scale_df = self.rows, int(self.scale is None)
        if self.name == "aicc":
            left = np.maximum(n - edf - scale_df - 1, 1e-6)
            slope = 2 * n * (n - 1) / left**2
            return n * scale_df + 2 * n * (edf + scale_df) / left, slope, 2 * slope / left
        if self.name != "gcv":
            return 0.0, 0.0, 0.0
        if not scale_df:
            return 2 * edf - n, 2.0, 0.0
        left = np.maximum(n - edf, 1e-6)
        return -2 * n * np.log(left / n), 2 * n / left, 2 * n / left**2

    def loss(self, squares: Any, edf: Any) -> Any:
        """REML takes the penalised rss, and its caller adds the log determinants."""
        return self.misfit(squares)[0] + self.complexity(edf)[0]

    @property
    def title(self) -> str:
        return "ubre" if self.name == "gcv" and self.scale is not None else self.name

    def score(self, loss: Any, edf: Any) -> Any:
        """The loss on the scale on which the criterion is usually quoted."""
        loss = loss - _BARRIER * np.maximum(edf - self.edf_cap, 0) ** 2
        if self.name == "reml":
            return loss / 2
        if self.title in ("aicc", "ubre"):
            return loss / self.rows
        return np.exp(np.minimum(loss / self._misfit_rows, 700))
