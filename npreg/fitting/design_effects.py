"""Under dependent errors, the scale of the noise at which each term's smoothing is chosen."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.scores import noise_scale
from npreg.terms.options import Smooth

if TYPE_CHECKING:
    from npreg.fitting.estimate import Fit

#: Scales within this factor give the same fit: an edf goes with their fourth root.
_ALIKE = 1.15


def spline_view(fit: Fit) -> tuple[PenalisedSmoother, list[Smooth[Any]]]:
    assert fit.smoother.block is not None
    return fit.smoother.block, list(fit.held.splines)


def noise_scales(fit: Fit) -> dict[str, float]:
    """By selected term. Of two ways of clustering, the noisier counts."""
    selected = {term.label for term in fit.written.smooths if term.options.is_selected}
    if (dependence := fit.written.dependence) is None or not selected:
        return {}
    (block, terms), smoother = spline_view(fit), fit.smoother
    errors = smoother.working.response - smoother.fitted
    scales = {
        term.label: max(noise_scale(block, term, way, errors) for way in dependence.ways)
        for term in terms
        if term.label in selected
    }
    return {label: scale for label, scale in scales.items() if 0 < scale < math.inf}


def are_alike(old: dict[str, float], new: dict[str, float]) -> bool:
    return all(1 / _ALIKE < old.get(label, 0) / scale < _ALIKE for label, scale in new.items())
