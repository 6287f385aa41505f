"""Copied rows look like noise-free replicates, and would drive any criterion to interpolation."""

from dataclasses import replace

import numpy as np

from npreg.arrays import Array
from npreg.fitting.problem import Problem

_MOST_ROWS_CHECKED = 100_000


def without_copies(problem: Problem) -> tuple[Problem, int] | None:
    """The problem with each row once, if many rows are exact copies, and the number of times over
    that the whole was copied. Its weights are the rows' totals over that number.

    Rows that agree by chance, because x and y are both coarse, are left alone: there, each x
    comes with several different y. Counts agree so often that only whole copies are sure.
    """
    count = len(problem.y)
    if problem.timeline or not 12 <= count <= _MOST_ROWS_CHECKED:
        return None
    if _distinct(problem.y) > 0.75 * count:
        return None
    keys = [key for term in problem.smooths for key in term.keys]
    keys += [key for term in problem.parametric.terms for key in term.keys]
    places = np.zeros(count, np.uint64)
    for key in keys:
        for line in np.atleast_2d(problem.columns[key]):
            places = _mixed(places, line)
    rows = _mixed(_mixed(places, problem.y), problem.less_offset(problem.y))
    distinct = _distinct(rows)
    if not 8 <= distinct <= min(0.75 * count, 1.5 * _distinct(places)):
        return None
    _, first, copy_of = np.unique(rows, return_index=True, return_inverse=True)
    times = int(np.gcd.reduce(np.bincount(copy_of)))
    if problem.family is not None and times == 1:
        return None
    merged = replace(
        problem,
        columns={key: column.take(first, axis=-1) for key, column in problem.columns.items()},
        y=problem.y[first],
        weights=np.bincount(copy_of, problem.weights) / times,
        offset=None if problem.offset is None else problem.offset[first],
    )
    return merged, times


def count_distinct(ordered: Array) -> int:
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _distinct(values: Array) -> int:
    return count_distinct(np.sort(values))


def _mixed(hashes: Array, values: Array) -> Array:
    mixed = (hashes ^ (values + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))
