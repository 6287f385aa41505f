"""Patsy's names and contrasts for the parametric terms, learned from the levels alone."""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from npreg.arrays import Array, Columns
from npreg.formula.coding import Coding
from npreg.limits import MAX_DENSE_COEFFICIENTS
from npreg.terms.parametric import ParametricPart, ParametricTerm

#: Patsy takes as long as a small fit, so its answers are remembered, up to this many columns.
_MOST_REMEMBERED = 100


class _Variable(NamedTuple):
    """All that patsy is told of an expression."""

    key: str
    width: int
    levels: tuple[Any, ...]
    spelling: str  # of the levels: 1, 1.0 and True are equal, but name their columns apart
    contrast: Any

    def sample(self) -> Any:
        if not self.levels:
            return np.zeros((1, self.width))
        levels = list(self.levels)
        return patsy.builtins.C(pd.Series(levels[:1], dtype=object), self.contrast, levels)


def build_parametric(
    terms: list[tuple[str, ...]],
    columns: Columns,
    codings: dict[str, Coding],
    contrasts: dict[str, Any],
) -> ParametricPart:
    if terms == [()]:
        return ParametricPart.intercept()
    if not terms:
        return ParametricPart((), np.zeros((0, 0)))
    widths = {
        key: len(codings[key].levels) or len(np.atleast_2d(columns[key]))
        for term in terms
        for key in term
    }
    sizes = [math.prod(widths[key] for key in term) for term in terms]
    for term, size in zip(terms, sizes):
        if size > MAX_DENSE_COEFFICIENTS:
            raise ValueError(
                f"{':'.join(term)} has {size:,} coefficients, past the limit of "
                f"{MAX_DENSE_COEFFICIENTS:,}; merge some levels, or leave it out"
            )
    variables = tuple(
        _Variable(key, width, codings[key].levels, repr(codings[key].levels), contrasts.get(key))
        for key, width in widths.items()
    )
    is_plain = sum(sizes) <= _MOST_REMEMBERED and all(v.contrast is None for v in variables)
    built = [
        replace(term, coding=term.coding.copy("K"), centres=tuple(map(np.copy, term.centres)))
        for term in (_remembered_terms if is_plain else _patsy_terms)(tuple(terms), variables)
    ]
    return ParametricPart(tuple(built), _centre(built, columns))


def _patsy_terms(
    terms: tuple[tuple[str, ...], ...], variables: tuple[_Variable, ...]
) -> list[ParametricTerm]:
    """With centres of 0."""
    widths = {variable.key: variable.width for variable in variables}
    categorical = {variable.key for variable in variables if variable.levels}
    samples = {variable.key: variable.sample() for variable in variables}
    described = [patsy.Term([patsy.LookupFactor(key) for key in term]) for term in terms]
    info = patsy.design_matrix_builders(
        [described], lambda: iter([samples]), patsy.EvalEnvironment([])
    )[0]
    built = []
    for term, subterms in info.term_codings.items():
        keys = [factor.name() for factor in term.factors]
        factors = tuple(key for key in keys if key in categorical)
        numerics = tuple(key for key in keys if key not in factors)
        blocks = [_coding(subterm, factors + numerics, widths) for subterm in subterms]
        if sum(block.shape[1] for block in blocks):
            names = tuple(info.column_names[info.term_slices[term]])
            counts = tuple(widths[key] for key in factors)
            centres = tuple(np.zeros(widths[key]) for key in numerics)
            coding = np.hstack(blocks)
            built.append(
                ParametricTerm(term.name(), names, factors, counts, numerics, coding, centres)
            )
    return built


_remembered_terms = lru_cache(maxsize=64)(_patsy_terms)


def _coding(subterm: Any, keys: tuple[str, ...], widths: dict[str, int]) -> Array:
    """From our columns, with the last key fastest, to patsy's, with its first factor fastest."""
    matrices = {key: np.ones((widths[key], 1)) for key in keys}
    for factor in subterm.factors:
        contrast = subterm.contrast_matrices.get(factor)
        key = factor.name()
        matrices[key] = np.eye(widths[key]) if contrast is None else contrast.matrix
    product: Array = np.ones((1, 1))
    for matrix in matrices.values():
        product = np.kron(product, matrix)
    present = [keys.index(factor.name()) for factor in reversed(subterm.factors)]
    absent = [axis for axis in range(len(keys)) if axis not in present]
    order = np.arange(product.shape[1]).reshape([m.shape[1] for m in matrices.values()])
    return product[:, order.transpose(absent + present).ravel()]


def _centre(terms: list[ParametricTerm], columns: Columns) -> Array:
    """Fill in the centres wherever the lower terms can make up for them; return the way back.

    A product of x - mean(x) and z - mean(z) differs from x z by multiples of x, z and 1, so each of
    those must be in the model, for every cell of the term's factors.
    """
    ends = np.cumsum([len(term.names) for term in terms], dtype=int)
    places = {term: np.arange(end - len(term.names), end) for term, end in zip(terms, ends)}
    from_centred = np.eye(sum(map(len, places.values())))
    centred = [term for term in terms if not term.numerics]
    for term in sorted(terms, key=lambda term: len(term.numerics))[len(centred) :]:
        means = [np.atleast_2d(columns[key]).mean(axis=1) for key in term.numerics]
        if len(means) > 1 and term.slots > 1:
            continue
        shares = np.zeros((len(from_centred), len(term.names)))
        for kept in (c for size in range(len(means)) for c in combinations(term.numerics, size)):
            rest = math.prod(mean for key, mean in zip(term.numerics, means) if key not in kept)
            hosts = [
                h
                for h in centred
                if set(h.numerics) == set(kept) and set(h.factors) <= set(term.factors)
            ]
            found = _shares(hosts, term, np.kron(np.eye(term.cells), rest) @ term.coding)
            if found is None:
                break
            shares[np.concatenate([places[host] for host in hosts])] += found
        else:
            for centre, mean in zip(term.centres, means):
                centre[:] = mean
            centred.append(term)
            from_centred[:, places[term]] += shares
    # Shares point only to terms of lower degree, so this series for the inverse ends.
    step = np.eye(len(from_centred)) - from_centred
    degree = max((len(term.numerics) for term in terms), default=0)
    return sum((np.linalg.matrix_power(step, k + 1) for k in range(degree)), np.eye(len(step)))


def _shares(hosts: list[ParametricTerm], term: ParametricTerm, wanted: Array) -> Array | None:
    """How the hosts' columns combine to `wanted` in each cell of `term`, if they can."""
    if not hosts:
        return None
    levels = np.indices(term.level_counts).reshape(len(term.factors), term.cells)
    blocks = []
    for host in hosts:
        cell = np.zeros(term.cells, np.intp)
        for key, count in zip(host.factors, host.level_counts):
            cell = cell * count + levels[term.factors.index(key)]
        blocks.append(host.coding[cell])
    available = np.hstack(blocks)
    shares = np.linalg.lstsq(available, wanted, rcond=None)[0]
    shares[np.abs(shares) < 1e-12 * np.abs(shares).max(axis=0)] = 0
    is_exact = np.abs(available @ shares - wanted) <= 1e-10 * np.abs(wanted).max(axis=0)
    return shares if is_exact.all() else None
