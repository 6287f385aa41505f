"""The one definition of a difference that is only rounding."""

import math

#: A residual sum of squares is a difference of sums, good to about 1e-13 of the total. This is the
#: root of that share.
_OF_SPREAD = 3e-7

#: About ten units in the last place of a float.
_OF_LEVEL = 2e-15


def rounding(spread: float, level: float) -> float:
    """The largest error that rounding leaves in values that vary by `spread` about `level`."""
    return _OF_SPREAD * spread + _OF_LEVEL * abs(level)


def rounding_squares(squares: float, weight: float, level: float) -> float:
    """The same for a weighted sum of `squares` about `level`, whose weights add to `weight`."""
    return weight * rounding(math.sqrt(max(squares, 0.0) / weight), level) ** 2
