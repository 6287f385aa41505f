"""Opening a fit of format 1, which holds the last least-squares problem in place of its solution.

Its terms keep the meaning that they had: what the formula now leaves to other terms is recorded in
fields that format 1 lacks, and whose defaults leave nothing. Only the centring is new: a by= curve
is centred on all the rows, which moves a constant between it and its level's coefficient.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from npreg.data.chunk import Working
from npreg.fitting.estimate import Fit, fitter_for
from npreg.fitting.fitter import RowwiseFitter
from npreg.fitting.penalised import PenalisedFitter
from npreg.fitting.problem import Problem
from npreg.fitting.smoother import Smoother
from npreg.formula.frame import Frame
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.likelihood import Likelihood
from npreg.likelihoods.registry import of_family
from npreg.storage import fits


def from_plain(plain: dict[str, Any]) -> tuple[Frame, Fit]:
    family, (given, rho) = fits.read_family(plain["family"]), plain["rho"]
    held: Likelihood = Gaussian(rho=rho) if family is None else of_family(family)
    estimates = plain["estimates_alpha"] or (rho is not None and given is None)
    if held.key == "binomial":
        held = replace(held, is_binary=bool(np.isin(plain["frame"]["y"], [0, 1]).all()))  # type: ignore[call-arg]
    changes = {
        "held_smooths": list(map(_with_fixed_window, plain["held_smooths"])),
        "likelihoods": [replace(held, estimates=estimates), held.held()],
        "weights": plain["weights"] if plain["variance_model"] else None,
    }
    return fits.from_plain(plain | changes, _solved)


def _with_fixed_window(smooth: dict[str, Any]) -> dict[str, Any]:
    """A chosen window was kept in gaps and outside the data, as a written one still is."""
    if "local" not in smooth:
        return smooth
    name = "span" if smooth["local"]["nearest"] else "h"
    return smooth | {"written": (*smooth["written"], name)}


def _solved(plain: dict[str, Any], held: Problem) -> Smoother:
    (weights, response), timeline = plain["working"], held.rows.whole.timeline
    whitening = timeline and timeline.whitening(held.likelihood.parameters["rho"], weights)
    working, fitter = Working(weights, response, whitening), fitter_for(held)
    if isinstance(fitter, RowwiseFitter):
        return fitter.plain_smoother(working, fits.held_choice(held), None)
    assert isinstance(fitter, PenalisedFitter)
    return fitter.smoother(fitter.reduce_working(working), fits.held_choice(held))
