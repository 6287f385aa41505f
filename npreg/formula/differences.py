"""The derivative of an arbitrary expression, which may jump or have a bounded domain."""

from collections.abc import Callable

import numpy as np

from npreg.arrays import Array

#: Where the expression is evaluated, relative to the size of x: two intervals on each side.
_STEPS = 1e-7 * np.array([-3, -2, -1, 1, 2, 3])[:, None]

#: Nearer to 0 than this share of a typical x, steps stop shrinking, since rounding would show.
_NEAR_ZERO = 1e-2

#: A slope that grows by this factor on the last interval before the domain's end has no bound.
_UNBOUNDED = 1.05


def derivative(function: Callable[[Array], Array], x: Array) -> Array:
    """The median of the slopes of the four intervals. That is a central difference where the
    function is smooth, and passes over a jump. At the end of the domain one side serves."""
    sizes = np.abs(x)
    least = _NEAR_ZERO * np.median(sizes[sizes > 0]) if (sizes > 0).any() else 1
    places = x + _STEPS * np.maximum(sizes, least)
    with np.errstate(all="ignore"):
        try:
            values = list(map(function, places))
        except ValueError:  # as from patsy's bs(), beyond its knots
            places = places.clip(np.nanmin(x), np.nanmax(x))
            values = list(map(function, places))
        slopes = np.array(
            [(values[i + 1] - values[i]) / (places[i + 1] - places[i]) for i in (0, 1, 3, 4)]
        )
    is_whole, has_left = np.isfinite(slopes).all(axis=0), np.isfinite(slopes[:2]).all(axis=0)
    near, far = np.where(has_left, slopes[1::-1], slopes[2:])
    # Rounding can look like growth, but not beside the slopes at the other points.
    typical = np.abs(slopes[np.isfinite(slopes)]).mean() if np.isfinite(slopes).any() else 0
    is_unbounded = np.abs(near) > _UNBOUNDED * np.abs(far) + 1e-4 * typical
    one_sided = np.where(is_unbounded, np.nan, near + 1.5 * (near - far))
    return np.where(is_whole, np.sort(slopes, axis=0)[1:3].mean(axis=0), one_sided)
