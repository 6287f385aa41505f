"""Learning how fast an automatic thin plate's penalty rises with the frequency.

The usual penalty suits a rough surface, and lets noise into a smooth one. So it gains a part with
higher derivatives, as a curve's does in `stiffness.py`: a shape whose bending is s costs
s (1 + s / corner). The corner has the greatest restricted likelihood, with the other terms held.
"""

import math
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.splines.thin_plate import ThinPlate
from npreg.terms.options import Smooth, SplineOptions

#: The corners that are tried are the bendings of the 1st, 3rd, 9th... shape.
_STRIDE = 3

#: What -2 log L must fall by to pay for a corner.
_A_CORNER = 1.0

#: Lambda is scanned in steps of this logarithm, from this far below the roughest shape's worth.
_STEP, _ROUGH = 0.2, 20.0


def learn_spectrum(term: Smooth[SplineOptions], block: PenalisedSmoother, noise: float) -> Array:
    """The factor of each shape's bending, from a fit under the plain penalty."""
    bending = ThinPlate(*term.options.plate).bending
    lams = dict(zip(block.solver.lambdas, block.solution.lams))  # type: ignore[attr-defined]
    names = [setting for setting in term.settings() if not setting.is_shrinkage]
    curves = [_evidence(block, own.curve, lams[own.name] * bending) for own in names]

    def loss(factors: Array) -> float:
        return sum(_least_loss(*curve, bending * factors, noise) for curve in curves)

    corners = bending[_STRIDE ** np.arange(math.ceil(math.log(len(bending), _STRIDE) - 1e-9)) - 1]
    plain, stiffer = np.ones(len(bending)), [1 + bending / corner for corner in corners]
    if not noise > 0:
        return plain
    return min([plain, *stiffer], key=lambda own: loss(own) + _A_CORNER * (own is not plain))


def _evidence(block: PenalisedSmoother, label: str, penalty: Array) -> tuple[Array, Array]:
    """X'WX and X'Wr for a curve's shapes and partial residuals, with its polynomial taken out."""
    place, free = block.design.blocks[label].place, -len(penalty)
    whole: Any = block.solution.gram
    gram, coefficients = whole[place, place], block.coefficients[place][free:]
    cross = gram[free:, :free]
    gram = gram[free:, free:] - cross @ np.linalg.pinv(gram[:free, :free], hermitian=True) @ cross.T
    return gram, gram @ coefficients + penalty * coefficients


def _least_loss(gram: Array, moment: Array, penalty: Array, noise: float) -> float:
    """-2 log L, at the best lambda."""
    sds = np.sqrt(penalty[0] / penalty)
    values, vectors = np.linalg.eigh(gram * np.outer(sds, sds))
    if not values[-1] > 0:
        return 0.0
    values, squares = np.maximum(values, 0), ((moment * sds) @ vectors) ** 2
    lowest = max(2 * math.log(sds[-1]) - _ROUGH, math.log(1e-14))
    lams = values[-1] * np.exp(np.arange(lowest, 10, _STEP))[:, None]
    return float((np.log1p(values / lams) - squares / (values + lams) / noise).sum(axis=1).min())
