"""Linear hypotheses, as statsmodels takes them."""

from typing import Any

import numpy as np
from patsy import DesignInfo

from npreg.arrays import Array


def linear_hypothesis(names: list[str], given: Any) -> tuple[Array, Array]:
    """R and q in R b = q, from text such as 'a = b, c = 1', a matrix R, or the pair of them."""
    matrix = given[0] if isinstance(given, tuple) else given
    if (
        np.ndim(matrix)
        and np.asarray(matrix).dtype.kind in "biuf"
        and np.shape(matrix)[-1] != len(names)
    ):
        raise ValueError(f"the matrix needs a column for each of the {len(names)} params")
    found = DesignInfo(names).linear_constraint(given)
    return found.coefs, found.constants.ravel()
