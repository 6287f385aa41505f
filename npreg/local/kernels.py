"""The kernels, as weight functions that are 1 at the centre, and their moments."""

import math
from typing import NamedTuple

from npreg.arrays import Array
from npreg.parallel import vectorised


class Moments(NamedTuple):
    """Of the kernel scaled to integrate to 1."""

    k2: float  # the integral of z**2 K(z)
    j2: float  # the integral of K(z)**2


KERNELS = {
    "rectangular": Moments(1 / 3, 1 / 2),
    "triangular": Moments(1 / 6, 2 / 3),
    "epanechnikov": Moments(1 / 5, 3 / 5),
    "biweight": Moments(1 / 7, 5 / 7),
    "triweight": Moments(1 / 9, 350 / 429),
    "tricube": Moments(35 / 243, 175 / 247),
    "gaussian": Moments(1.0, 1 / (2 * math.sqrt(math.pi))),
}
RECTANGULAR, TRIANGULAR, EPANECHNIKOV, BIWEIGHT, TRIWEIGHT, TRICUBE, GAUSSIAN = range(7)
_NEGLIGIBLE = 90.0  # a squared distance at which a Gaussian weight, 3e-20, is taken as 0


def kernel_code(name: str) -> int:
    if not isinstance(name, str) or name not in KERNELS:
        raise ValueError(f"kernel must be one of {', '.join(KERNELS)}; not {name!r}")
    return list(KERNELS).index(name)


@vectorised
def apply_kernel(code: int, squared: Array, source: Array, weights: Array, count: int) -> None:
    """Weights from `source` times the kernel, at squared distances inside its support, which are
    overwritten. `source` may be `weights` itself."""
    if code == GAUSSIAN:
        _gaussian(squared, count)
    elif code in (TRICUBE, TRIANGULAR):
        _odd_kernel(code == TRICUBE, squared, count)
    else:
        _even_kernel(max(code - TRIANGULAR, 0), squared, count)
    if source.ctypes.data == weights.ctypes.data:
        for i in range(count):
            weights[i] *= squared[i]
    else:
        for i in range(count):
            weights[i] = source[i] * squared[i]


@vectorised
def _gaussian(values: Array, count: int) -> None:
    for i in range(count):
        # exp(z)**128 by its series: libm's exp does not vectorise.
        z = (values[i] if values[i] < _NEGLIGIBLE else _NEGLIGIBLE) * (-0.5 / 128)
        e = 1 / 40320 + z * (1 / 362880 + z * (1 / 3628800))
        e = 1 / 24 + z * (1 / 120 + z * (1 / 720 + z * (1 / 5040 + z * e)))
        e = 1 + z * (1 + z * (0.5 + z * (1 / 6 + z * e)))
        for _ in range(7):
            e *= e
        values[i] = e if values[i] < _NEGLIGIBLE else 0.0


@vectorised
def _odd_kernel(is_cubic: bool, values: Array, count: int) -> None:
    for i in range(count):
        root = math.sqrt(values[i])
        fall = 1 - values[i] * root
        values[i] = fall * fall * fall if is_cubic else 1 - root


@vectorised
def _even_kernel(power: int, values: Array, count: int) -> None:
    for i in range(count):
        fall = 1 - values[i] if power else 1.0
        values[i] = fall * (fall if power > 1 else 1.0) * (fall if power > 2 else 1.0)
