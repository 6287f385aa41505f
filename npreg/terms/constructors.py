"""The functions that a formula calls for its smooth terms, which validate and document them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npreg import limits
from npreg.arrays import Array
from npreg.local.kernels import KERNELS
from npreg.splines.basis import checked_knots
from npreg.splines.thin_plate import PENALTY_ORDER, SMOOTHNESS, powers
from npreg.terms import validation as check
from npreg.terms.options import LocalOptions, SplineOptions
from npreg.terms.shapes import checked_shape


def s(
    x: str,
    *,
    K: int | None = None,
    degree: int = 1,
    p: int = 2,
    knots: Any = "uniform",
    lam: Any = None,
    df: float | None = None,
    select: str = "reml",
    log_lam: Any = None,
    period: Any = None,
    by: str | None = None,
    adaptive: bool | None = None,
    shape: str | Sequence[str] | None = None,
) -> SplineOptions:
    """A penalised spline term. Write it in a formula; it needs no import.

    Plain ``s(x)`` is automatic: a cubic spline whose knots and penalty are learned from the data.
    Writing any of `K`, `degree`, `p`, `knots`, `lam`, `df` or `log_lam`, or another criterion than
    REML, gives the textbook smoother instead. That minimises RSS + lam * the integral of the
    squared p-th derivative, in the units of x (days, for times). Beyond its knots either curve
    continues linearly.

    Parameters
    ----------
    x : expression
        The predictor: numbers, dates or durations.
    K : int, optional
        The number of basis functions. By default it grows until it no longer limits the fit.
    degree : {1, 2, 3}
        Of the textbook smoother, as are the defaults shown for `p` and `knots`.
        1 is piecewise linear, with a finite-difference penalty. 2 and 3 are B-splines with the
        exact integral (O'Sullivan 1986).
    p : int
        The derivative that is penalised; at most `degree` for B-splines.
    knots : {"uniform", "quantile"} or array_like
        Evenly spaced from the least x to the greatest, quantiles of the distinct x, or the knots
        themselves, which must cover the data.
    lam : float, optional
        Hold the smoothing parameter; 0 is the unpenalised fit. With a factor as `by`, one value
        or one for each level.
    df : float, optional
        Hold the trace of the term's smoother, its constant included: 2 is a straight line.
    select : {"reml", "gcv", "cv", "aicc"}
        How to choose `lam`. One term's choice holds for the whole model.
    log_lam : array_like, optional
        Search only these values of log(lam).
    period : float or Timedelta, optional
        Make the curve cyclic. A number counts days if x is a time.
    by : expression, optional
        A factor gives a curve and a `lam` for each level; a number multiplies the curve.
    adaptive : bool, optional
        Whether the smoothness varies along x. By default it does in an automatic term, where the
        data clearly call for it.
    shape : {"increasing", "decreasing", "convex", "concave"} or a list of two, optional
        Hold the curve to this shape at every x, on the scale of the link. The smoothing is that
        of the fit without it, so the edf may be less than `df`.

    Examples
    --------
    >>> import npreg
    >>> mcycle = npreg.datasets.load("mcycle")
    >>> round(npreg.smooth("accel ~ s(times, K=40, select='gcv')", mcycle).fit().edf, 2)
    12.32
    """
    options = _spline((x,), K, degree, p, [knots], lam, df, select, log_lam, period, by)
    if shape is not None:
        options = replace(options, shape=checked_shape(shape, options))
    return (
        options if adaptive is None else replace(options, adaptive=check.flag("adaptive", adaptive))
    )


def te(
    *x: str,
    K: Any = None,
    degree: Any = 3,
    p: Any = 2,
    knots: Any = "uniform",
    lam: Any = None,
    df: float | None = None,
    select: str = "reml",
    log_lam: Any = None,
    period: Any = None,
    by: str | None = None,
) -> SplineOptions:
    """A tensor product of spline bases, with one smoothing parameter a margin (Wood 2006).

    The fit does not depend on the units of any predictor. With none of the options that `s` lists
    as textbook ones, the knots are quantiles, and as many as the rows can fill.

    Parameters
    ----------
    *x : expression
        Two or more predictors.
    K, degree, p, knots, lam, period
        As for `s`: one value, or a list with one for each predictor.
    df, select, log_lam, by
        As for `s`.

    Examples
    --------
    >>> import npreg
    >>> ethanol = npreg.datasets.load("ethanol")
    >>> list(npreg.smooth("NOx ~ te(C, E)", ethanol).fit().lam.index)
    ['te(C, E)[C]', 'te(C, E)[E]']
    """
    return _spline(
        x, K, degree, p, _of_margins("te", x, knots), lam, df, select, log_lam, period, by
    )


def ti(
    *x: str,
    K: Any = None,
    degree: Any = 3,
    p: Any = 2,
    knots: Any = "uniform",
    lam: Any = None,
    df: float | None = None,
    select: str = "reml",
    log_lam: Any = None,
    period: Any = None,
    by: str | None = None,
) -> SplineOptions:
    """The pure interaction: a tensor product without the main effects of its predictors.

    Its average over the observed values of one predictor is the same at every value of the others.
    That constant need not be 0 if the predictors are correlated, since the term is centred on the
    rows, like any other.

    Write it beside the main effects, as in ``s(x) + s(z) + ti(x, z)``. Its test is then that of
    additivity (Wood 2017, section 5.6.3), made with the main effects smoothed as they are without
    it. Between correlated predictors it can take over their bends, and so be large but not
    significant.

    Parameters
    ----------
    *x : expression
        Two or more predictors.
    K, degree, p, knots, lam, df, select, log_lam, period, by
        As for `te`. `K` counts a margin's constant, which the term leaves out; `df` does not.

    Examples
    --------
    >>> import npreg
    >>> fit = npreg.smooth("NOx ~ s(C) + s(E) + ti(C, E)", npreg.datasets.load("ethanol")).fit()
    >>> print(fit.terms.loc["ti(C, E)", "pvalue"] < 0.001)
    True
    """
    knots = _of_margins("ti", x, knots)
    options = _spline(x, K, degree, p, knots, lam, df, select, log_lam, period, by)
    return replace(options, is_interaction=True)


def tp(
    *x: str,
    K: int | None = None,
    lam: Any = None,
    df: float | None = None,
    select: str = "reml",
    log_lam: Any = None,
    by: str | None = None,
) -> SplineOptions:
    """A thin plate regression spline (Wood 2003), for predictors in the same units, as on a map.

    It is equally smooth in every direction, so the fit stays the same when the map is rotated,
    reflected, shifted or rescaled as a whole. It minimises RSS + lam * the integral of all the
    squared second derivatives; with three predictors, of the third. For different units use `te`.

    Parameters
    ----------
    *x : expression
        One to three predictors.
    K : int, optional
        The number of basis functions in all. By default it grows until it no longer limits the fit.
        There are no more than distinct locations. On a symmetric grid there may be one or two more
        than `K`, since shapes that are rotations of each other are kept together.
    lam, df, select, log_lam, by
        As for `s`. A plane has ``df=3``.

    Examples
    --------
    >>> import npreg
    >>> air = npreg.datasets.load("airquality")
    >>> fit = npreg.smooth("Ozone ~ tp(scale(Wind), scale(Temp), df=10)", air).fit()
    >>> round(fit.edf, 2)
    10.0
    """
    if len(x) not in PENALTY_ORDER:
        raise ValueError(f"tp() takes 1 to 3 predictors, not {len(x)}; use te() or several terms")
    if check.is_sequence(K):
        raise ValueError("K is one number, for the whole surface; te() has one for each predictor")
    if K is not None:
        K = check.whole("K", K, len(powers(len(x))) + 1, limits.MAX_THIN_PLATE_SIZE)
    options = _spline(
        x[:1], K, 1, PENALTY_ORDER[len(x)], "quantile", lam, df, select, log_lam, None, by
    )
    degree, period = (SMOOTHNESS[len(x)],), (None,) * len(x)
    return replace(options, predictors=x, degree=degree, period=period, is_isotropic=True)


def _of_margins(function: str, x: tuple[str, ...], knots: Any) -> Any:
    """One list of knots serves every margin."""
    if len(x) < 2:
        raise ValueError(f"{function}() takes two or more predictors; use s() for one")
    is_one = check.is_sequence(knots) and not any(np.ndim(k) or isinstance(k, str) for k in knots)
    return [knots] * len(x) if is_one else knots


def lo(
    *x: str,
    span: Any = None,
    k: Any = None,
    degree: int = 1,
    kernel: str = "tricube",
    robust: int = 0,
    normalize: bool = True,
    df: float | None = None,
    select: str = "cv",
    grid: Any = None,
    by: str | None = None,
    exact: bool = False,
) -> LocalOptions:
    """A nearest-neighbour local polynomial: loess (Cleveland and Devlin 1988).

    Parameters
    ----------
    *x : expression
        One or more predictors.
    span : float, optional
        The share of the rows in each neighbourhood; above 1, all of them, more evenly weighted.
        By default it is selected. With `by`, one value or a list with one for each level.
    k : int, optional
        The number of rows in each neighbourhood: the same as ``span=k / n``. As in loess, the
        k-th lies on the window's edge, where a bounded kernel is 0. With `by` they are counted
        within each level, and it may be a list as `span` may.
    degree : {0, 1, 2, 3}
        Of the local polynomial. R's default is 2.
    kernel : str
        rectangular, triangular, epanechnikov, biweight, triweight, tricube or gaussian.
    robust : int
        The number of bisquare re-fits (Cleveland 1979). R's ``family="symmetric"`` is 3.
    normalize : bool
        Scale several predictors by their 10% trimmed standard deviations.
    df : float, optional
        Choose the span that gives this trace of the smoother.
    select : {"cv", "gcv", "aicc"}
        How to choose the span.
    grid : array_like, optional
        Search only these spans. Any that holds too few rows for the polynomial is passed over.
    by : expression, optional
        A factor gives a fit for each level, with its own span, and centred on its own rows. With
        no other term but the factor, each is the fit of that level's rows alone.
    exact : bool
        Do not approximate beyond 5,000 rows. The time then grows as n squared.

    Examples
    --------
    >>> import npreg
    >>> air = npreg.datasets.load("airquality")
    >>> round(npreg.smooth("Ozone ~ lo(Wind, Temp, span=0.3)", air).fit().edf, 4)
    16.1517
    >>> fit = npreg.smooth("Ozone ~ lo(Temp, k=13, by=C(Month))", air.query("Month > 7")).fit()
    >>> fit.span.round(3).to_dict()
    {'lo(Temp)[C(Month)=8]': 0.5, 'lo(Temp)[C(Month)=9]': 0.448}
    """
    check.at_most_one(span=span, k=k, df=df, grid=grid)
    if span is not None:
        span = np.array([check.positive("span", v) for v in _by_level("span", span, by)])
    if k is not None:
        k = tuple(check.whole("k", v, 1, 10**10) for v in _by_level("k", k, by))
    return LocalOptions(
        _local_predictors(x),
        nearest=True,
        width=span,
        degree=check.whole("degree", degree, 0, 3),
        kernels=(check.one_of("kernel", kernel, list(KERNELS)),) * len(x),
        df=None if df is None else check.positive("df", df),
        select=check.one_of("select", select, ["cv", "gcv", "aicc"]),
        exact=check.flag("exact", exact),
        robust=check.whole("robust (the number of re-fits; R uses 3)", robust, 0, 100),
        normalize=check.flag("normalize", normalize),
        by=by,
        k=k,
        grid=None if grid is None else (_candidates(grid),),
    )


def kern(
    *x: str,
    h: Any = None,
    degree: int = 1,
    kernel: str | Sequence[str] = "gaussian",
    df: float | None = None,
    select: str = "cv",
    grid: Any = None,
    by: str | None = None,
    exact: bool = False,
) -> LocalOptions:
    """A local polynomial with a fixed bandwidth and a product kernel (Fan and Gijbels 1996).

    Parameters
    ----------
    *x : expression
        One or more predictors.
    h : float, Timedelta or a list of them, optional
        The Gaussian's standard deviation, or the half-width of a bounded kernel, whose weight is 0
        at exactly h. A number counts days if x is a time. By default it is selected. A list has
        one for each predictor. With `by`, it may have one for each level; if there are several
        predictors, as a list for each level.
    degree : {0, 1, 2, 3}
        Of the local polynomial; 0 is the Nadaraya-Watson estimator.
    kernel : str or list of str
        As for `lo`: one, or one for each predictor.
    df : float, optional
        Choose the bandwidth that gives this trace of the smoother.
    select : {"cv", "gcv", "aicc", "plugin"}
        How to choose `h`. The plug-in (Ruppert, Sheather and Wand 1995) is for one predictor and
        degree 1.
    grid : array_like, optional
        Search only these bandwidths, in the units of `h`: one list, or a list for each predictor.
    by : expression, optional
        A factor gives a fit for each level, with its own bandwidths, as for `lo`.
    exact : bool
        Do not approximate beyond 5,000 rows. The time then grows as n squared.

    Examples
    --------
    >>> import npreg
    >>> fit = npreg.smooth("accel ~ kern(times)", npreg.datasets.load("mcycle")).fit()
    >>> print(fit.bandwidth["times"].round(3))
    1.476
    """
    check.at_most_one(h=h, df=df, grid=grid)
    count = len(_local_predictors(x))
    select = check.one_of("select", select, ["cv", "gcv", "aicc", "plugin"])
    if select == "plugin" and (count, degree) != (1, 1):
        raise ValueError("select='plugin' is for one predictor and degree=1; use 'cv'")
    if select == "plugin" and grid is not None:
        raise ValueError("select='plugin' searches nothing, so it takes no grid; give only one")
    if h is not None:
        is_by_level = by is not None and (count == 1 or _is_nested(h))
        levels = _by_level("h", h, by) if is_by_level else [h]
        h = np.ravel([check.for_each("h", v, count, partial(check.positive, "h")) for v in levels])
    if grid is not None:
        grid = check.for_each(
            "grid", grid if _is_nested(grid) else [grid] * count, count, _candidates
        )
    return LocalOptions(
        x,
        nearest=False,
        width=h,
        degree=check.whole("degree", degree, 0, 3),
        kernels=check.for_each(
            "kernel", kernel, count, lambda v: check.one_of("kernel", v, list(KERNELS))
        ),
        df=None if df is None else check.positive("df", df),
        select=select,
        exact=check.flag("exact", exact),
        by=by,
        grid=grid,
    )


def _is_nested(value: Any) -> bool:
    return check.is_sequence(value) and any(map(check.is_sequence, value))


def _by_level(name: str, value: Any, by: str | None) -> list[Any]:
    if by is None and check.is_sequence(value):
        search = "; to search several spans, write grid=" * (name == "span")
        raise ValueError(f"{name} takes one value, or with by= one for each level{search}")
    # A fit's own span or bandwidth is in the order of the levels. Other labels may not be.
    if any(
        not (key == i or str(key).endswith("]"))
        for i, key in enumerate(getattr(value, "keys", list)())
    ):
        raise ValueError(
            f"{name} goes by the order of the levels, not by labels: give a list of them in order"
        )
    return check.in_order(name, value)


def _candidates(grid: Any) -> Array:
    if check.is_sequence(grid) and len(grid) > limits.MAX_GRID_POINTS:
        raise ValueError(f"grid is past the limit of {limits.MAX_GRID_POINTS:,} values")
    return np.unique(
        [check.positive("each value of grid", v) for v in check.in_order("grid", grid)]
    )


def _local_predictors(x: tuple[str, ...]) -> tuple[str, ...]:
    if not 1 <= len(x) <= limits.MAX_LOCAL_PREDICTORS:
        raise ValueError(
            f"a local term takes 1 to {limits.MAX_LOCAL_PREDICTORS} predictors (the limit), not "
            f"{len(x)}; use several terms"
        )
    return x


def _spline(
    x: tuple[str, ...],
    K: Any,
    degree: Any,
    p: Any,
    knots: Any,
    lam: Any,
    df: Any,
    select: Any,
    log_lam: Any,
    period: Any,
    by: str | None,
) -> SplineOptions:
    check.at_most_one(lam=lam, df=df, log_lam=log_lam)
    if isinstance(select, bool):
        raise ValueError("select= names a criterion; for mgcv's select=TRUE write fit(shrink=True)")
    count = len(x)
    if lam is not None:
        lam = np.array([check.positive("lam", v, True) for v in check.numbers("lam", lam).tolist()])
    if log_lam is not None:
        if check.is_sequence(log_lam) and len(log_lam) > limits.MAX_GRID_POINTS:
            raise ValueError(f"log_lam is past the limit of {limits.MAX_GRID_POINTS:,} values")
        log_lam = np.unique(check.numbers("log_lam", log_lam))
        if np.abs(log_lam).max() > 500:
            raise ValueError("log_lam holds natural logarithms, which must lie within 500 of 0")
    options = SplineOptions(
        x,
        K=check.for_each("K", K, count, _basis_size),
        degree=check.for_each("degree", degree, count, lambda v: check.whole("degree", v, 1, 3)),
        p=check.for_each("p", p, count, lambda v: check.whole("p", v, 0, limits.MAX_PENALTY_ORDER)),
        knots=check.for_each("knots", knots, count, _knot_rule),
        period=check.for_each(
            "period", period, count, lambda v: None if v is None else check.positive("period", v)
        ),
        lam=lam,
        df=None if df is None else check.positive("df", df),
        select=check.one_of("select", select, ["reml", "gcv", "cv", "aicc"]),
        log_lam=log_lam,
        by=by,
    )
    sizes = list(
        map(_check_margin, options.K, options.degree, options.p, options.knots, options.period)
    )
    if count > 1 and math.prod(sizes) > limits.MAX_DENSE_COEFFICIENTS:
        raise ValueError(
            f"this tensor product has {math.prod(sizes):,} coefficients, past the limit of "
            f"{limits.MAX_DENSE_COEFFICIENTS:,}; lower K, or use lo() or kern()"
        )
    return options


def _basis_size(K: Any) -> int | None:
    most = limits.MAX_BANDED_COEFFICIENTS
    if isinstance(K, int | float) and most < K:
        raise ValueError(f"K={K:g} is past the limit of {most:,}; leave K out, and it is chosen")
    return None if K is None else check.whole("K", K, 2, most)


def _knot_rule(knots: Any) -> Any:
    if isinstance(knots, str):
        return check.one_of("knots", knots, ["uniform", "quantile"])
    values = checked_knots(knots)
    _basis_size(len(values))
    return values


def _check_margin(K: int | None, degree: int, p: int, knots: Any, period: float | None) -> int:
    """Returns the least number of basis functions that the margin will have."""
    if 1 < degree < p:
        raise ValueError(f"a spline of degree {degree} has no derivative p={p}; lower p")
    least = max(degree, p) + 1
    if not isinstance(knots, str):
        size = len(knots) + degree - 1
        if period is not None:
            if np.ptp(knots) > period * (1 + 1e-9):
                raise ValueError("the knots must lie within one period")
            size = len(knots) - int(np.ptp(knots) > period * (1 - 1e-9))
        if K not in (None, size):
            raise ValueError(f"these knots give {size} basis functions, not K={K}; leave K out")
        K = size
    if K is not None and least > K:
        raise ValueError(f"degree={degree} and p={p} need K of at least {least}, not {K}")
    return K or least
