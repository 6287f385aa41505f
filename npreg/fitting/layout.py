"""Which factor's levels the block solver takes one at a time, and where each column then stands."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import permutations
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.source import RowSource
from npreg.fitting.design import Design
from npreg.linalg.grouped import Layout
from npreg.terms.term import Grouping

#: The block solver's extra steps cost about as much as a dense solve of this many columns.
_OVERHEAD = 80


def block_layout(design: Design, rows: RowSource) -> Layout | None:
    """The cheapest, or None if the dense solver is cheaper still. A factor's groups take every term
    whose levels are nested in its own."""
    groupings = {term.grouping.key: term.grouping for term in design.terms if term.grouping}
    if design.width <= _OVERHEAD or not groupings:
        return None
    nestings = _nestings(groupings, rows)
    layouts = [_layout(design, parents) for parents in nestings.values()]
    best = min(layouts, key=_cost, default=None)
    return best if best and _cost(best) < design.width**3 else None


def _cost(layout: Layout) -> float:
    border = float(np.count_nonzero(layout.positions >= layout.grouped))
    return 3 * layout.grouped * (layout.size + border) ** 2 + border**3 + _OVERHEAD**3


def _nestings(
    groupings: dict[Hashable, Grouping], rows: RowSource
) -> dict[Hashable, dict[Hashable, Array]]:
    """For each factor that can make the groups, the group of each level of those nested in it.

    AR(1) errors tie each row to the one before it, so a series must lie within one group.
    """
    counts = {key: int(grouping.levels.max()) + 1 for key, grouping in groupings.items()}
    pairs = list(permutations(groupings, 2))

    def summarise(chunk: Chunk) -> list[tuple[Any, Any]]:
        levels = {key: grouping.at(chunk.columns) for key, grouping in groupings.items()}
        found: list[tuple[Any, Any]] = []
        for outer, inner in pairs:
            parents = np.full(counts[inner], -1)
            parents[levels[inner]] = levels[outer]
            is_nested = (parents[levels[inner]] == levels[outer]).all()
            found.append(((outer, inner), parents if is_nested else None))
        if chunk.timeline is not None:
            previous = chunk.timeline.previous()
            found += [((k, k), None) for k, own in levels.items() if (own != own[previous]).any()]
        return found

    known: dict[Any, Any] = {(key, key): np.arange(count) for key, count in counts.items()}
    is_asked = pairs or rows.sample.whole.timeline is not None
    for pair, parents in rows.reduce(summarise, rows.survey.rows) if is_asked else ():
        before = known.setdefault(pair, parents)
        if before is None or parents is None:
            known[pair] = None
        else:
            agree = ((before == parents) | (np.minimum(before, parents) < 0)).all()
            known[pair] = np.maximum(before, parents) if agree else None
    return {
        outer: {inner: known[outer, inner] for inner in counts if known[outer, inner] is not None}
        for outer in counts
        if known[outer, outer] is not None
    }


def _layout(design: Design, parents: dict[Hashable, Array]) -> Layout:
    """A level with no rows fits in any group, so it joins those that have the most room."""
    count = max(int(own.max()) for own in parents.values()) + 1
    groups, slots, size = np.full(design.width, -1), np.zeros(design.width, np.intp), 0
    for term, start in zip(design.terms, design.starts):
        if term.grouping is None or term.grouping.key not in parents:
            continue
        own, width = (
            parents[term.grouping.key][term.grouping.levels],
            term.size // len(term.grouping.levels),
        )
        emptiest = np.bincount(own[own >= 0], minlength=count).argsort(kind="stable")
        own[own < 0] = np.resize(emptiest, np.count_nonzero(own < 0))
        order = own.argsort(kind="stable")
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(own)) - own[order].searchsorted(own[order])
        groups[start : start + term.size] = own.repeat(width)
        slots[start : start + term.size] = (
            size + ranks[:, None] * width + np.arange(width)
        ).ravel()
        size += (int(ranks.max()) + 1) * width
    border = count * size + np.cumsum(groups < 0) - 1
    return Layout(count, size, np.where(groups < 0, border, groups * size + slots))
