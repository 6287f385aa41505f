"""What the summary says of clustered and HAC errors."""

from __future__ import annotations

import numpy as np

from npreg.data.dependence import Clustering
from npreg.formula.frame import Frame
from npreg.inference.checks import Checks
from npreg.inference.likeness import Likeness
from npreg.inference.statistics import Statistics

#: Fewer clusters than this, counted by Kish's formula, are few; and so are fewer in one level.
_FEW_CLUSTERS, _FEW_IN_A_LEVEL = 8, 4

#: A correlation that HAC leaves out matters from this size, and this many standard errors.
_CORRELATION, _CLEAR_Z = 0.2, 3.1


def facts(statistics: Statistics) -> list[tuple[str, str]]:
    if (dependence := statistics.dependence) is None:
        return []
    found = [
        ("Clusters:", f"{', '.join(str(w.units) for w in dependence.ways)} ({dependence.name})")
    ]
    if dependence.timeline is not None:
        found = [("HAC lags:", f"{dependence.ways[0].lags} along {dependence.name}")]
    if statistics.scale > 0 and (scales := sorted(statistics.problem.noise_scales.values())):
        effects = np.array([scales[0], scales[-1]]) / statistics.scale
        ends = dict.fromkeys(f"{effect:.{'0f' if effect > 10 else '2g'}}" for effect in effects)
        found.append(("Design effect on smooths:", " to ".join(ends)))
    return found


def allows_for_order(statistics: Statistics, checks: Checks) -> bool:
    """Whether the covariance takes in most pairs of the neighbours that the checks compare."""
    if (dependence := statistics.dependence) is None or dependence.timeline is not None:
        return dependence is not None and dependence.ways[0].lags > 0
    order = slice(None) if checks.time is None else checks.time.order
    return bool(
        np.any([np.diff(w.codes[order]) == 0 for w in dependence.ways], axis=0).mean() >= 0.5
    )


def notes(frame: Frame, statistics: Statistics, checks: Checks) -> list[str]:
    if (dependence := statistics.dependence) is None:
        return []
    if dependence.timeline is not None:
        return _too_few_lags(dependence.ways[0], checks)
    found, whole = [], statistics.rows.whole
    sizes = [np.bincount(way.codes, whole.weights / whole.weights.max()) for way in dependence.ways]
    if (even := min(own.sum() ** 2 / (own @ own) for own in sizes)) < _FEW_CLUSTERS - 0.5:
        worth = f", as uneven as to count for {even:.0f}" * (round(even) != dependence.clusters)
        found.append(
            f"There are only {dependence.clusters} clusters{worth}, so the standard errors are "
            "rough, and may be too small."
        )
    keys = [key for key in frame.predictor_keys if not frame.recipe.codings[key].is_open]
    keys = [key for key in keys if _has_thin_level(statistics, key)]
    if keys and not found:
        found.append(
            f"Some levels of {', '.join(keys)} lie in fewer than {_FEW_IN_A_LEVEL} clusters, whose "
            "own errors they absorb. The standard errors of those levels, and of the intercept and "
            "predictions, are too small; other coefficients' are sound."
        )
    return found


def _has_thin_level(statistics: Statistics, key: str) -> bool:
    """Of a factor, or of a number that takes two values."""
    assert statistics.dependence is not None
    values = statistics.rows.whole.columns[key]
    if values.ndim > 1 or not (
        values.dtype.kind == "i" or np.isin(values, [values.min(), values.max()]).all()
    ):
        return False
    levels = Clustering.of(values).codes
    for way in statistics.dependence.ways:
        firsts = np.unique(Clustering.of(levels, way.codes).codes, return_index=True)[1]
        if np.bincount(levels[firsts]).min() < _FEW_IN_A_LEVEL:
            return True
    return False


def _too_few_lags(way: Clustering, checks: Checks) -> list[str]:
    assert checks.residuals is not None and checks.time is not None
    lag, order = way.lags + 1, checks.time.order
    series, own = checks.residuals[order], np.cumsum(np.isinf(np.append(0, checks.time.steps)))
    products = (series[lag:] * series[:-lag])[own[lag:] == own[:-lag]]
    if not way.lags or not len(products):
        return []
    if (correlation := products.mean()) < max(_CORRELATION, _CLEAR_Z / np.sqrt(len(products))):
        return []
    return [
        f"The residuals are still correlated beyond maxlags (lag {lag}: {correlation:.2f}), so the "
        "standard errors are too small. Raise maxlags, or add a missing trend or season."
    ]


def likeness_note(likeness: Likeness) -> str:
    name = likeness.name
    column = name[2:-1] if name.startswith("Q(") else repr(name)
    return (
        f"Rows with the same {name} have alike residuals (correlation {likeness.correlation:.2f}), "
        f"so standard errors may be {likeness.design_effect**0.5:.1f} times too small. If its "
        f"levels are groups, such as subjects or sites, add re({name}), or use "
        f"fit(cov_type='cluster', cov_kwds={{'groups': {column}}})."
    )
