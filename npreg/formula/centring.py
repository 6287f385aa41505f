"""Centring the numbers in parametric terms, and the way back to patsy's parameters."""

import math
from itertools import combinations
from typing import Any

import numpy as np

from npreg.arrays import Columns
from npreg.linalg.matrices import Matrices
from npreg.terms.parametric import ParametricTerm


def centre(terms: list[ParametricTerm], columns: Columns, matrices: Matrices) -> Any:
    """Fill in the centres wherever the lower terms can make up for them; return the way back.

    A product of x - mean(x) and z - mean(z) differs from x z by multiples of x, z and 1, so each of
    those must be in the model, for every cell of the term's factors.
    """
    ends = np.cumsum([len(term.names) for term in terms], dtype=int)
    places = {term: np.arange(end - len(term.names), end) for term, end in zip(terms, ends)}
    identity = matrices.eye(ends[-1])
    centred, step = [term for term in terms if not term.numerics], 0 * identity
    for term in sorted(terms, key=lambda term: len(term.numerics))[len(centred) :]:
        means = [np.atleast_2d(columns[key]).mean(axis=1) for key in term.numerics]
        if len(means) > 1 and term.slots > 1:
            continue
        shares = 0 * identity[:, places[term]]
        for kept in (c for size in range(len(means)) for c in combinations(term.numerics, size)):
            rest = math.prod(mean for key, mean in zip(term.numerics, means) if key not in kept)
            hosts = [
                h
                for h in centred
                if set(h.numerics) == set(kept) and set(h.factors) <= set(term.factors)
            ]
            wanted = matrices.kron(matrices.eye(term.cells), np.atleast_2d(rest)) @ term.coding
            if (found := _shares(hosts, term, wanted, matrices) if hosts else None) is None:
                break
            shares = shares + identity[:, np.hstack([places[host] for host in hosts])] @ found
        else:
            for origin, mean in zip(term.centres, means):
                origin[:] = mean
            centred.append(term)
            step = step - shares @ identity[places[term]]
    # Shares point only to terms of lower degree, so this series for the inverse ends.
    inverse = identity
    for _ in range(max(len(term.numerics) for term in terms)):
        inverse = identity + step @ inverse
    return inverse


def _shares(
    hosts: list[ParametricTerm], term: ParametricTerm, wanted: Any, matrices: Matrices
) -> Any:
    """How the hosts' columns combine to `wanted` in each cell of `term`; None if they cannot."""
    levels = np.indices(term.level_counts).reshape(len(term.factors), term.cells)
    blocks = []
    for host in hosts:
        cell = np.zeros(term.cells, np.intp)
        for key, count in zip(host.factors, host.level_counts):
            cell = cell * count + levels[term.factors.index(key)]
        blocks.append(host.coding[cell])
    available = matrices.hstack(blocks)
    if isinstance(available, np.ndarray):
        shares = np.linalg.lstsq(available, wanted, rcond=None)[0]
        shares[np.abs(shares) < 1e-12 * np.abs(shares).max(axis=0)] = 0
        is_exact = np.abs(available @ shares - wanted) <= 1e-10 * np.abs(wanted).max(axis=0)
        return shares if is_exact.all() else None
    # Under treatment codings, a column's first cell holds only it and columns of lower order.
    firsts = np.ravel(available.argmax(axis=0))
    shares = wanted[firsts]
    for _ in term.factors:
        shares = shares + (wanted - available @ shares)[firsts]
    return shares if abs(available @ shares - wanted).max() <= 1e-10 * abs(wanted).max() else None
