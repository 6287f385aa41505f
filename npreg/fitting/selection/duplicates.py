"""Copied rows look like noise-free replicates, and would drive any criterion to interpolation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.source import InMemory
from npreg.fitting.problem import Problem

#: Fewer rows say too little.
_LEAST_ROWS, _LEAST_DISTINCT = 12, 8

#: Rows are copies if at most this share are distinct, and an x comes with at most so many y.
_DISTINCT_SHARE, _RESPONSES_A_PLACE = 0.75, 1.5


def without_copies(problems: Sequence[Problem]) -> tuple[InMemory, int] | None:
    """Each row once, if many rows are exact copies, and the number of times over
    that the whole was copied. The weights are the rows' totals over that number.

    Rows that agree by chance, because x and y are both coarse, are left alone: there, each x
    comes with several different y. Counts agree so often that only whole copies are sure.
    """
    source, likelihood = problems[0].rows, problems[0].likelihood
    count = source.survey.rows
    if "rho" in likelihood.parameters or count < _LEAST_ROWS or source.survey.observations > count:
        return None
    if problems[0].dependence is not None or problems[0].randoms:  # a group's rows may be alike
        return None
    terms: list[Any] = [term for p in problems for term in (*p.smooths, *p.parametric.terms)]
    keys, sample = [key for term in terms for key in term.keys], source.survey.sample
    if not sample:  # saved without its rows, which the fit itself will say
        return None
    responses = np.concatenate([chunk.y for chunk in sample])
    if _distinct(responses) == len(responses):
        return None
    places, rows = np.hstack([_hashes(chunk, keys) for chunk in sample])
    if not _distinct(rows) <= min(len(rows) - 1, _RESPONSES_A_PLACE * _distinct(places)):
        return None
    if len(rows) < count:
        places, rows = np.hstack(source.reduce(lambda chunk: [_hashes(chunk, keys)]))
    most = min(_DISTINCT_SHARE * count, _RESPONSES_A_PLACE * _distinct(places))
    if not _LEAST_DISTINCT <= _distinct(rows) <= most:
        return None
    _, first, copy_of = np.unique(rows, return_index=True, return_inverse=True)
    times, whole = int(np.gcd.reduce(np.bincount(copy_of))), source.whole
    if likelihood.family is not None and times == 1:
        return None
    weights = np.bincount(copy_of, whole.weights) / times
    return InMemory(replace(whole.take(first), weights=weights)), times


def _hashes(chunk: Chunk, keys: list[str]) -> Array:
    """Of each row's predictors, and of those with its response and offset."""
    places = np.zeros(len(chunk.y), np.uint64)
    for key in keys:
        for line in np.atleast_2d(chunk.columns[key]):
            places = _mixed(places, line)
    return np.array([places, _mixed(_mixed(places, chunk.y), chunk.less_offset(chunk.y))])


def _distinct(values: Array) -> int:
    ordered = np.sort(values)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _mixed(hashes: Array, values: Array) -> Array:
    mixed = (hashes ^ (values + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))
