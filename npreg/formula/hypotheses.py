"""Linear hypotheses, as statsmodels takes them."""

from typing import Any

from patsy import DesignInfo

from npreg.arrays import Array


def linear_hypothesis(names: list[str], given: Any) -> tuple[Array, Array]:
    """R and q in R b = q, from text such as 'a = b, c = 1', a matrix R, or the pair of them."""
    found = DesignInfo(names).linear_constraint(given)
    return found.coefs, found.constants.ravel()
