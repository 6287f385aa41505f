"""The exact smoother matrix of a backfitted model: O(n**3) for several local terms."""

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.backfitting.equations import AnyComponent
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.smoother import Noise
from npreg.linalg.covariance import WORK_ENTRIES, sandwich
from npreg.linalg.solver import Freedom
from npreg.parallel import chunks, progress
from npreg.terms.query import Query


class BackfitMatrices:
    """Terms join one at a time by the two-smoother formula (Hastie and Tibshirani 1990)."""

    def __init__(self, block: PenalisedSmoother, components: list[AnyComponent]) -> None:
        self._block, self._components = block, components
        self._weights = weights = block.working.weights
        training, self._counts = Query.at(whole_rows := block.problem.rows.whole), whole_rows.counts
        design = block.dense_rows(training)
        solver = block.solution.posterior @ (design.T * weights)
        self._maps: list[Array] = []  # from y to each local term's fit
        whole = np.empty(0)
        for component in progress(components, len(components), "smoother matrix"):
            own = component.matrix(training)
            if not self._maps:
                # The block has low rank, so that Woodbury's identity spares a solve of order n.
                smoothed = own @ design
                own -= smoothed @ solver
                inner = np.eye(len(solver)) - solver @ smoothed
                added = own + smoothed @ np.linalg.solve(inner, solver @ own)
            else:
                overlap = own @ whole
                added = np.linalg.solve(np.eye(len(own)) - overlap, own - overlap)
            self._maps = [*(known - known @ added for known in self._maps), added]
            local = sum(self._maps[1:], self._maps[0])
            self._to_coefficients = solver - solver @ local
            whole = design @ self._to_coefficients + local
        self._design, self._whole = design, whole

    @property
    def leverage(self) -> Array:
        return self._whole.diagonal().copy()

    @cached_property
    def spent_df(self) -> float:
        whole, counts = self._whole, self._counts * np.ones(len(self._whole))
        return float(2 * whole.trace() - counts @ whole**2 @ (1 / counts))

    @cached_property
    def curves(self) -> dict[str, Freedom]:
        shares = np.einsum("ji,ij->j", self._to_coefficients, self._design)
        traces = {
            part.label: own_map.diagonal()[rows].sum()
            for component, own_map in zip(self._components, self._maps)
            for part, rows in zip(component.term.parts, component.term.members)
        }
        curves = {}
        for label, alone in self._block.curves.items():
            edf = float(shares[self._block.design.blocks[label].place].sum() + traces.get(label, 0))
            curves[label] = Freedom(edf, edf + alone.reference - alone.edf)
        return curves

    def matrix(self, query: Query) -> Array:
        if query.is_fit:
            return self._whole.copy()
        rows = self._block.dense_rows(query) @ self._to_coefficients
        for component, own_map in zip(self._components, self._maps):
            if component.concerns(query):
                own = component.matrix(query)
                rows += own + own @ (own_map - self._whole)
        return rows

    def _prior_share(self, combinations: Array, noise: Noise) -> Array:
        """Times the transposed combinations, the splines' expected squared bias."""
        solution, prior = self._block.solution, noise.scale * noise.bayesian
        own = self._block.own_priors(noise.priors)
        return (sandwich(solution.posterior, solution.gram, own, prior) @ combinations.T).T

    def variance(self, query: Query, noise: Noise) -> Array:
        variances = []
        for chunk in chunks(query.count, 1 + WORK_ENTRIES // len(self._weights)):
            part = query.take(chunk)
            design = self._block.dense_rows(part)
            bias = np.einsum("ij,ij->i", self._prior_share(design, noise), design)
            variances.append((noise.root(self.matrix(part), self._weights) ** 2).sum(axis=0) + bias)
        return np.concatenate(variances)

    def _covariance(self, rows: Array, combinations: Array, noise: Noise) -> Array:
        bias = self._prior_share(combinations, noise) @ combinations.T
        root = noise.root(rows, self._weights)
        return root.T @ root + bias

    def covariance(self, query: Query, noise: Noise) -> Array:
        return self._covariance(self.matrix(query), self._block.dense_rows(query), noise)

    def coefficient_covariance(self, combinations: Array, noise: Noise) -> Array:
        return self._covariance(combinations @ self._to_coefficients, combinations, noise)
