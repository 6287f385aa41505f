"""The table of smooth terms, with a test that each is zero."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.results.comparison import Comparison, compare
from npreg.results.statistics import FitStatistics
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.query import Part, Query

#: Wood's test needs dense matrices of the order of K.
_LARGEST_WALD_BASIS = 1200


def term_table(results: FitStatistics) -> pd.DataFrame:
    rows, block, gram = {}, results._smoother.block, None
    for term in results._problem.smooths:
        for level, label in enumerate(term.curve_labels):
            edf, reference = results._smoother.curves[label]
            place = block.design.place(term.label, level) if block else slice(0, 0)
            is_spline = isinstance(term.options, SplineOptions)
            if (
                block
                and is_spline
                and (place.stop - place.start <= _LARGEST_WALD_BASIS or term.levels)
            ):
                if gram is None:
                    working = block.working
                    gram = block.design.gram(working.weights, working.weights, 0, working.whitening)
                test = _wood_test(results, term, place, gram[place, place], reference)
            else:
                test = _drop_test(results, term)
            rows[label] = edf, *test
    return pd.DataFrame.from_dict(rows, "index", float, ["edf", "ref_df", "statistic", "pvalue"])


def _drop_test(results: FitStatistics, term: Smooth[Any]) -> Comparison:
    problem = results._problem
    others = tuple(other for other in problem.smooths if other is not term)
    written = results._fit.written.smooths[problem.smooths.index(term)]
    return compare(results, problem.parametric, others, [term.label] * written.options.is_selected)


def _wood_test(
    results: FitStatistics, term: Smooth[Any], place: slice, gram: Array, rank: float
) -> Comparison:
    """Wood (2013, Biometrika 100): a Wald test through a pseudo-inverse of fractional rank."""
    block = results._smoother.block
    assert block is not None
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-12 * values[-1]
    root = np.zeros((kept.sum(), block.design.width))
    root[:, place] = (vectors[:, kept] * np.sqrt(values[kept])).T
    if (centring := block.centring(Query({}, 0, part=Part(term.label)))) is not None:
        root -= np.outer(root.sum(axis=1), centring)
    covariance = results._smoother.coefficient_covariance(root, results._noise)
    if not np.isfinite(covariance).all() or not len(root):
        return Comparison(rank, np.nan, np.nan)
    curve = root @ block.coefficients
    if curve @ curve <= results._rounding:
        return Comparison(rank, 0.0, 1.0)
    variances, directions = np.linalg.eigh(covariance)
    available = int((variances > 1e-13 * variances[-1]).sum())
    if available == 0:
        return Comparison(rank, np.inf, 0.0)
    z = (curve @ directions)[::-1][:available] / np.sqrt(variances[::-1][:available])
    rank = float(np.clip(rank, 1, available))
    whole, fraction = int(rank), rank % 1
    wald, cross = z[:whole] @ z[:whole], 0.0
    if fraction:
        wald += fraction * z[whole] ** 2
        cross = np.sqrt(2 * fraction * (1 - fraction)) * z[whole - 1] * z[whole]
    # The sign of the cross term is arbitrary, so both are averaged.
    pvalue = results._tail(np.array([wald - cross, wald + cross]), rank).mean()
    return Comparison(rank, wald / rank if results.use_t else wald, float(pvalue))
