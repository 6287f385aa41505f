"""The test that the data agree with a curve's shape."""

from __future__ import annotations

import numpy as np

from npreg.arrays import Array
from npreg.inference.checks import Check
from npreg.inference.shaped_posterior import shaped_posterior
from npreg.inference.statistics import Statistics
from npreg.linalg.inequalities import Projection
from npreg.parallel import one_blas_thread

#: The data contradict a shape at this p-value, if it also moves the curve by this share of its
#: variance. Less than that is the ripple which a spline leaves around a jump or a corner.
CLEAR, _RIPPLE = 1e-3, 0.01

_METHOD = "distance of the fit without the shape"


@one_blas_thread
def shape_checks(statistics: Statistics) -> dict[str, Check]:
    """By curve. The squared distance from the shape, in standard errors, is at most that from the
    truth, if that has the shape. So chi-squared on the unconstrained edf errs on the safe side."""
    block, checks = statistics.smoother.block, {}
    if block is None or not statistics.problem.shaped:
        return {}
    binding, posterior = block.solution.binding, shaped_posterior(statistics)
    if binding is None or posterior is None:
        value, pvalue = (0.0, 1.0) if binding is None else (np.nan, np.nan)
        curves = (label for term in statistics.problem.shaped for label in term.curves)
        return dict.fromkeys(curves, Check(value, pvalue, _METHOD))
    for label, cone in posterior.cones.items():
        own = (posterior.columns >= cone.place.start) & (posterior.columns < cone.place.stop)
        projection = Projection([cone], posterior.covariance[:, own], 0.0)
        squares = float((projection.solve(binding.free[cone.place, None])[0][:-1] ** 2).sum())
        df = max(block.curves[label].edf + binding.lost.get(label, 0.0), 1.0)
        checks[label] = Check(squares, float(statistics.tail(squares, df)), _METHOD)
    return checks


def contradicted(statistics: Statistics, checks: dict[str, Check]) -> list[str]:
    """The curves whose `shape_checks` fail clearly, and by an amount that matters."""
    block, labels = statistics.smoother.block, [k for k, v in checks.items() if v.pvalue < CLEAR]
    if block is None or (binding := block.solution.binding) is None:
        return []

    def squares(label: str, coefficients: Array) -> float:
        """Of one curve, about its mean on its rows."""
        one, gram = np.zeros(block.design.width), block.solution.gram
        one[block.design.blocks[label].place] = 1
        sums = one * (gram @ one)
        centred = one * (coefficients - sums @ coefficients / sums.sum())
        return float(centred @ (gram @ centred))

    move = binding.free - block.coefficients
    return [k for k in labels if squares(k, move) > _RIPPLE * squares(k, binding.free)]
