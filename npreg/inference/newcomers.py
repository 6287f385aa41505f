"""Levels that a fit has not seen. They share one copy of a term's coefficients, but their effects
are independent, which matters wherever several points are taken together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.inference.coefficients import covariance_of
from npreg.inference.statistics import Statistics
from npreg.terms.query import Query


class Newcomers(NamedTuple):
    """Of one term, with each point's loads on standard normal variables."""

    columns: Array  # of the design
    shared: Array  # if all were one level
    separate: Any  # sparse, with variables for each level


def newcomers(statistics: Statistics, query: Query) -> Iterator[Newcomers]:
    from scipy import sparse

    for label, identities in query.newcomers.items():
        assert statistics.smoother.block is not None
        design = statistics.smoother.block.design
        place, copies = design.blocks[label].place, design.blocks[label].copies
        width = (place.stop - place.start) // copies
        columns = np.arange(place.stop - width, place.stop)
        units = 1.0 * (np.arange(design.width) == columns[:, None])
        values, vectors = np.linalg.eigh(covariance_of(statistics, units))
        root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
        shared = design.rows(query).to_sparse(design.width)[:, columns] @ root
        levels, codes = np.unique(identities, return_inverse=True)
        places = (codes[:, None] * width + np.arange(width)).ravel()
        starts, shape = np.arange(query.count + 1) * width, (query.count, len(levels) * width)
        yield Newcomers(columns, shared, sparse.csr_array((shared.ravel(), places, starts), shape))


def independence(statistics: Statistics, query: Query, pooling: Any = None) -> Any:
    """What their independence adds to the covariance of the points, or of their combinations."""
    change = 0.0
    for _, shared, separate in newcomers(statistics, query):
        if pooling is not None:
            shared, separate = pooling @ shared, pooling @ separate
        change = change + (separate @ separate.T).toarray() - shared @ shared.T
    return change
