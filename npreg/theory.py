"""Large-sample properties of the local linear estimator (Ruppert and Wand 1994).

The bandwidth is the `h` of ``kern()``. Arguments may be arrays, with one value for each point x.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from npreg.local.kernels import KERNELS
from npreg.terms.validation import one_of

__all__ = [
    "asymptotic_bias",
    "asymptotic_mse",
    "asymptotic_variance",
    "j2",
    "k2",
    "optimal_bandwidth",
]


def k2(kernel: str = "gaussian") -> float:
    """The integral of z**2 K(z), for the kernel scaled to integrate to 1.

    Examples
    --------
    >>> import npreg
    >>> npreg.theory.k2("epanechnikov")
    0.2
    """
    return KERNELS[one_of("kernel", kernel, list(KERNELS))].k2


def j2(kernel: str = "gaussian") -> float:
    """The integral of K(z)**2, for the kernel scaled to integrate to 1.

    Examples
    --------
    >>> import npreg
    >>> npreg.theory.j2("epanechnikov")
    0.6
    """
    return KERNELS[one_of("kernel", kernel, list(KERNELS))].j2


def asymptotic_bias(h: ArrayLike, curvature: ArrayLike, kernel: str = "gaussian") -> Any:
    """h**2 k2 m''(x) / 2.

    Parameters
    ----------
    h : array_like
        The bandwidth.
    curvature : array_like
        The second derivative m''(x) of the true curve.
    kernel : str
        The kernel's name.

    Examples
    --------
    >>> import npreg
    >>> print(npreg.theory.asymptotic_bias(h=0.5, curvature=-2))
    -0.25
    """
    return _positive("h", h) ** 2 * k2(kernel) * np.asarray(curvature) / 2


def asymptotic_variance(
    h: ArrayLike, n: ArrayLike, sigma: ArrayLike, density: ArrayLike, kernel: str = "gaussian"
) -> Any:
    """sigma**2 j2 / (n h f(x)).

    Parameters
    ----------
    h : array_like
        The bandwidth.
    n : array_like
        The number of rows.
    sigma : array_like
        The standard deviation of the noise.
    density : array_like
        The density f(x) of the predictor.
    kernel : str
        The kernel's name.

    Examples
    --------
    >>> import npreg
    >>> print(npreg.theory.asymptotic_variance(0.5, 100, sigma=1, density=1, kernel="rectangular"))
    0.01
    """
    rows_in_reach = _positive("n", n) * _positive("h", h) * _positive("density", density)
    return np.square(sigma) * j2(kernel) / rows_in_reach


def asymptotic_mse(
    h: ArrayLike,
    n: ArrayLike,
    sigma: ArrayLike,
    density: ArrayLike,
    curvature: ArrayLike,
    kernel: str = "gaussian",
) -> Any:
    """The squared `asymptotic_bias` plus the `asymptotic_variance`, which describe the arguments.

    Examples
    --------
    >>> import npreg
    >>> print(npreg.theory.asymptotic_mse(0.5, 100, sigma=1, density=1, curvature=-2).round(4))
    0.0681
    """
    bias = asymptotic_bias(h, curvature, kernel)
    return bias**2 + asymptotic_variance(h, n, sigma, density, kernel)


def optimal_bandwidth(
    n: ArrayLike,
    sigma: ArrayLike,
    density: ArrayLike,
    curvature: ArrayLike,
    kernel: str = "gaussian",
) -> Any:
    """The h that minimises `asymptotic_mse`; infinite where the curvature is 0.

    Examples
    --------
    >>> import npreg
    >>> print(npreg.theory.optimal_bandwidth(100, sigma=1, density=1, curvature=-2).round(4))
    0.2342
    """
    variance = asymptotic_variance(1, n, sigma, density, kernel)
    with np.errstate(divide="ignore"):
        return (variance / (4 * asymptotic_bias(1, curvature, kernel) ** 2)) ** 0.2


def _positive(name: str, value: ArrayLike) -> Any:
    values = np.asarray(value, dtype=float)
    if not (values > 0).all():
        raise ValueError(f"{name} must be above 0")
    return values
