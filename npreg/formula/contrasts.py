"""Patsy's names and contrasts for the parametric terms, learned from the levels alone."""

import math
from copy import copy
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from npreg.arrays import Columns
from npreg.formula.centring import centre
from npreg.formula.coding import Coding
from npreg.limits import MAX_DENSE_COEFFICIENTS, MAX_FACTOR_COEFFICIENTS
from npreg.linalg.matrices import Matrices, matrices
from npreg.terms.parametric import ParametricPart, ParametricTerm

#: Patsy takes as long as a small fit, so its answers are remembered, up to this many columns.
_MOST_REMEMBERED = 100


#: With a term of more columns than this, the codings are held as sparse matrices.
_MOST_DENSE = 300


class _Treatment:
    """Patsy's default contrast by its names alone. The matrix has a shape, and takes no memory."""

    def code_with_intercept(self, levels: list[Any]) -> Any:
        return self._named([f"[{level}]" for level in levels], len(levels))

    def code_without_intercept(self, levels: list[Any]) -> Any:
        return self._named([f"[T.{level}]" for level in levels[1:]], len(levels))

    def _named(self, names: list[str], levels: int) -> Any:
        return patsy.ContrastMatrix(np.broadcast_to(0.0, (levels, len(names))), names)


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
        levels, contrast = list(self.levels), _Treatment if self.contrast is None else self.contrast
        return patsy.builtins.C(pd.Series(levels[:1], dtype=object), contrast, levels)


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
        is_plain = all(contrasts.get(key) is None for key in term)
        if size > (most := MAX_FACTOR_COEFFICIENTS if is_plain else MAX_DENSE_COEFFICIENTS):
            raise ValueError(
                f"{':'.join(term)} has {size:,} coefficients, past the limit of {most:,}; "
                + ("merge some levels" if is_plain else "use the default contrast")
                + ", or leave it out"
            )
    is_sparse = max(sizes) > _MOST_DENSE
    variables = tuple(
        _Variable(key, width, codings[key].levels, repr(codings[key].levels), contrasts.get(key))
        for key, width in widths.items()
    )
    is_plain = sum(sizes) <= _MOST_REMEMBERED and all(v.contrast is None for v in variables)
    built = [
        replace(term, coding=copy(term.coding), centres=tuple(map(np.copy, term.centres)))
        for term in (_remembered_terms if is_plain else _patsy_terms)(
            tuple(terms), variables, is_sparse
        )
    ]
    return ParametricPart(tuple(built), centre(built, columns, matrices(is_sparse)))


def _patsy_terms(
    terms: tuple[tuple[str, ...], ...], variables: tuple[_Variable, ...], is_sparse: bool
) -> list[ParametricTerm]:
    """With centres of 0."""
    named, kind = {variable.key: variable for variable in variables}, matrices(is_sparse)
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
        blocks = [
            _coding(subterm, [named[key] for key in factors + numerics], kind)
            for subterm in subterms
        ]
        if sum(block.shape[1] for block in blocks):
            names = tuple(info.column_names[info.term_slices[term]])
            counts = tuple(widths[key] for key in factors)
            centres = tuple(np.zeros(widths[key]) for key in numerics)
            coding = kind.hstack(blocks)
            built.append(
                ParametricTerm(term.name(), names, factors, counts, numerics, coding, centres)
            )
    return built


_remembered_terms = lru_cache(maxsize=64)(_patsy_terms)


def _coding(subterm: Any, variables: list[_Variable], kind: Matrices) -> Any:
    """From our columns, with the last key fastest, to patsy's, with its first factor fastest."""
    keys = [variable.key for variable in variables]
    parts = [kind.of(np.ones((variable.width, 1))) for variable in variables]
    for factor in subterm.factors:
        place, contrast = keys.index(factor.name()), subterm.contrast_matrices.get(factor)
        if variables[place].contrast is None:
            count = variables[place].width if contrast is None else contrast.matrix.shape[1]
            parts[place] = kind.eye(variables[place].width)[:, variables[place].width - count :]
        else:
            parts[place] = kind.of(contrast.matrix)
    product = reduce(kind.kron, parts, kind.eye(1))
    present = [keys.index(factor.name()) for factor in reversed(subterm.factors)]
    absent = [axis for axis in range(len(keys)) if axis not in present]
    order = np.arange(product.shape[1]).reshape([m.shape[1] for m in parts])
    return product[:, order.transpose(absent + present).ravel()]
