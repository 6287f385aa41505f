"""How the noise varies along a curve, from differences of neighbours, and so without a fit."""

import numpy as np

from npreg.arrays import Array
from npreg.rounding import rounding

#: The narrowest window reaches this many points to each side.
_LEAST_REACH = 6

#: A window is used only if it lowers -2 log L by this: a Bayes factor of 150.
_CLEARLY_BETTER = 10.0

#: Powers of the weights: from independent rows, to rows that all share their noise.
_POWERS = np.array([1, 0.5, 0])

#: No stretch counts as quieter than this share of the mean size, or it would decide everything.
_QUIETEST = 1e-3

#: So many points at each end are judged by the line through so many of the next, and are strays
#: beyond this many standard errors.
_OUTERMOST, _NEXT, _STRAY = 2, 6, 3.5


def strays(curves: Array, x: Array, y: Array, variances: Array) -> Array:
    """The points at the ends of a curve that nothing beside them leads up to. With no neighbours on
    one side to contradict it, such a point alone could make the penalty give way."""
    sizes = np.bincount(curves)
    lasts, is_long = np.cumsum(sizes) - 1, sizes >= 2 * (_OUTERMOST + _NEXT)
    steps = np.arange(_OUTERMOST + _NEXT)
    ends = np.vstack([(lasts - sizes + 1)[is_long, None] + steps, lasts[is_long, None] - steps])
    places, values = (v[ends] - v[ends[:, _OUTERMOST:]].mean(axis=1)[:, None] for v in (x, y))
    inner = np.s_[:, _OUTERMOST:]
    squares = (places[inner] ** 2).sum(axis=1, keepdims=True)
    errors = values - places * (places * values)[inner].sum(axis=1, keepdims=True) / squares
    # A curve that bends there misses that line too, and is allowed as much.
    misfit = (errors[inner] ** 2).sum(axis=1) / (_NEXT - 2)
    noise = np.maximum(misfit, variances[ends][inner].mean(axis=1))[:, None]
    spreads = np.maximum(noise, variances[ends]) + noise * (1 / _NEXT + places**2 / squares)
    return ends[:, :_OUTERMOST][(errors**2 > _STRAY**2 * spreads)[:, :_OUTERMOST]]


def local_noise(curves: Array, x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """Effective weights, of mean 1, and the variance of each y at weight 1.

    The points are in order of their curve and of x. Each is compared with the line through its
    neighbours (Gasser, Sroka and Jennen-Steinmetz 1986). The sizes of those differences are
    averaged, since their squares would follow the outliers, over the window that best predicts them
    under a Laplace distribution.
    """
    is_inner = curves[2:] == curves[:-2]
    before, count = np.flatnonzero(is_inner), int(is_inner.sum())
    own, after = before + 1, before + 2
    share = (x[after] - x[own]) / (x[after] - x[before])
    gaps = np.abs(y[own] - share * y[before] - (1 - share) * y[after]) + rounding(np.ptp(y), 1)
    # What a cell's rows share does not average out, so that its weight counts for less.
    tried = weights ** _POWERS[: 1 if weights.min() == weights.max() else None, None]
    tried /= tried.mean(axis=1, keepdims=True)
    spreads = np.sqrt(
        1 / tried[:, own] + share**2 / tried[:, before] + (1 - share) ** 2 / tried[:, after]
    )
    losses = 2 * (np.log(spreads).sum(axis=1) + count * np.log((gaps / spreads).mean(axis=1)))
    best = (losses + _CLEARLY_BETTER * (np.arange(len(tried)) > 0)).argmin()
    weights, sizes = tried[best], gaps / spreads[best] * np.sqrt(np.pi / 2)
    sizes += _QUIETEST * sizes.mean()
    constant = weights, np.full(len(y), sizes.mean() ** 2)
    if count < 4 * _LEAST_REACH:
        return constant

    def window(reach: Array) -> tuple[Array, Array]:
        low, high = np.maximum(places - reach, 0), np.minimum(places + reach + 1, count)
        return totals[high] - totals[low], high - low

    totals, places = np.append(0, np.cumsum(sizes)), np.arange(count)
    reaches = count // 4 >> np.arange(int(np.log2(count // 4 / _LEAST_REACH)) + 1)
    (sums, counts), (near, near_counts) = window(reaches[:, None]), window(np.array(2))
    others = (sums - near) / (counts - near_counts)  # the nearest two share a point with it
    losses = 2 * (np.log(others) + sizes / others).sum(axis=1)
    best = losses.argmin()
    if not losses[best] < 2 * count * (np.log(sizes.mean()) + 1) - _CLEARLY_BETTER:
        return constant
    return weights, np.interp(np.arange(len(y)), own, sums[best] / counts[best]) ** 2
