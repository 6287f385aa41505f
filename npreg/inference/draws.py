"""Draws of a functional from its posterior, which is normal but for any shapes."""

import numpy as np

from npreg.arrays import Array
from npreg.inference.coefficients import covariance_of
from npreg.inference.functionals import Functional
from npreg.inference.newcomers import newcomers
from npreg.inference.shaped_posterior import shaped_posterior
from npreg.limits import MAX_DENSE_COEFFICIENTS, MAX_MATRIX_ENTRIES


def posterior_draws(found: Functional, size: int, random: np.random.Generator) -> Array:
    """A row a point. The points are drawn, or if they are fewer, the coefficients they use."""
    query, statistics = found.query, found.statistics
    if query.count * size > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"{size:,} draws at {query.count:,} points are past the limit of "
            f"{MAX_MATRIX_ENTRIES:,} values; take them in batches"
        )
    block, used = statistics.smoother.block, np.arange(query.count)
    shaped = shaped_posterior(statistics)
    if block is not None and not statistics.problem.locals:
        rows = block.design.rows(query).to_sparse(block.design.width)
        touched = np.unique(rows.indices)
        used = np.union1d(touched, shaped.columns) if shaped else min(used, touched, key=len)
    if len(used) > MAX_DENSE_COEFFICIENTS:
        raise ValueError(
            f"these draws need the covariance of {len(used):,} values, past the limit of "
            f"{MAX_DENSE_COEFFICIENTS:,}; ask for fewer points"
        )
    if is_direct := len(used) == query.count and not shaped:
        covariance = found.covariance(np.arange(query.count))
    else:
        units = np.arange(rows.shape[1]) == used[:, None]
        covariance = covariance_of(statistics, units.astype(float))
    sds = np.sqrt(np.nan_to_num(covariance.diagonal()).clip(1e-300))
    values, vectors = np.linalg.eigh(np.nan_to_num(covariance) / np.outer(sds, sds))
    root = sds[:, None] * (vectors * np.sqrt(values.clip(0))) @ vectors.T  # free of their signs
    noise = root @ random.standard_normal((len(used), size))
    if is_direct:
        return found.values[:, None] + noise
    draws = found.values[:, None]
    if shaped:
        basis, weights = shaped.moves(noise[used.searchsorted(shaped.columns)], random)
        noise += basis[used] @ weights
    for columns, _, separate in newcomers(statistics, query):
        noise[np.isin(used, columns)] = 0
        draws = draws + separate @ random.standard_normal((separate.shape[1], size))
    return draws + rows[:, used] @ noise
