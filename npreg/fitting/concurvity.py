"""How much of each fitted curve the other terms could have fitted in its place."""

import numpy as np

from npreg.fitting.additive import BackfitSmoother
from npreg.fitting.dense_block import DenseSmoother
from npreg.fitting.smoother import Smoother
from npreg.parallel import one_blas_thread


def concurvity(smoother: Smoother) -> dict[str, float]:
    """Shares from 0 to 1 by curve, with the other terms at their own smoothing."""
    dense = smoother.proxy.whole if isinstance(smoother, BackfitSmoother) else smoother
    if (
        not isinstance(dense, DenseSmoother)
        or len(dense.design.pieces) < 2 + dense.carries_constant
    ):
        return {}
    return _shares(dense)


@one_blas_thread
def _shares(dense: DenseSmoother) -> dict[str, float]:
    fit, shares = dense.fit, {}
    gram = fit.system.gram
    penalised = gram + np.diag(fit.penalty + fit.system.ridge)
    for curve in dense.coordinates.curves:
        own = np.zeros(len(gram))
        own[curve.coordinates] = fit.coefficients[curve.coordinates]
        others = np.setdiff1d(np.arange(len(gram)), curve.coordinates)
        left = own.copy()
        left[others] = -np.linalg.solve(penalised[np.ix_(others, others)], (gram @ own)[others])
        total = own @ gram @ own
        shares[curve.label] = (
            float(np.clip(1 - left @ gram @ left / total, 0, 1)) if total > 0 else 0.0
        )
    return shares
