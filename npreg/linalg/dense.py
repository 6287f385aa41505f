"""The dense solver: any blocks, at O(p**3) for each set of lambdas.

With diagonal penalties a Cholesky factor is accurate for any lambda. The derivatives in log lambda
follow Wood (2011, JRSS B 73), and cost O(p**2) each once the inverse is known.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.linalg.coordinates import Coordinates, independent_columns
from npreg.linalg.covariance import Covariance
from npreg.linalg.rows import Rows
from npreg.linalg.solver import Freedom, Measures, Slopes, Solver, System, Wanted
from npreg.linalg.spaces import Block
from npreg.parallel import one_blas_thread

#: Lambda = 0 stands for this share of the first lambda that matters. Less would be rounding.
_VANISHING = 1e-9

#: A ridge on penalised coordinates that just outweighs the rounding in a block of X'WX.
_RIDGE = 2e-15

#: Under separation the weights vanish, and this share of its diagonal keeps X'WX + S definite.
_RESCUE = 1e-10


class DenseSolver(Solver):
    coordinates: Coordinates
    threads = one_blas_thread

    def __init__(self, blocks: Sequence[Block], centre: float) -> None:
        """If `centre` is not 0, the first column is the intercept."""
        super().__init__(blocks, centre)
        self.width = blocks[-1].place.stop

    def summarise(self, rows: Rows, weights: Array, response: Array) -> Array:
        return rows.gram(weights, response - self.centre, self.width)

    def gram(self, summary: Array) -> Array:
        return summary[:-1, :-1] + summary[:-1, :-1].T

    @one_blas_thread
    def system(self, summary: Array, plain: Array | None = None) -> DenseSystem:
        if self.vanishing is None:
            gram = self.gram(summary if plain is None else plain)
            self.coordinates = Coordinates(self.blocks, self.lambdas, gram)
        return DenseSystem(self, summary)


class DenseSystem(System):
    gram: Array

    def __init__(self, solver: DenseSolver, summary: Array) -> None:
        gram, moment, total = solver.gram(summary), summary[-1, :-1], 2 * summary[-1, -1]
        super().__init__(solver, gram, moment, total, _VANISHING)
        self.solver, self.coordinates = solver, solver.coordinates
        transform = self.coordinates.transform
        self.inner_gram, self.inner_moment = transform.T @ gram @ transform, moment @ transform
        self.ridge = np.zeros(len(self.inner_gram))
        for places in self.coordinates.places.values():
            self.ridge[places] = _RIDGE * self.inner_gram.diagonal()[places].sum()
        self.ridge[self.coordinates.is_free] = 0
        self._last: DenseSolution | None = None

    def unpenalised(self, is_zero: Array) -> int:
        is_free = self.coordinates.is_free.copy()
        for block in self.unpenalised_blocks(is_zero):
            is_free[self.coordinates.places[block.label]] = True
        return int(is_free.sum())

    def unpenalised_blocks(self, is_zero: Array) -> list[Block]:
        zeros = {name for name, zero in zip(self.solver.lambdas, is_zero) if zero}
        return [b for b in self.solver.blocks if b.lambdas and zeros.issuperset(b.lambdas)]

    def solve(self, lams: Array) -> DenseSolution:
        last = self._last
        if last is None or not np.array_equal(last.given, lams):
            last = self._last = DenseSolution(self, lams)
        return last

    def rss(self, inner: Array) -> Array:
        """At coordinates, or at each column of them."""
        fitted = (inner * (self.inner_gram @ inner)).sum(axis=0)
        return self.total - 2 * self.inner_moment @ inner + fitted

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
        if len(self.coordinates.root):
            return super().line(lams, axis, values, wanted)
        middle = np.sqrt(values.min()) * np.sqrt(values.max())
        fit = DenseSolution(self, np.where(np.arange(len(lams)) == axis, middle, lams))
        own = np.flatnonzero(self.coordinates.loadings[axis])
        shares = fit.parts[axis, own] / fit.weights[own]
        root = np.sqrt(fit.parts[axis, own])
        columns = lapack.dpotrs(fit.factor, np.eye(len(fit.inner))[:, own] * root)[0]
        shrunk, rotation = np.linalg.eigh(root[:, None] * columns[own])
        directions, rough = columns @ rotation, (root * fit.inner[own]) @ rotation
        change = values[:, None] / middle - 1

        def stiffened(shares: Array) -> Array:
            return 1 - shares + values[:, None] / middle * shares

        stiffening = stiffened(np.clip(shrunk, 0, 1))
        pulls = change / stiffening
        moves = -directions @ (pulls * rough).T
        information = (directions * (self.inner_gram @ directions)).sum(axis=0)
        linear = 0 * fit.coefficients if wanted.linear is None else wanted.linear
        return Measures(
            self.rss(fit.inner[:, None] + moves),
            fit.penalised_rss + pulls @ rough**2,
            fit.edf - pulls @ information if wanted.edf else 0 * values,
            fit.log_det + np.log(stiffening / stiffened(shares)).sum(axis=1),
            linear @ fit.coefficients + linear @ self.coordinates.transform @ moves,
        )

    def slopes(self, lams: Array, wanted: Wanted) -> Measures:
        """With V the inverse and S_j a weighted penalty, the coefficients move by -V S_j b."""
        fit, rooted = self.solve(lams), self.coordinates.rooted
        parts, rough, half = fit.parts, rooted(fit.inner), rooted(fit.inverse)
        moves = -(parts * rough) @ half
        rough_moves, between = rooted(moves.T), rooted(half.T)

        def slopes(gradient: Array, rest: Array) -> Slopes:
            return Slopes(gradient, np.diag(gradient) + rest)

        def of_linear(vector: Array) -> Slopes:
            cross = (parts * (half @ vector)) @ rough_moves
            return slopes(moves @ vector, -cross - cross.T)

        rss = edf = log_det = linear = Slopes(0 * lams, np.diag(0 * lams))
        if wanted.linear is not None:
            linear = of_linear(wanted.linear @ self.coordinates.transform)
        if wanted.edf:
            gradient, hessian = of_linear(2 * (self.inner_gram @ fit.inner - self.inner_moment))
            rss = Slopes(gradient, hessian + 2 * moves @ self.inner_gram @ moves.T)
            sampling = between - (between * fit.weights) @ between
            edf = slopes(-parts @ sampling.diagonal(), 2 * parts @ (between * sampling) @ parts.T)
        if wanted.log_det:
            shares = parts / np.where(fit.weights > 0, fit.weights, 1)
            plain, coupled = shares[:, : len(fit.inner)], shares[:, len(fit.inner) :]
            hat = self.coordinates.log_det(fit.lams)[1]
            log_det = slopes(
                parts @ between.diagonal() - plain.sum(axis=1) - coupled @ hat.diagonal(),
                plain @ plain.T + coupled @ hat**2 @ coupled.T - parts @ between**2 @ parts.T,
            )
        penalised_rss = slopes(parts @ rough**2, 2 * (parts * rough) @ rough_moves)
        return Measures(rss, penalised_rss, edf, log_det, linear)

    def trace(self, lams: Array, label: str) -> float:
        own = self.solve(lams).edfs[self.coordinates.places[label]].sum()
        return float(own) + len(self.coordinates.dropped[label])

    def shrinkage(self, lams: Array) -> Covariance:
        fit = self.solve(lams)
        half = self.coordinates.rooted(fit.inverse)
        return fit.in_columns((half.T * fit.weights) @ half)

    def score(self, coefficients: Array) -> Array:
        centred = np.append(coefficients[0] - self.solver.centre, coefficients[1:])
        return self.moment - self.gram @ centred


class DenseSolution:
    """Raises LinAlgError if the system is singular."""

    means = band_factor = None

    def __init__(self, system: DenseSystem, lams: Array) -> None:
        self._system, self._coordinates = system, system.coordinates
        self.given, self.lams = lams.copy(), system.bounded(lams)
        self.gram, self.dropped = system.gram, self._coordinates.dropped
        self.parts = self.lams[:, None] * self._coordinates.loadings
        self.weights = self.parts.sum(axis=0)
        for rescue in (0.0, _RESCUE):
            hessian = self._hessian(rescue)
            self.factor, failed = lapack.dpotrf(hessian.T, overwrite_a=True)
            if not failed and np.isfinite(self.factor.diagonal()).all():
                break
        else:
            raise np.linalg.LinAlgError("the penalised system is singular")
        self.inner: Array = lapack.dpotrs(self.factor, system.inner_moment)[0]

    def _hessian(self, rescue: float) -> Array:
        system, root = self._system, self._coordinates.root
        hessian, size = system.inner_gram.copy(), len(system.ridge)
        self._ridge = system.ridge + rescue * hessian.diagonal()
        hessian.flat[:: size + 1] += self.weights[:size] + self._ridge
        return hessian + (root.T * self.weights[size:]) @ root if len(root) else hessian

    @cached_property
    def coefficients(self) -> Array:
        coefficients = self._coordinates.transform @ self.inner
        coefficients[0] += self._system.solver.centre
        return coefficients

    @cached_property
    def inverse(self) -> Array:
        upper = lapack.dpotri(self.factor)[0]
        full = np.ascontiguousarray(upper + upper.T)
        full.flat[:: len(full) + 1] /= 2
        return full

    @cached_property
    def rss(self) -> float:
        return float(self._system.rss(self.inner))

    @cached_property
    def penalised_rss(self) -> float:
        return self.rss + float(self.weights @ self._coordinates.rooted(self.inner) ** 2)

    @cached_property
    def log_det(self) -> float:
        return 2 * np.log(self.factor.diagonal()).sum() - self._coordinates.log_det(self.lams)[0]

    @cached_property
    def edfs(self) -> Array:
        """The diagonal of F = I - V S."""
        root, size = self._coordinates.root, len(self.inner)
        coupled = self.weights[size:] @ (root * (root @ self.inverse))
        return 1 - self.inverse.diagonal() * (self.weights[:size] + self._ridge) - coupled

    @property
    def edf(self) -> float:
        return float(self.edfs.sum())

    def in_columns(self, matrix: Array) -> Covariance:
        transform = self._coordinates.transform
        return Covariance(one_blas_thread(lambda: transform @ matrix @ transform.T))

    @cached_property
    def posterior(self) -> Covariance:
        return self.in_columns(self.inverse)

    @cached_property
    @one_blas_thread
    def curves(self) -> dict[str, Freedom]:
        coordinates, root = self._coordinates, self._coordinates.root
        diagonal, weights = np.split(self.weights, [len(self.inner)])
        shrunk = self.inverse * diagonal + (self.inverse @ root.T * weights) @ root
        both = np.array([self.edfs, 1 - np.einsum("ij,ji->i", shrunk, shrunk)])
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
            for block in self._system.unpenalised_blocks(self.given == 0)
            for column in np.flatnonzero(~independent_columns(self.gram[block.place, block.place]))
        ]

    @cached_property
    @one_blas_thread
    def concurvity(self) -> dict[str, float]:
        """The others' fit to a curve comes from V - V[:, own] V[own, own]^-1 V[own, :]."""
        gram, inverse, shares = self._system.inner_gram, self.inverse, {}
        for label, own in self._coordinates.places.items():
            curve = np.zeros(len(gram))
            curve[own] = self.inner[own]
            solved, square = inverse @ (gram @ curve), inverse[np.ix_(own, own)]
            sd = np.sqrt(square.diagonal())
            held = np.linalg.lstsq(square / np.outer(sd, sd), solved[own] / sd, rcond=None)[0] / sd
            left = curve - solved + inverse[:, own] @ held
            total = curve @ gram @ curve - self._level_squares(label, curve)
            shares[label] = (
                float(np.clip(1 - left @ gram @ left / total, 0, 1)) if total > 0 else 0.0
            )
        return shares

    def _level_squares(self, label: str, curve: Array) -> float:
        """Those of a curve's mean on its own rows, which is only a matter of how it was centred."""
        block = next(block for block in self._system.solver.blocks if block.label == label)
        if (constant := block.space.constant) is None:
            return 0.0
        sums = self.gram[block.place, block.place] @ constant
        return (sums @ self._coordinates.transform[block.place] @ curve) ** 2 / (sums @ constant)
