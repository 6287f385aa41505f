"""The data as the local solver sees them."""

from typing import NamedTuple

import numpy as np

from npreg.arrays import Array

NOTHING = np.empty(0)


class Points(NamedTuple):
    """Weighted points that each stand for `counts` rows, with `scatter` of y about their own y."""

    x: Array
    weights: Array
    y: Array
    counts: Array = NOTHING
    scatter: Array = NOTHING
    noise: Array = NOTHING
    is_sorted: bool = True
