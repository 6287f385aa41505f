"""The criteria that choose the smoothing, as losses on the scale of -2 log-likelihood.

REML is from Wahba (1985) and Wood (2011); GCV and its known-scale form UBRE from Craven and Wahba
(1979); AICc from Hurvich, Simonoff and Tsai (1998).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npreg.fitting.problem import Problem, Validation, Working

#: A selected fit leaves at least this share of the residual degrees of freedom unspent.
_UNSPENT = 0.25
_BARRIER = 1000.0


@dataclass(frozen=True)
class Criterion:
    name: str  # "reml", "gcv", "aicc", "cv" or "validation"
    rows: float
    known_scale: bool = False
    validation: Validation | None = None
    rss_shift: float = 0.0  # turns a working rss into the deviance
    other_edf: float = 0.0  # of the terms that are held meanwhile
    unpenalised: float = 0.0
    floor: float = 0.0  # sums of squares below it are rounding

    @classmethod
    def of(cls, problem: Problem) -> Criterion:
        if problem.validation is not None:
            return cls("validation", len(problem.y), validation=problem.validation)
        stated = {
            term.options.select: term.label
            for term in problem.smooths
            if "select" in term.written and term.options.select != "plugin"
        }
        if len(stated) > 1:
            both = " and ".join(f"{label} has select={name!r}" for name, label in stated.items())
            raise ValueError(f"{both}, but one criterion holds for the whole model")
        return cls(next(iter(stated), "reml"), len(problem.y))

    def given(self, working: Working, total: float, unpenalised: float) -> Criterion:
        """For a response whose sum of squares about its mean is `total`."""
        rounding = working.total_weight * (1e-15 * working.mean) ** 2
        return replace(self, unpenalised=unpenalised, floor=1e-13 * total + rounding + 1e-290)

    @property
    def needs_rows(self) -> bool:
        """Whether a candidate is judged by its predictions, not by sums that are known."""
        return self.name in ("cv", "validation")

    @property
    def edf_cap(self) -> float:
        spare = self.rows - self.other_edf - self.unpenalised
        return self.unpenalised + (1 - _UNSPENT) * max(spare, 0)

    def is_rough(self, edf: float) -> bool:
        """Whether a fit comes near enough to the cap to be following the noise."""
        room = self.edf_cap - self.unpenalised
        return bool(room > 1 and edf > self.unpenalised + 0.85 * room)

    def misfit(self, squares: Any) -> tuple[Any, Any, Any]:
        """The part of the loss that comes from a sum of squares, and its two derivatives."""
        if self.known_scale and not self.needs_rows:
            return squares + self.rss_shift, 1.0, 0.0
        shifted = squares + (0.0 if self.needs_rows else self.rss_shift)
        bounded, rows = np.maximum(shifted, self.floor), self._misfit_rows
        slope = (shifted > self.floor) * rows / bounded
        return rows * np.log(bounded / rows), slope, -slope / bounded

    @property
    def _misfit_rows(self) -> float:
        if self.validation is not None:
            return len(self.validation.y)
        if self.name == "reml":
            return max(self.rows - self.unpenalised - self.other_edf, 1.0)
        return self.rows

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
        n = self.rows
        if self.name == "aicc":
            scale_df = 0 if self.known_scale else 1
            left = np.maximum(n - edf - scale_df - 1, 1e-6)
            slope = 2 * n * (n - 1) / left**2
            return n * scale_df + 2 * n * (edf + scale_df) / left, slope, 2 * slope / left
        if self.name != "gcv":
            return 0.0, 0.0, 0.0
        if self.known_scale:
            return 2 * edf - n, 2.0, 0.0
        left = np.maximum(n - edf, 1e-6)
        return -2 * n * np.log(left / n), 2 * n / left, 2 * n / left**2

    def loss(self, squares: Any, edf: Any) -> Any:
        """REML takes the penalised rss, and its caller adds the log determinants."""
        return self.misfit(squares)[0] + self.complexity(edf)[0]

    def score(self, loss: Any, edf: Any) -> Any:
        """The loss on the scale on which the criterion is usually quoted."""
        loss = loss - _BARRIER * np.maximum(edf - self.edf_cap, 0) ** 2
        if self.name == "reml":
            return loss / 2
        if self.name == "aicc" or (self.known_scale and self.name == "gcv"):
            return loss / self.rows
        return np.exp(np.minimum(loss / self._misfit_rows, 700))

    def for_local_terms(self) -> Criterion:
        return replace(self, name="cv") if self.name == "reml" else self
