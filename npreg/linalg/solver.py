"""What a solver of penalised least squares gives, whatever the shape of its matrices.

The problem is to minimise (z - Xb)'W(z - Xb) + b'Sb, where S is the sum of lambda_j R_j'R_j. A
`Solver` reduces rows to summaries that add. Their sum is a `System`, which can be measured at any
lambdas without the rows, and solved at the chosen ones for a `Solution`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np

from npreg.arrays import Array
from npreg.linalg.covariance import Covariance, Matrix
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Block

#: How far, in log lambda, a search reaches past the first and the last effect of a penalty.
ROUGH_MARGIN, STIFF_MARGIN = 9.0, 15.0

#: A random effect's variance may be far larger than the noise's: its search reaches this far.
_RANDOM_MARGIN = 20.0

#: A column with less than this share of the largest column's information has, in effect, no data.
_UNSEEN = 1e-6


class Slopes(NamedTuple):
    """A gradient and a Hessian."""

    gradient: Array
    hessian: Array


class Measures(NamedTuple):
    """What the criteria need of a fit: arrays over several fits, or the `Slopes` of each."""

    rss: Any
    penalised_rss: Any
    edf: Any
    log_det: Any  # log|X'WX + S| - log|S|, the latter over the penalised directions
    linear: Any  # `Wanted.linear` times the coefficients


class Wanted(NamedTuple):
    """Which measures are worth their cost. The others may come back as 0."""

    edf: bool = True
    log_det: bool = True
    linear: Array | None = None


class Freedom(NamedTuple):
    """Degrees of freedom, from F = (X'WX + S)^-1 X'WX."""

    edf: float  # tr F
    reference: float  # tr(2F - FF), which tests use


class Binding(NamedTuple):
    """What active inequalities did to a solution."""

    directions: Array  # H, where the coefficients move with X'Wz by V - H H'
    free: Array  # the coefficients without the inequalities
    lost: dict[str, float]  # by block, the edf that they took


class Solution(Protocol):
    """A fit at fixed lambdas, in the design's columns. Costly parts are computed on first use."""

    @property
    def coefficients(self) -> Array: ...

    @property
    def gram(self) -> Matrix:
        """X'WX."""

    @property
    def posterior(self) -> Covariance:
        """(X'WX + S)^-1."""

    @property
    def band_factor(self) -> Array | None:
        """The upper band of the Cholesky factor of X'WX + S, if that is banded."""

    @property
    def binding(self) -> Binding | None:
        """None unless the coefficients were moved to meet inequalities."""

    @property
    def edf(self) -> float: ...

    @property
    def reference_df(self) -> float: ...

    @property
    def curves(self) -> dict[str, Freedom]:
        """By block."""

    @property
    def means(self) -> Array | None:
        """The mean row, if the intercept is still inside a curve and has no column of its own."""

    @property
    def dropped(self) -> dict[str, Array]:
        """By block, the unpenalised directions that repeat earlier ones, and were left out."""

    @property
    def aliased(self) -> list[str]:
        """The basis functions that the data do not identify, in blocks held at lambda = 0."""

    @property
    def concurvity(self) -> dict[str, float]:
        """By block, the share of its fit that the others could supply at their own smoothing."""


class Solver(ABC):
    """For one design, and any weights and response. `centre` is taken from the response first."""

    #: What a search holds while it calls the solver many times.
    threads: Any = nullcontext()
    entries: int  # of a summary

    def __init__(self, blocks: Sequence[Block], centre: float) -> None:
        self.blocks, self.centre = blocks, centre
        self.lambdas = list(dict.fromkeys(name for block in blocks for name in block.lambdas))
        #: The stand-in for lambda = 0. The first system fixes it, so that later ones compare.
        self.vanishing: Array | None = None

    @abstractmethod
    def summarise(self, rows: Rows, weights: Array, response: Array) -> Array:
        """[X z]'W[X z] in the solver's own layout. Summaries of chunks add."""

    @abstractmethod
    def gram(self, summary: Array) -> Matrix:
        """X'WX from a summary."""

    @abstractmethod
    def system(self, summary: Array, plain: Array | None = None) -> System:
        """The first call also centres the curves, by the weights of the `plain` summary."""


class System(ABC):
    """The lambdas are the last axis of `lams`, in the order of `Solver.lambdas`."""

    #: Whether several fits cost little more than one.
    is_batched = False

    def __init__(
        self, solver: Solver, gram: Matrix, moment: Array, total: float, vanishing: float
    ) -> None:
        self.gram, self.moment, self.total = gram, moment, total
        first, last = np.full((2, len(solver.lambdas)), [[np.inf], [0.0]])
        diagonal, self.is_random = gram.diagonal(), np.zeros(len(first), bool)
        for block in solver.blocks:
            own, space = diagonal[block.place], block.space
            for name, hardest, softest in zip(block.lambdas, space.hardest, space.softest):
                j, seen = solver.lambdas.index(name), own[own >= _UNSEEN * own.max()]
                self.is_random[j] = block.copies > 1
                first[j] = min(first[j], (seen.sum() or 1.0) / len(seen) / hardest)
                last[j] = max(last[j], (own.sum() or 1.0) / len(own) / softest)
        #: Log lambdas from no smoothing to none but the null space, in the units of the data.
        self.low = np.log(first) - np.where(self.is_random, _RANDOM_MARGIN, ROUGH_MARGIN)
        self.high = np.log(last) + STIFF_MARGIN
        if solver.vanishing is None:
            solver.vanishing = vanishing * first
        self._least = solver.vanishing

    def bounded(self, lams: Array) -> Array:
        """Lambda = 0 is taken as a limit, which picks the smoothest of the least-squares fits."""
        return np.minimum(np.maximum(lams, self._least), 1e100 * self._least)

    @abstractmethod
    def unpenalised(self, is_zero: Array) -> int:
        """The number of directions without a penalty, if these lambdas are held at 0."""

    @abstractmethod
    def measure(self, lams: Array, wanted: Wanted) -> Measures:
        """At each row of `lams`. A singular system has an infinite rss."""

    def line(self, lams: Array, axis: int, values: Array, wanted: Wanted) -> Measures:
        """As one lambda runs through `values`. Good enough to scan by, if not to the last digit."""
        return self.measure(np.where(np.arange(len(lams)) == axis, values[:, None], lams), wanted)

    def slopes(self, lams: Array, wanted: Wanted) -> Measures | None:
        """Derivatives in the log lambdas, if the solver has a better way than differences."""
        return None

    @abstractmethod
    def trace(self, lams: Array, label: str) -> float:
        """Of one block's smoother, with the polynomials that it shares with other terms."""

    @abstractmethod
    def solve(self, lams: Array) -> Solution: ...

    @abstractmethod
    def shrinkage(self, lams: Array) -> Covariance:
        """V S V for the posterior V: the part of V that is expected squared bias."""

    @abstractmethod
    def score(self, coefficients: Array) -> Array:
        """X'W(z - Xb)."""
