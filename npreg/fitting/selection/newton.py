"""Newton's method, for several log lambdas together and for a likelihood's own parameters."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from npreg.arrays import Array
from npreg.linalg.solver import Slopes

_LONGEST_STEP, _MOST_STEPS, _MOST_HALVINGS = 4.0, 200, 20

#: The step for central differences. They are then out by about 2e-5 of a unit of the parameter.
_STEP = 0.01

#: Slopes of -2 log L: flat; and, where no step helps any more, still flat enough to be converged.
_FLAT, _FLAT_ENOUGH = 1e-6, 0.05

#: Towards an infinite parameter the loss decays like an exponential, where Newton's steps stay at
#: 1. A step this near to 1, on a slope this gentle, is taken for that, and lengthened. A search
#: that will stop short of the minimum must see it sooner.
_DECAY, _HASTY_DECAY = 0.03, 0.3


def loss_noise(loss: float) -> float:
    """A change in the loss that is only rounding."""
    return 1e-10 + 1e-13 * abs(loss)


def stencil(point: Array) -> Array:
    """The point, a step up and down each axis, and the same along each pair of axes."""
    axes = _STEP * np.eye(len(point))
    steps = np.array([*axes, *(a + b for a, b in combinations(axes, 2))])
    return point + np.vstack([0 * point, steps, -steps])


def differences(losses: Array) -> Slopes:
    """From the losses on a `stencil`."""
    up, down = np.split(losses[1:] - losses[0], 2)
    size = int(np.sqrt(2 * len(up)))
    bends, (a, b) = (up + down) / _STEP**2, np.triu_indices(size, 1)
    hessian = np.diag(bends[:size])
    hessian[a, b] = hessian[b, a] = (bends[size:] - bends[a] - bends[b]) / 2
    return Slopes((up - down)[:size] / (2 * _STEP), hessian)


def newton_step(slopes: Slopes, longest: float, is_hasty: bool = False) -> Array:
    """Downhill even where the loss is concave, since eigenvalues count by their size."""
    gradient, (values, vectors) = slopes.gradient, np.linalg.eigh(slopes.hessian)
    step = -vectors @ (gradient @ vectors / np.maximum(np.abs(values), 1e-8))
    decays = (np.abs(np.abs(step) - 1) < _DECAY) & (np.abs(gradient) < _DECAY)
    if is_hasty:
        decays |= (np.abs(step - 1) < _HASTY_DECAY) & (np.abs(gradient) < _HASTY_DECAY)
    step[decays] = np.sign(step[decays]) * longest
    return step / max(1.0, np.abs(step).max() / longest)


def descend(
    loss_at: Callable[[Array], float],
    slopes_at: Callable[[Array], Slopes],
    start: Array,
    free: Array,
    bounds: tuple[Array, Array],
    slack: float = 0.0,
) -> tuple[Array, bool]:
    """A local minimum over the `free` coordinates within their bounds, and whether it converged.

    It stops after a whole step that gains less than `slack`.
    """
    point, loss, (low, high) = start, loss_at(start), bounds
    for _ in range(_MOST_STEPS if np.isfinite(loss) else 0):
        gradient, hessian = slopes_at(point)
        if not np.isfinite(hessian[free][:, free]).all():
            break
        moving = free & ~(((point <= low) & (gradient > 0)) | ((point >= high) & (gradient < 0)))
        steepest = np.abs(gradient[moving]).max(initial=0)
        if steepest < _FLAT:
            return point, True
        # A coordinate on a plateau would only bring noise into the Hessian.
        moving &= np.abs(gradient) + np.abs(hessian.diagonal()) >= _FLAT
        step, noise = np.zeros(len(point)), loss_noise(loss)
        own = Slopes(gradient[moving], hessian[moving][:, moving])
        step[moving] = newton_step(own, _LONGEST_STEP, slack > 0)
        for halvings in range(_MOST_HALVINGS):
            trial = np.where(moving, np.clip(point + step / 2**halvings, low, high), point)
            if (trial_loss := loss_at(trial)) < loss + noise:
                break
        if not trial_loss < loss - noise:
            return (trial if trial_loss < loss + noise else point), bool(steepest < _FLAT_ENOUGH)
        if loss - trial_loss < slack and (not halvings or steepest < _FLAT_ENOUGH):
            return trial, True
        point, loss = trial, trial_loss
    return point, False
