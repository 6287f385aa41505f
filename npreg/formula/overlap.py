"""What a smooth term leaves to the others, so that each means what its label says."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from npreg.arrays import Columns
from npreg.formula.coding import Coding
from npreg.terms.options import Smooth, SplineOptions

#: A numeric by= lies far from 0 at this many standard deviations: its products with the basis then
#: repeat the basis itself to 6 digits. At the second distance they do to 10, and cannot be fitted.
_FAR, _TOO_FAR = 1e3, 1e5


def with_level_effects(
    terms: list[tuple[str, ...]], smooths: tuple[Smooth[Any], ...], columns: Columns
) -> list[tuple[str, ...]]:
    """Each level's curve is centred, so its level needs a term. One is added if none has it."""
    terms = list(terms)
    for by in dict.fromkeys(term.options.by for term in smooths if term.levels):
        factors = [t for t in terms if t and all(columns[key].dtype.kind == "i" for key in t)]
        if (by,) not in terms and not any(_determine(keys, by, columns) for keys in factors):
            terms.append((by,))
    return terms


def _determine(keys: tuple[str, ...], by: str, columns: Columns) -> bool:
    codes = [columns[key] for key in keys]
    cells = np.ravel_multi_index(codes, [line.max() + 1 for line in codes])
    seen = np.zeros(cells.max() + 1, np.intp)
    seen[cells] = columns[by]
    return bool((seen[cells] == columns[by]).all())


def without_overlap(
    smooths: tuple[Smooth[Any], ...], codings: dict[str, Coding], columns: Columns
) -> tuple[Smooth[Any], ...]:
    splines = [term for term in smooths if type(term.options) is SplineOptions]
    overlapping = [term for term in splines if len(term.keys) > 1]
    return tuple(_beside(t, splines, codings, columns) if t in overlapping else t for t in smooths)


def _margins(term: Smooth[SplineOptions]) -> list[tuple[str, float | None]]:
    return list(zip(term.options.predictors, term.options.period))


def _has_effect(terms: list[Smooth[SplineOptions]], margins: set[Any]) -> bool:
    return any(
        margins == set(_margins(t)) if t.options.is_interaction else margins <= set(_margins(t))
        for t in terms
    )


def _is_whole(term: Smooth[SplineOptions], terms: list[Smooth[SplineOptions]]) -> bool:
    """Whether these terms have every function of its margins. A pure interaction needs the rest."""
    margins = _margins(term)
    parts = (part for size in range(1, len(margins)) for part in combinations(margins, size))
    return all(_has_effect(terms, set(part)) for part in parts)


def _beside(
    term: Smooth[SplineOptions],
    splines: list[Smooth[SplineOptions]],
    codings: dict[str, Coding],
    columns: Columns,
) -> Smooth[SplineOptions]:
    margins, by = _margins(term), term.options.by
    lower = [o for o in splines if o.options.by == by and set(_margins(o)) < set(margins)]
    whole = (_margins(other) for other in lower if _is_whole(other, lower))
    effects = {tuple(sorted(map(margins.index, own))) for own in whole}
    if term.options.is_interaction:
        effects = set(combinations(range(len(margins)), len(margins) - 1))
    if effects and not term.options.is_isotropic:  # which has no margins
        term = replace(term, main_effects=tuple(sorted(effects)))
    if by is None:
        return term
    common = [other for other in splines if other.options.by is None]
    has_common = _has_effect(common, set(margins))
    if term.levels:
        return replace(
            term, has_reference=has_common and codings[by].is_ordered and len(term.levels) > 1
        )
    mean, spread = float(columns[by].mean()), float(columns[by].std())
    if has_common and abs(mean) > _FAR * spread > 0:
        return replace(term, by_origin=mean)
    if abs(mean) > _TOO_FAR * spread > 0:
        raise ValueError(
            f"{term.label}: {by} varies too little for its size to be told from a constant. "
            f"Subtract its origin, as in by=center({by})"
        )
    return term
