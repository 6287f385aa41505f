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


def kernel_code(name: str) -> int:
    if not isinstance(name, str) or name not in KERNELS:
        raise ValueError(f"kernel must be one of {', '.join(KERNELS)}; not {name!r}")
    return list(KERNELS).index(name)


@vectorised
def apply_kernel(code: int, squared: Array, weights: Array, count: int) -> None:
    """Multiply the weights by the kernel at squared distances that lie inside its support."""
    if code == GAUSSIAN:
        for i in range(count):
            # exp(z)**128 by its series: libm's exp does not vectorise.
            z = (squared[i] if squared[i] < 90.0 else 90.0) * (-0.5 / 128)
            e = 1 / 40320 + z * (1 / 362880 + z * (1 / 3628800))
            e = 1 / 24 + z * (1 / 120 + z * (1 / 720 + z * (1 / 5040 + z * e)))
            e = 1 + z * (1 + z * (0.5 + z * (1 / 6 + z * e)))
            for _ in range(7):
                e *= e
            weights[i] *= e if squared[i] < 90.0 else 0.0
    elif code == TRICUBE:
        for i in range(count):
            fall = 1 - squared[i] * math.sqrt(squared[i])
            weights[i] *= fall * fall * fall
    elif code == TRIANGULAR:
        for i in range(count):
            weights[i] *= 1 - math.sqrt(squared[i])
    elif code != RECTANGULAR:
        for _ in range(code - TRIANGULAR):
            for i in range(count):
                weights[i] *= 1 - squared[i]
