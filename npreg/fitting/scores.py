"""The scores x w e of a penalised fit, added up by cluster or over time.

With V the posterior and S_j a term's penalty, V S_j V spans the directions in which that term's
lambda moves the fit. Both the noise that its smoothing must not follow, and the share of their own
errors that clusters lose to the fit, are measured along those.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.dependence import Clustering, summing, windows
from npreg.linalg.covariance import WORK_ENTRIES
from npreg.linalg.grouped import Layout, blocks_of
from npreg.parallel import chunks
from npreg.terms.options import Setting, Smooth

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
        rows, weights = block.scores(chunk)
        by_unit = clustering.summing(weights * chunk.own(errors), chunk)
        return (by_unit.tocsr() @ rows.to_sparse(design.width)).tocsr()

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


def _directions(block: PenalisedSmoother, settings: Sequence[Setting], most: int) -> Array:
    """Columns D for which DD' is a multiple of V S V, or is so on average. With no penalty, the
    information of the term's own columns stands for S."""
    from scipy import sparse

    lams, width = {s.name: s.held or 0.0 for s in settings}, block.design.width
    roots = penalty_roots(block, lams)
    if top := max(lams.values()):
        root = sparse.vstack([own * np.sqrt(lams[name] / top) for name, own in roots.items()])
    else:
        columns = np.unique(np.concatenate([own.indices for own in roots.values()]))
        entries = np.sqrt(block.solution.gram.diagonal()[columns])
        root = sparse.csr_array(
            (entries, columns, np.arange(len(columns) + 1)), (len(columns), width)
        )
    count, most = root.shape[0], min(most, 1 + WORK_ENTRIES // width)
    mixes = np.eye(count) if count <= most else np.random.default_rng(0).normal(size=(count, most))
    directions = block.solution.posterior @ (root.T @ mixes)
    return directions / (np.abs(directions).max() or 1.0)


def _fixed_columns(block: PenalisedSmoother) -> Array:
    """A column of 1, with 0 for the random effects. Those are part of the errors, and so what they
    take of a cluster's rows is not lost."""
    is_fixed = np.ones((block.design.width, 1))
    for term in block.problem.randoms:
        is_fixed[block.design.blocks[term.label].place] = 0
    return is_fixed


class Leverages:
    """How much of its own error each cluster loses to one term. If a cluster's rows are all at one
    place, this is exact."""

    def __init__(self, block: PenalisedSmoother, term: Smooth[Any], clustering: Clustering) -> None:
        self.block, self.term, self.clustering = block, term, clustering
        self._own = own = block.of(term.predictor)
        self._directions = _directions(own, term.settings(), _LEVERAGE_DIRECTIONS).T.copy()
        self.is_fixed = is_fixed = _fixed_columns(block)
        units, width, length = np.arange(clustering.units), block.design.width, clustering.lags + 1
        most = min(_MOST_LEVERAGES, 1 + WORK_ENTRIES // width)
        self._runs, bundles = units // length, units // max(length, -(-len(units) // most))
        # Signs make the products of different clusters in one bundle cancel.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], self._runs[-1] + 1)[self._runs]

        def summarise(chunk: Chunk) -> tuple[Any, ...]:
            codes, weights = chunk.own(clustering.codes), own.working_at(chunk).weights
            (rows, loads), moves = own.scores(chunk), self._moves(chunk)
            plain = moves if is_fixed.all() else self._moves(chunk, is_fixed.T)
            sparse, loads, places = rows.to_sparse(width), loads * signs[codes], bundles[codes]
            pulls = (summing(places, loads * line, most).tocsr() @ sparse for line in moves)
            total = np.bincount(places, weights * (moves * plain).sum(axis=0), most)
            return total, np.bincount(places, weights, most), *pulls

        total, weights, *sums = block.problem.rows.reduce(summarise, block.design.chunk_rows)
        pulls = (is_fixed * line.toarray().T for line in sums)
        fitted = sum(np.einsum("ij,ij->j", p, block.solution.posterior @ p) for p in pulls)
        kept = np.clip(1 - fitted / np.maximum(total, 1e-300), _LEAST_KEPT, 1)
        self._kept, self.mean_kept = kept[bundles], float(np.average(kept, weights=weights))

    def _moves(self, chunk: Chunk, mask: Array | float = 1.0) -> Array:
        rows = self._own.design.at(chunk)
        return np.array([rows.times(direction) for direction in mask * self._directions])

    def kept(self, chunk: Chunk) -> Array:
        """By row, 1 less its cluster's leverage."""
        return self._kept[chunk.own(self.clustering.codes)]

    def along(self, errors: Array) -> Array:
        """The part of each cluster's errors that has the shape in which the term can move there."""
        rows, count = self.block.problem.rows, self._runs[-1] + 1
        firsts, seconds = np.triu_indices(len(self._directions))

        def summarise(chunk: Chunk) -> tuple[Array, Array]:
            runs, moves = self._runs[chunk.own(self.clustering.codes)], self._moves(chunk)
            weighted, own = moves * self._own.working_at(chunk).weights, chunk.own(errors)
            products = [
                np.bincount(runs, weighted[a] * moves[b], count) for a, b in zip(firsts, seconds)
            ]
            return np.array(products), np.array(
                [np.bincount(runs, line * own, count) for line in weighted]
            )

        products, pulls = rows.reduce(summarise, rows.survey.rows)
        sizes = np.maximum(products[firsts == seconds].sum(axis=0), 1e-300)
        overlap = (2 - (firsts == seconds)) @ (products / sizes) ** 2
        shares = pulls / sizes / np.maximum(overlap, 1e-300)

        def part(chunk: Chunk) -> Array:
            runs = self._runs[chunk.own(self.clustering.codes)]
            return (self._moves(chunk) * shares[:, runs]).sum(axis=0)

        return rows.map(part)


def left_out_errors(errors: Array, leverages: Sequence[Leverages]) -> Array:
    """About the residuals of the fits that omit a cluster each (Bell and McCaffrey 2002). A term
    takes only errors of its own shape, so that one between clusters leaves those within alone."""
    problem, parts = leverages[0].block.problem, list[tuple[Leverages, Array]]()
    if problem.is_categorical:  # a row's score is then scaled as a whole
        return problem.rows.map(lambda c: c.own(errors) / np.min([k.kept(c) for k in leverages], 0))
    for own in sorted(leverages, key=lambda own: own.mean_kept):
        rest = problem.rows.map(lambda c: c.own(errors) - sum(c.own(part) for _, part in parts))
        parts.append((own, own.along(rest)))
    return problem.rows.map(
        lambda c: c.own(errors) + sum(c.own(part) * (1 / own.kept(c) - 1) for own, part in parts)
    )


def noise_scales_of(
    leverages: Leverages, errors: Array, parts: Iterable[list[str]]
) -> Iterator[float]:
    """For each set of a term's curves, the scale times their design effect: with the meat M,
    tr(VSV M) / tr(VSV X'WX).

    At this scale, REML's equation for lambda is unbiased under the dependence, and Mallows' Cp has
    the slope of the cross-validation that leaves out whole clusters.
    """
    block, settings = leverages.block, leverages.term.settings()
    scaled = block.problem.rows.map(
        lambda chunk: chunk.own(errors) / np.sqrt(leverages.kept(chunk))
    )
    meat = dependent_meat(block, leverages.clustering, scaled)
    for curves in map(set, parts):
        directions = _directions(
            block, [s for s in settings if s.curve in curves], _MOST_DIRECTIONS
        )
        own = leverages.is_fixed * directions
        plain = np.vdot(own, block.solution.gram @ directions)
        yield float(np.vdot(own, meat @ own) / plain) if plain > 0 else 0.0
