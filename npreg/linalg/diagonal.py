"""What the dense and block solvers share: they work where the penalties are diagonal.

There a Cholesky factor is accurate for any lambda. The derivatives in log lambda follow Wood (2011,
JRSS B 73). V is the inverse of X'WX + S, and R the penalties' root (see `Coordinates`).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.linalg.coordinates import Coordinates, independent_columns
from npreg.linalg.covariance import Covariance
from npreg.linalg.solver import Freedom, Measures, Slopes, Solver, System, Wanted
from npreg.linalg.spaces import Block
from npreg.parallel import one_blas_thread

#: Lambda = 0 stands for this share of the first lambda that matters. Less would be rounding.
_VANISHING = 1e-9

#: A ridge on penalised coordinates that just outweighs the rounding in a block of X'WX.
_RIDGE = 2e-15

#: Under separation the weights vanish, and this share of its diagonal keeps X'WX + S definite.
_RESCUE = 1e-10


class DiagonalSystem(System):
    gram: Any

    #: The most coordinates that one lambda can touch, for a change in it to be of low rank.
    low_rank = np.inf

    def __init__(
        self, solver: Solver, coordinates: Coordinates, gram: Any, moment: Array, total: float
    ) -> None:
        super().__init__(solver, gram, moment, total, _VANISHING)
        self.solver, self.coordinates = solver, coordinates
        self.inner_gram, self.inner_moment = coordinates.gram(gram), coordinates.pulled(moment)
        self.diagonal = self.inner_gram.diagonal()
        self.ridge = np.zeros(len(self.diagonal))
        for block in solver.blocks:
            places = coordinates.places[block.label]
            self.ridge[places] = _RIDGE * self.diagonal[places].sum() / block.copies
        self.ridge[coordinates.is_free] = 0
        self._last: DiagonalSolution | None = None

    @abstractmethod
    def factorised(self, lams: Array) -> DiagonalSolution:
        """Raises LinAlgError if the system is singular."""

    def unpenalised(self, is_zero: Array) -> int:
        is_free = self.coordinates.is_free.copy()
        for block in self.unpenalised_blocks(is_zero):
            is_free[self.coordinates.places[block.label]] = True
        return int(is_free.sum())

    def unpenalised_blocks(self, is_zero: Array) -> list[Block]:
        zeros = {name for name, zero in zip(self.solver.lambdas, is_zero) if zero}
        return [b for b in self.solver.blocks if b.lambdas and zeros.issuperset(b.lambdas)]

    def solve(self, lams: Array) -> DiagonalSolution:
        last = self._last
        if last is None or not np.array_equal(last.given, lams):
            last = self._last = self.factorised(lams)
        return last

    def measure(self, lams: Array, wanted: Wanted) -> Measures:
        def one(point: Array) -> tuple[Any, ...]:
            try:
                fit = self.solve(point)
            except np.linalg.LinAlgError:
                return np.inf, np.inf, 0.0, 0.0, 0.0
            linear = 0.0 if wanted.linear is None else wanted.linear @ fit.coefficients
            edf = fit.edf if wanted.edf else 0.0
            return fit.rss, fit.penalised_rss, edf, fit.log_det if wanted.log_det else 0.0, linear

        return Measures(*np.array(list(map(one, lams))).T)

    def line(self, lams: Array, axis: int, values: Array, wanted: Wanted) -> Measures:
        """One fit in the middle gives the rest: one lambda's change is of low rank (Woodbury)."""
        own = np.flatnonzero(self.coordinates.loadings[axis])
        if len(self.coordinates.root) or len(own) > self.low_rank:
            return super().line(lams, axis, values, wanted)
        middle = np.sqrt(values.min()) * np.sqrt(values.max())
        fit = self.factorised(np.where(np.arange(len(lams)) == axis, middle, lams))
        part = fit.lams[axis] * self.coordinates.loadings[axis, own]
        shares, root = part / fit.weights[own], np.sqrt(part)
        columns = fit.columns(own) * root
        shrunk, rotation = np.linalg.eigh(root[:, None] * columns[own])
        directions, rough = columns @ rotation, (root * fit.inner[own]) @ rotation
        change = values[:, None] / middle - 1

        def stiffened(shares: Array) -> Array:
            return 1 - shares + values[:, None] / middle * shares

        stiffening = stiffened(np.clip(shrunk, 0, 1))
        pulls = change / stiffening
        steps, information = pulls * rough, directions.T @ (self.inner_gram @ directions)
        linear: Any = 0 * values
        if wanted.linear is not None:
            along = self.coordinates.pulled(wanted.linear) @ directions
            linear = wanted.linear @ fit.coefficients - steps @ along
        return Measures(
            fit.rss + (steps * (steps @ information + 2 * fit.score @ directions)).sum(axis=1),
            fit.penalised_rss + pulls @ rough**2,
            fit.edf - pulls @ information.diagonal() if wanted.edf else 0 * values,
            fit.log_det + np.log(stiffening / stiffened(shares)).sum(axis=1),
            linear,
        )

    def slopes(self, lams: Array, wanted: Wanted) -> Measures:
        """With S_j a weighted penalty, the coefficients move by -V S_j b."""
        fit, coordinates = self.solve(lams), self.coordinates
        parts, rooted, rough = fit.parts, coordinates.rooted, coordinates.rooted(fit.inner)
        moves = -fit.times(coordinates.unrooted((parts * rough).T))
        rough_moves, traces = rooted(moves), fit.traces()

        def slopes(gradient: Array, rest: Array) -> Slopes:
            return Slopes(gradient, np.diag(gradient) + rest)

        def of_linear(vector: Array) -> Slopes:
            cross = (parts * rooted(fit.times(vector))) @ rough_moves
            return slopes(vector @ moves, -cross - cross.T)

        rss = edf = log_det = linear = Slopes(0 * lams, np.diag(0 * lams))
        if wanted.linear is not None:
            linear = of_linear(coordinates.pulled(wanted.linear))
        if wanted.edf:
            gradient, hessian = of_linear(-2 * fit.score)
            rss = Slopes(gradient, hessian + 2 * moves.T @ (self.inner_gram @ moves))
            edf = slopes(parts @ (fit.biases - fit.variances), 2 * (traces - fit.bias_traces()))
        if wanted.log_det:
            shares = parts / np.where(fit.weights > 0, fit.weights, 1)
            plain, coupled = shares[:, : len(fit.inner)], shares[:, len(fit.inner) :]
            hat = coordinates.log_det(fit.lams)[1]
            log_det = slopes(
                parts @ fit.variances - plain.sum(axis=1) - coupled @ hat.diagonal(),
                plain @ plain.T + coupled @ hat**2 @ coupled.T - traces,
            )
        penalised_rss = slopes(parts @ rough**2, 2 * (parts * rough) @ rough_moves)
        return Measures(rss, penalised_rss, edf, log_det, linear)

    def trace(self, lams: Array, label: str) -> float:
        own = self.solve(lams).edfs[self.coordinates.places[label]].sum()
        return float(own) + len(self.coordinates.dropped[label])

    def shrinkage(self, lams: Array) -> Covariance:
        return self.solve(lams).shrinkage

    def score(self, coefficients: Array) -> Array:
        centred = np.append(coefficients[0] - self.solver.centre, coefficients[1:])
        return self.moment - self.gram @ centred


class DiagonalSolution(ABC):
    means = band_factor = binding = None

    def __init__(self, system: DiagonalSystem, lams: Array) -> None:
        self.system, self.coordinates = system, system.coordinates
        self.given, self.lams = lams.copy(), system.bounded(lams)
        self.gram, self.dropped = system.gram, self.coordinates.dropped
        self.weights = self.lams @ self.coordinates.loadings
        for rescue in (0.0, _RESCUE):
            self._ridge = system.ridge + rescue * system.diagonal
            self._log_det = self.factorise(self.weights[: len(self._ridge)] + self._ridge)
            if np.isfinite(self._log_det):
                break
        else:
            raise np.linalg.LinAlgError("the penalised system is singular")
        self.inner = self.times(system.inner_moment)

    @abstractmethod
    def factorise(self, added: Array) -> float:
        """X'WX, plus this diagonal and the penalty of the root. Returns its log determinant."""

    @abstractmethod
    def times(self, right: Array) -> Array:
        """V times a vector or a matrix."""

    @property
    @abstractmethod
    def variances(self) -> Array:
        """The diagonal of R V R'."""

    @property
    @abstractmethod
    def biases(self) -> Array:
        """The diagonal of R V S V R'."""

    @abstractmethod
    def traces(self) -> Array:
        """tr(S_j V S_k V)."""

    @abstractmethod
    def bias_traces(self) -> Array:
        """tr(S_j V S_k V S V)."""

    @property
    @abstractmethod
    def posterior(self) -> Covariance: ...

    @property
    @abstractmethod
    def shrinkage(self) -> Covariance: ...

    def columns(self, places: Array) -> Array:
        """Of V."""
        units = np.zeros((len(self.inner), len(places)))
        units[places, np.arange(len(places))] = 1
        return self.times(units)

    @cached_property
    def parts(self) -> Array:
        return self.lams[:, None] * self.coordinates.loadings

    @cached_property
    def coefficients(self) -> Array:
        coefficients = self.coordinates.pushed(self.inner)
        coefficients[0] += self.system.solver.centre
        return coefficients

    @cached_property
    def score(self) -> Array:
        return self.system.inner_moment - self.system.inner_gram @ self.inner

    @cached_property
    def rss(self) -> float:
        return float(self.system.total - (self.system.inner_moment + self.score) @ self.inner)

    @cached_property
    def penalised_rss(self) -> float:
        return self.rss + float(self.weights @ self.coordinates.rooted(self.inner) ** 2)

    @cached_property
    def log_det(self) -> float:
        return self._log_det - self.coordinates.log_det(self.lams)[0]

    @cached_property
    def edfs(self) -> Array:
        """Over a block's coordinates, they add up to the trace of its part of F = I - V S."""
        ridged = self._ridge * self.variances[: len(self.inner)]
        return self.coordinates.less(self.weights * self.variances) - ridged

    @property
    def edf(self) -> float:
        return float(self.edfs.sum())

    @cached_property
    @one_blas_thread
    def curves(self) -> dict[str, Freedom]:
        coordinates = self.coordinates
        both = np.array([self.edfs, coordinates.less(self.weights * self.biases)])
        return {
            label: Freedom(*(both[:, places].sum(axis=1) + coordinates.shared[label]).tolist())
            for label, places in coordinates.places.items()
        }

    @property
    def reference_df(self) -> float:
        return sum(curve.reference for curve in self.curves.values())

    @cached_property
    def aliased(self) -> list[str]:
        return [
            f"{block.label}[{column}]"
            for block in self.system.unpenalised_blocks(self.given == 0)
            for column in np.flatnonzero(~independent_columns(self.gram[block.place, block.place]))
        ]

    @cached_property
    @one_blas_thread
    def concurvity(self) -> dict[str, float]:
        """The others' fit to a curve comes from V - V[:, own] V[own, own]^-1 V[own, :].

        Random effects are not among the others: REML counts what they could supply as noise.
        """
        system, shares = self.system, {}
        gram, fixed = system.inner_gram, self
        if system.is_random.any():
            fixed = system.factorised(np.where(system.is_random, np.inf, self.given))
        for block in (b for b in system.solver.blocks if b.copies == 1):
            own, curve = self.coordinates.places[block.label], np.zeros(len(self.inner))
            curve[own] = self.inner[own]
            solved, columns = fixed.times(gram @ curve), fixed.columns(own)
            sd = np.sqrt(columns[own].diagonal())
            held = np.linalg.lstsq(columns[own] / np.outer(sd, sd), solved[own] / sd, rcond=None)
            left = curve - solved + columns @ (held[0] / sd)
            total = curve @ (gram @ curve) - self._level_squares(block, curve)
            share = 1 - left @ (gram @ left) / total if total > 0 else 0.0
            shares[block.label] = float(np.clip(share, 0, 1))
        return shares

    def _level_squares(self, block: Block, curve: Array) -> float:
        """Those of a curve's mean on its own rows, which is only a matter of how it was centred."""
        if (constant := block.space.constant) is None:
            return 0.0
        sums = self.gram[block.place, block.place] @ constant
        return (sums @ self.coordinates.pushed(curve)[block.place]) ** 2 / (sums @ constant or 1.0)
