"""re and fs: the functions that a formula calls for random effects."""

from dataclasses import replace
from typing import Any

import numpy as np

from npreg.limits import MAX_RANDOM_CURVE_SIZE
from npreg.terms import validation as check
from npreg.terms.options import RandomOptions


def re(
    g: str, x: str | None = None, *, within: str | None = None, lam: Any = None
) -> RandomOptions:
    """A random intercept for each level of `g`, or with `x` a random slope.

    The effects are independent and normal about 0, and REML estimates their variance. A slope is
    independent of any intercept, as in lme4's ``(x || g)``, so where x is 0 matters: centre it.

    Parameters
    ----------
    g : expression
        The labels of the groups, of any type. In new data, a label that the fit has not seen gets
        an effect of 0, and the variance of a new level in its bands.
    x : expression, optional
        The number that the effect multiplies.
    within : expression, optional
        Nest `g` in these groups: the same label in two of them is two levels.
    lam : float, optional
        Hold the ratio of the noise's variance to the effects'.

    Examples
    --------
    >>> import npreg
    >>> air = npreg.datasets.load("airquality")
    >>> fit = npreg.smooth("Temp ~ Wind + re(Month)", air).fit()
    >>> fit.variance_components.round(2).to_dict()
    {'re(Month)': 6.62}
    """
    return _random(g, within, x, lam)


def fs(
    x: str, g: str, *, K: int | None = None, within: str | None = None, lam: Any = None
) -> RandomOptions:
    """A random curve in `x` for each level of `g`: a factor smooth.

    Each is a cubic spline. The curves share three smoothing parameters, which shrink their levels,
    their slopes and their bending to 0, so ``s(x) + fs(x, g)`` needs no ``re(g)``.

    Parameters
    ----------
    x : expression
        The predictor: numbers, dates or durations.
    g, within : expression
        As for `re`.
    K : int, optional
        The number of basis functions of each curve. By default it grows until it no longer limits
        the fit.
    lam : float or list of three, optional
        Hold the smoothing parameters of the level, the slope and the bending.

    Examples
    --------
    >>> import npreg
    >>> air = npreg.datasets.load("airquality")
    >>> list(npreg.smooth("Temp ~ fs(Day, Month)", air).fit().lam.index)
    ['fs(Day, Month)[level]', 'fs(Day, Month)[slope]', 'fs(Day, Month)[bend]']
    """
    size = None if K is None else check.whole("K", K, 4, MAX_RANDOM_CURVE_SIZE)
    options = _random(g, within, x, lam)
    return replace(options, K=(size,), degree=(3,), p=(2,), knots=("quantile",))


def _random(g: str, within: str | None, x: str | None, lam: Any) -> RandomOptions:
    if lam is not None:
        lam = np.array([check.positive("lam", v) for v in check.numbers("lam", lam).tolist()])
    predictors, groups = (() if x is None else (x,)), ((g,) if within is None else (within, g))
    period = (None,) * len(predictors)
    return RandomOptions(
        predictors, (), (), (), (), period, lam, None, "reml", None, None, groups=groups
    )
