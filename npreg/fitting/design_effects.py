"""Under dependent errors, the scale of the noise at which each term's smoothing is chosen."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from npreg.fitting.backfitting.proxy import stand_in
from npreg.fitting.penalised import PenalisedFitter, penalised_term
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.problem import Problem
from npreg.fitting.scores import Leverages, noise_scales_of
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.search import Choice
from npreg.linalg.solver import ROUGH_MARGIN
from npreg.terms.options import Smooth

if TYPE_CHECKING:
    from npreg.fitting.estimate import Fit

#: Scales within this factor give the same fit: an edf goes with their fourth root.
_ALIKE = 1.15

#: After so many rounds the scales only rise, so that they cannot swing between two fits.
_FREE_ROUNDS, _MOST_ROUNDS = 3, 8

#: The most coefficients of the splines that stand in for one local term. A pilot has so many for
#: each predictor, if it has the rows.
_LARGEST, _PILOT, _ROWS_A_KNOT = 600, 60, 4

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


def at_design_effects(
    problems: Sequence[Problem], fit: Callable[[Sequence[Problem]], list[Fit]]
) -> list[Fit]:
    """The smoothing and the noise that it meets depend on each other. They are found in turn, from
    the fit for independent rows, so that no sharp feature is passed by.

    REML is sure to leave a fit that follows the noise, as Cp is not. So splines chosen by REML find
    the scales for local terms, and for other criteria too.
    """
    pilots = [_pilot(problem, fit) for problem in problems]
    fits = fit(pilots)
    for done in range(_MOST_ROUNDS):
        scales = [_next_scales(own, may_fall=done < _FREE_ROUNDS) for own in fits]
        if not any(scales):
            break
        parts = zip(pilots, fits, scales)
        fits = fit([replace(p, noise_scales=s or f.held.noise_scales) for p, f, s in parts])
    if all(pilot is problem for pilot, problem in zip(pilots, problems)):
        return fits
    return fit([replace(p, noise_scales=_noise_scales(f, p)) for p, f in zip(problems, fits)])


def _pilot(problem: Problem, fit: Callable[[Sequence[Problem]], list[Fit]]) -> Problem:
    if not problem.locals and Criterion.of(problem).name == "reml":
        return problem
    terms = {term.label: term.with_options(select="reml") for term in problem.splines}
    for term in problem.locals:
        dimension, curves = len(term.options.predictors), len(term.curves)
        size = min(problem.rows.survey.observations / curves / _ROWS_A_KNOT, _PILOT * dimension)
        spline = stand_in(
            term, max(size, 3**dimension), problem, max(_LARGEST // curves, 3**dimension)
        )
        terms[term.label] = spline.with_options(lam=None)
    rows = problem.rows
    if problem.robust_passes and len(problem.likelihood.scales) == 1:
        rows = rows.replaced(weights=fit([problem])[0].smoother.working.weights)
    return replace(problem.with_smooths(terms), rows=rows)


def _noise_scales(fit: Fit, asked: Problem) -> dict[str, float]:
    """By selected spline, and by curve of a selected local term, whose levels are chosen apart. Of
    two ways of clustering, the noisier counts."""
    selected = {t.label for t in asked.smooths if t.options.is_selected}
    block, scales = fit.smoother.block, dict[str, float]()
    assert block is not None and asked.dependence is not None
    errors = block.problem.rows.map(block.score_errors)
    for term in (term for term in fit.held.splines if term.label in selected):
        is_local = any(local.label == term.label for local in asked.locals)
        parts = {k: [k] for k in term.curves} if is_local else {term.label: list(term.curves)}
        for way in asked.dependence.ways:
            found = noise_scales_of(Leverages(block, term, way), errors, parts.values())
            scales |= {k: max(scale, scales.get(k, 0.0)) for k, scale in zip(parts, found)}
    return {label: scale for label, scale in scales.items() if 0 < scale < math.inf}


def _next_scales(fit: Fit, may_fall: bool) -> dict[str, float] | None:
    """None if those at which the fit was chosen will do."""
    old, new = fit.held.noise_scales, _noise_scales(fit, fit.written)
    if not may_fall:
        new = {label: max(scale, old.get(label, 0)) for label, scale in new.items()}
    ratios = (old.get(label, 0) / scale for label, scale in new.items())
    return None if all(1 / _ALIKE < ratio < _ALIKE for ratio in ratios) else new
