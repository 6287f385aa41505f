"""The terms of a categorical response: each belongs to one of several linear predictors."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from npreg.linalg.matrices import matrices
from npreg.terms.options import Smooth
from npreg.terms.parametric import ParametricPart


def with_thresholds(parametric: ParametricPart, levels: Sequence[Any]) -> ParametricPart:
    """They take the intercept's place, and what it made up for when the numbers were centred."""
    (constant,), labels = (
        ParametricPart.intercept().terms,
        map("{0[0]}|{0[1]}".format, pairwise(levels)),
    )
    cuts = [replace(constant, label=k, names=(k,), predictor=j) for j, k in enumerate(labels, 1)]
    kind, first = (
        matrices(not isinstance(parametric.uncentre, np.ndarray)),
        parametric.has_intercept,
    )
    uncentre = kind.block_diag([kind.eye(len(cuts)), parametric.uncentre[first:, first:]])
    if first:
        is_cut = kind.of(1.0 * (np.arange(uncentre.shape[0]) < len(cuts))[:, None])
        shares = kind.hstack([kind.of(np.zeros((1, len(cuts)))), parametric.uncentre[:1, 1:]])
        uncentre = uncentre - is_cut @ shares
    return ParametricPart((*cuts, *parametric.terms[first:]), uncentre, len(levels))


def for_each_level(
    parametric: ParametricPart, smooths: Sequence[Smooth[Any]], suffixes: Sequence[str]
) -> tuple[ParametricPart, tuple[Smooth[Any], ...]]:
    """A copy of every term for each predictor."""
    terms = [
        replace(t, label=t.label + end, names=tuple(k + end for k in t.names), predictor=j)
        for j, end in enumerate(suffixes)
        for t in parametric.terms
    ]
    kind = matrices(not isinstance(parametric.uncentre, np.ndarray))
    uncentre = kind.block_diag([parametric.uncentre] * len(suffixes))
    copies = (
        replace(t, label=t.label + end, predictor=j)
        for j, end in enumerate(suffixes)
        for t in smooths
    )
    return ParametricPart(tuple(terms), uncentre, len(suffixes)), tuple(copies)
