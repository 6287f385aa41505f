"""Coordinates for a design in which curves are centred, penalties diagonal, and all identified."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from npreg.arrays import Array
from npreg.fitting.design import Design
from npreg.linalg.dense import independent_columns, product
from npreg.terms.local import LocalTerm
from npreg.terms.parametric import ParametricPart, ParametricTerm
from npreg.terms.spline import SplineTerm


class Curve(NamedTuple):
    label: str
    term: SplineTerm | LocalTerm
    place: slice  # among the design's columns
    coordinates: Array
    lams: Array  # its places among the lambdas


class Parametrisation:
    """The design's coefficients are ``transform @ coordinates``.

    A penalty identifies whatever it touches, so only unpenalised columns can be redundant. Those
    that repeat earlier ones are dropped: parametric terms come first, and so they keep theirs.
    """

    def __init__(self, design: Design, parametric: ParametricPart, gram: Array) -> None:
        self._parametric = parametric
        blocks, penalties, curves = [], [], []
        for piece in design.pieces:
            if isinstance(piece, ParametricTerm):
                blocks.append(piece.coding)
                penalties.append(np.zeros((0, len(piece.names))))
                continue
            for level, label in enumerate(piece.smooth.curve_labels):
                place = design.place(piece.label, level)
                first_lam, first = sum(map(len, penalties)), sum(b.shape[1] for b in blocks)
                lams = first_lam + np.arange(len(piece.frame.penalties))
                curves.append(Curve(label, piece, place, first + np.arange(piece.curve_size), lams))
                blocks.append(_centred(piece, gram[place, place]))
                penalties.append(piece.frame.penalties)
        transform = block_diag(*blocks)
        diagonals = np.zeros((sum(map(len, penalties)), transform.shape[1]))
        for curve in curves:
            diagonals[np.ix_(curve.lams, curve.coordinates)] = curve.term.frame.penalties

        kept = diagonals.sum(axis=0) > 0
        free = transform[:, ~kept]
        free_gram = product(free.T, product(gram, free))
        # What centring leaves of a column that was constant is rounding, not a direction.
        vanished = free_gram.diagonal() <= 1e-14 * (free**2).T @ gram.diagonal()
        kept[~kept] = independent_columns(free_gram * np.outer(~vanished, ~vanished))
        renumbered = np.cumsum(kept) - 1
        self.transform = np.ascontiguousarray(transform[:, kept])
        self.penalties = np.ascontiguousarray(diagonals[:, kept])
        self.identified = kept[: len(parametric.names)]
        self.curves = [
            curve._replace(coordinates=renumbered[curve.coordinates[kept[curve.coordinates]]])
            for curve in curves
        ]

    def parameter_map(self) -> Array:
        """From the design's coefficients to patsy's parameters; NaN rows for the aliased ones."""
        rows = np.zeros((len(self.identified), len(self.transform)))
        if len(rows):
            decode = block_diag(*(np.linalg.pinv(term.coding) for term in self._parametric.terms))
            rows[:, : decode.shape[1]] = self._parametric.uncentre @ (
                decode * self.identified[:, None]
            )
        rows[~self.identified] = np.nan
        return rows


def _centred(term: SplineTerm | LocalTerm, gram: Array) -> Array:
    """Subtracting constants changes no penalty. The first vector stays the constant."""
    vectors, _, constant = term.frame
    if constant is None:
        return vectors
    sums = gram @ constant
    means = sums @ vectors / max(sums @ constant, np.finfo(float).tiny)
    means[0] = 0
    return vectors - np.outer(constant, means)
