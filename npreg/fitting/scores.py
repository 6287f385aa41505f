"""The scores x w e of a penalised fit, added up by cluster or over time.

With V the posterior and S_j a term's penalty, V S_j V spans the directions in which that term's
lambda moves the fit. Both the noise that its smoothing must not follow, and the share of their own
errors that clusters lose to the fit, are measured along those.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.dependence import Clustering, windows
from npreg.linalg.covariance import WORK_ENTRIES
from npreg.linalg.grouped import Layout, blocks_of
from npreg.parallel import chunks
from npreg.terms.options import Smooth

if TYPE_CHECKING:
    from npreg.fitting.penalised_smoother import PenalisedSmoother

#: Beyond so many directions, random combinations stand for them all: for the noise, and for the
#: clusters' leverages, which cost a pass over the rows each and hardly differ between directions.
_MOST_DIRECTIONS, _LEVERAGE_DIRECTIONS = 200, 6

#: More clusters than this share their leverages in bundles. Those are then small.
_MOST_LEVERAGES = 400

#: A cluster counts as keeping at least this share of its error, since rounding is all that is left.
_LEAST_KEPT = 1e-3

#: A meat of up to so many columns is multiplied out, if it has more units than that.
_SMALL = 1000


class Factored(NamedTuple):
    """The matrix F'KF, for a sparse F with a row a unit, and Bartlett's weights K."""

    factor: Any
    lags: int = 0

    def __matmul__(self, right: Array) -> Array:
        parts = chunks(right.shape[-1], 1 + WORK_ENTRIES // self.factor.shape[0])
        if right.ndim > 1 and len(parts) > 1:
            return np.hstack([self @ right[:, part] for part in parts])
        rooted = windows(self.factor @ right, self.lags)
        return self.factor.T @ windows(rooted, self.lags, padding=False)

    def blocks(self, layout: Layout) -> Array:
        """With a row for each pair of a unit and a group, the product has nothing else."""
        from scipy import sparse

        (units, width), lags = self.factor.shape, self.lags
        sums = sparse.diags(
            [(lags + 1) ** -0.5] * (lags + 1), -np.arange(lags + 1), (units + lags, units)
        )
        root = sparse.coo_array(sums @ self.factor)
        places = layout.positions[root.col]
        own = places < layout.grouped
        pairs = root.row[own].astype(np.int64) * layout.groups + places[own] // layout.size
        rows = np.unique(pairs, return_inverse=True)[1]
        apart = sparse.csr_array((root.data[own], (rows, root.col[own])), (len(rows) + 1, width))
        return blocks_of(apart.T @ apart, layout)


def score_sums(block: PenalisedSmoother, clustering: Clustering, errors: Array) -> Any:
    """X'W `errors`, with a sparse row for each unit."""
    design = block.design

    def summarise(chunk: Chunk) -> Any:
        loads = block.working_at(chunk).weights * chunk.own(errors)
        rows = design.at(chunk).to_sparse(design.width)
        return (clustering.summing(loads, chunk.place).tocsr() @ rows).tocsr()

    return block.problem.rows.reduce(summarise, design.chunk_rows)


def dependent_meat(
    block: PenalisedSmoother, clustering: Clustering, errors: Array
) -> Factored | Array:
    meat, width = (
        Factored(score_sums(block, clustering, errors), clustering.lags),
        block.design.width,
    )
    is_smaller = width**2 <= meat.factor.nnz or width <= min(clustering.units, _SMALL)
    return meat @ np.eye(width) if is_smaller else meat


def penalty_roots(block: PenalisedSmoother, names: Mapping[str, float]) -> dict[str, Any]:
    """For each of these lambdas, the sparse root of its penalty in the design's columns."""
    from scipy import sparse

    roots: dict[str, list[Any]] = {}
    for own in block.design.blocks.values():
        for name, root in zip(own.lambdas, own.space.roots):
            if name in names:
                size, count = len(own.space.null_space), root.values.shape[1]
                starts = own.place.start + size * np.arange(own.copies).repeat(count)
                whole = root.take(np.tile(np.arange(count), own.copies)).shifted(starts)
                roots.setdefault(name, []).append(whole.to_sparse(block.design.width))
    return {name: sparse.csr_array(sparse.vstack(parts)) for name, parts in roots.items()}


def _directions(block: PenalisedSmoother, term: Smooth[Any], most: int) -> Array:
    """Columns D for which DD' is a multiple of V S V, or is so on average."""
    from scipy import sparse

    lams = {setting.name: setting.held or 0.0 for setting in term.settings()}
    top, roots = max(lams.values()), penalty_roots(block, lams)
    root = sparse.vstack([r * np.sqrt(lams[k] / top if top else 1) for k, r in roots.items()])
    count, most = root.shape[0], min(most, 1 + WORK_ENTRIES // block.design.width)
    mixes = np.eye(count) if count <= most else np.random.default_rng(0).normal(size=(count, most))
    directions = block.solution.posterior @ (root.T @ mixes)
    return directions / np.abs(directions).max()


def kept_shares(block: PenalisedSmoother, term: Smooth[Any], clustering: Clustering) -> Array:
    """By row, 1 less its cluster's leverage along a term. If a cluster's rows are all at one place,
    this is exactly what its residuals keep of its error."""
    most = min(_MOST_LEVERAGES, 1 + WORK_ENTRIES // block.design.width)
    bundles = clustering.bundled(most)
    fitted, total = np.zeros((2, bundles.units))
    # Signs make the products of different clusters in one bundle cancel.
    runs = clustering.codes // (clustering.lags + 1)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], runs.max() + 1)[runs]
    for direction in _directions(block, term, _LEVERAGE_DIRECTIONS).T:
        moves = block.on_rows(np.ascontiguousarray(direction))
        pulls = score_sums(block, bundles, moves * signs).toarray().T
        fitted += np.einsum("ij,ij->j", pulls, block.solution.posterior @ pulls)
        total += np.bincount(bundles.codes, block.working.weights * moves**2)
    return np.clip(1 - fitted / np.maximum(total, 1e-300), _LEAST_KEPT, 1)[bundles.codes]


def noise_scale(
    block: PenalisedSmoother, term: Smooth[Any], clustering: Clustering, errors: Array
) -> float:
    """tr(VSV M) / tr(VSV X'WX), for the meat M: the scale times the term's design effect.

    At this scale, REML's equation for the term's lambda is unbiased under the dependence, and
    Mallows' Cp has the slope of the cross-validation that leaves out whole clusters.
    """
    directions = _directions(block, term, _MOST_DIRECTIONS)
    meat = dependent_meat(block, clustering, errors / np.sqrt(kept_shares(block, term, clustering)))
    plain = np.vdot(directions, block.solution.gram @ directions)
    return float(np.vdot(directions, meat @ directions) / plain) if plain > 0 else 0.0
