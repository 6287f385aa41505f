"""Copied rows look like noise-free replicates, and would drive any criterion to interpolation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.source import InMemory
from npreg.fitting.problem import Problem

#: Fewer rows say too little, and more cost too much to sort.
_LEAST_ROWS, _LEAST_DISTINCT, _MOST_ROWS = 12, 8, 100_000

#: Rows are copies if at most this share are distinct, and an x comes with at most so many y.
_DISTINCT_SHARE, _RESPONSES_A_PLACE = 0.75, 1.5


def without_copies(problems: Sequence[Problem]) -> tuple[InMemory, int] | None:
    """Each row once, if many rows are exact copies, and the number of times over
    that the whole was copied. The weights are the rows' totals over that number.

    Rows that agree by chance, because x and y are both coarse, are left alone: there, each x
    comes with several different y. Counts agree so often that only whole copies are sure.
    """
    count, likelihood = problems[0].rows.survey.rows, problems[0].likelihood
    if "rho" in likelihood.parameters or not _LEAST_ROWS <= count <= _MOST_ROWS:
        return None
    whole = problems[0].rows.whole
    if whole.frequencies is not None or _distinct(whole.y) > _DISTINCT_SHARE * count:
        return None
    terms: list[Any] = [term for p in problems for term in (*p.smooths, *p.parametric.terms)]
    places = np.zeros(count, np.uint64)
    for key in (key for term in terms for key in term.keys):
        for line in np.atleast_2d(whole.columns[key]):
            places = _mixed(places, line)
    rows = _mixed(_mixed(places, whole.y), whole.less_offset(whole.y))
    most = min(_DISTINCT_SHARE * count, _RESPONSES_A_PLACE * _distinct(places))
    if not _LEAST_DISTINCT <= _distinct(rows) <= most:
        return None
    _, first, copy_of = np.unique(rows, return_index=True, return_inverse=True)
    times = int(np.gcd.reduce(np.bincount(copy_of)))
    if likelihood.family is not None and times == 1:
        return None
    weights = np.bincount(copy_of, whole.weights) / times
    return InMemory(replace(whole.take(first), weights=weights)), times


def count_distinct(ordered: Array) -> int:
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _distinct(values: Array) -> int:
    return count_distinct(np.sort(values))


def _mixed(hashes: Array, values: Array) -> Array:
    mixed = (hashes ^ (values + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))
