"""Under dependent errors, the scale of the noise at which each term's smoothing is chosen."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from npreg.fitting.backfitting.proxy import stand_in
from npreg.fitting.penalised import PenalisedFitter, penalised_term
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.scores import Leverages, noise_scales_of
from npreg.fitting.selection.search import Choice
from npreg.linalg.solver import ROUGH_MARGIN
from npreg.terms.options import Smooth

if TYPE_CHECKING:
    from npreg.fitting.estimate import Fit

#: Scales within this factor give the same fit: an edf goes with their fourth root.
_ALIKE = 1.15

#: The most coefficients of the splines that stand in for one local term.
_LARGEST = 600

#: Their lambdas' range is halved so often, which meets an edf to about 2%.
_HALVINGS = 9


def spline_view(fit: Fit) -> tuple[PenalisedSmoother, list[Smooth[Any]]]:
    """The fit and its curves, with a penalised spline of the same edf for each local term."""
    problem, smoother = fit.held, fit.smoother
    if not problem.locals:
        assert smoother.block is not None
        return smoother.block, list(problem.splines)
    edfs, splines = {}, {}
    for term in problem.locals:
        edf = 1 + np.mean([smoother.test_freedom[label].edf for label in term.curves])
        least = 2 ** len(term.options.predictors)
        edfs[term.label], most = max(edf, least + 0.5), max(_LARGEST // len(term.curves), least**2)
        splines[term.label] = stand_in(term, max(3 * edf, 2 * least**2), problem, most)
    problem = problem.with_smooths(splines)
    fitter = PenalisedFitter(problem, list(map(penalised_term, problem.smooths)))
    reduced, names = fitter.reduce_working(smoother.working), fitter.solver.lambdas
    held = {s.name: s.held for term in problem.smooths for s in term.settings()}
    system, lams = reduced.system, np.array([held[name] for name in names])
    low = system.low + ROUGH_MARGIN  # short of interpolation, which would leave no residuals
    for label, spline in splines.items():
        own, share = np.isin(names, spline.parameter_labels()), 0.5
        for halving in range(_HALVINGS):
            lams[own] = np.exp(low + share * (system.high - low))[own]
            excess = np.mean([system.trace(lams, curve) for curve in spline.curves]) - edfs[label]
            share += math.copysign(0.25 / 2**halving, excess)
    choice = Choice(dict(zip(names, lams.tolist())))
    return fitter.smoother(reduced, choice), [t.held_at(choice.values) for t in problem.splines]


def noise_scales(fit: Fit) -> dict[str, float]:
    """By selected spline, and by curve of a selected local term, whose levels are chosen apart. Of
    two ways of clustering, the noisier counts."""
    written = fit.written
    selected = {t.label for t in written.smooths if t.options.is_selected and not t.groups}
    if written.dependence is None or not selected:
        return {}
    block, terms = spline_view(fit)
    errors = block.working.response - block.fitted
    scales: dict[str, float] = {}
    for term in (term for term in terms if term.label in selected):
        is_local = any(local.label == term.label for local in written.locals)
        parts = {k: [k] for k in term.curves} if is_local else {term.label: list(term.curves)}
        for way in written.dependence.ways:
            found = noise_scales_of(Leverages(block, term, way), errors, parts.values())
            scales |= {k: max(scale, scales.get(k, 0.0)) for k, scale in zip(parts, found)}
    return {label: scale for label, scale in scales.items() if 0 < scale < math.inf}


def next_scales(fit: Fit, may_fall: bool) -> dict[str, float] | None:
    """None if those at which the fit was chosen will do."""
    old, new = fit.held.noise_scales, noise_scales(fit)
    if not may_fall:
        new = {label: max(scale, old.get(label, 0)) for label, scale in new.items()}
    is_settled = all(
        1 / _ALIKE < old.get(label, 0) / scale < _ALIKE for label, scale in new.items()
    )
    return None if is_settled else new
