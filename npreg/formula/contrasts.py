"""Patsy's names and contrasts for the parametric terms, learned from the levels alone."""

import math
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from npreg.arrays import Array, Columns
from npreg.formula.coding import Coding
from npreg.limits import MAX_DENSE_COEFFICIENTS
from npreg.terms.parametric import ParametricPart, ParametricTerm, row_products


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
    for term in terms:
        if (size := math.prod(widths[key] for key in term)) > MAX_DENSE_COEFFICIENTS:
            raise ValueError(
                f"{':'.join(term)} has {size:,} coefficients, past the limit of "
                f"{MAX_DENSE_COEFFICIENTS:,}; merge some levels, or leave it out"
            )
    samples = {key: _sample(codings[key], widths[key], contrasts.get(key)) for key in widths}
    described = [patsy.Term([patsy.LookupFactor(key) for key in term]) for term in terms]
    info = patsy.design_matrix_builders(
        [described], lambda: iter([samples]), patsy.EvalEnvironment([])
    )[0]
    built = []
    for term, subterms in info.term_codings.items():
        keys = [factor.name() for factor in term.factors]
        factors = tuple(key for key in keys if codings[key].kind == "category")
        numerics = tuple(key for key in keys if key not in factors)
        blocks = [_coding(subterm, factors + numerics, widths) for subterm in subterms]
        if sum(block.shape[1] for block in blocks):
            names = tuple(info.column_names[info.term_slices[term]])
            counts = tuple(widths[key] for key in factors)
            centres = np.zeros(math.prod(widths[key] for key in numerics))
            coding = np.hstack(blocks)
            built.append(
                ParametricTerm(term.name(), names, factors, counts, numerics, coding, centres)
            )
    return ParametricPart(tuple(built), _centre(built, columns))


def _sample(coding: Coding, width: int, contrast: Any) -> Any:
    if coding.kind != "category":
        return np.zeros((1, width))
    levels = list(coding.levels)
    return patsy.builtins.C(pd.Series(levels[:1], dtype=object), contrast, levels)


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
    """Fill in the centres that the purely categorical terms can absorb; return the way back."""
    ends = np.cumsum([len(term.names) for term in terms], dtype=int)
    places = [np.arange(end - len(term.names), end) for term, end in zip(terms, ends)]
    uncentre = np.eye(sum(map(len, places)))
    for term, place in zip(terms, places):
        hosts = [
            (host, host_place)
            for host, host_place in zip(terms, places)
            if not host.numerics and set(host.factors) <= set(term.factors)
        ]
        if not term.numerics or not hosts:
            continue
        means = reduce(row_products, (np.atleast_2d(columns[key]) for key in term.numerics))
        means = means.mean(axis=1)
        shift = np.kron(np.eye(term.cells), means) @ term.coding
        available = np.hstack([_on_cells(host, term) for host, _ in hosts])
        shares = np.linalg.lstsq(available, shift, rcond=None)[0]
        if (np.abs(available @ shares - shift) <= 1e-10 * np.abs(shift).max(axis=0)).all():
            term.centres[:] = means
            shares[np.abs(shares) < 1e-12 * np.abs(shares).max(axis=0)] = 0
            uncentre[np.ix_(np.concatenate([p for _, p in hosts]), place)] = -shares
    return uncentre


def _on_cells(host: ParametricTerm, term: ParametricTerm) -> Array:
    """The columns of `host` in each cell of `term`."""
    levels = np.indices(term.level_counts).reshape(len(term.factors), term.cells)
    cell = np.zeros(term.cells, np.intp)
    for key, count in zip(host.factors, host.level_counts):
        cell = cell * count + levels[term.factors.index(key)]
    return host.coding[cell]
