"""A labelled fit as the content of a saved file, with its rows or with what it needs of them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npreg.data.dependence import Clustering, Dependence
from npreg.data.series import Timeline
from npreg.fitting.binned import BinnedSmoother
from npreg.fitting.estimate import settled
from npreg.fitting.problem import Problem
from npreg.fitting.scores import Factored
from npreg.fitting.smoother import Noise, Smoother
from npreg.formula.future import Course, Ends
from npreg.inference.likeness import Likeness
from npreg.inference.statistics import Statistics
from npreg.linalg.covariance import Matrix
from npreg.results.labelled import LabelledFit
from npreg.storage import fits, format1


def to_content(fit: LabelledFit, data: bool) -> dict[str, Any]:
    statistics, block = fit.statistics, fit.statistics.smoother.block
    data = data and fit.frame.has_rows and not fit.is_partitioned
    if (
        not data
        and statistics.problem.locals
        and not isinstance(statistics.smoother, BinnedSmoother)
    ):
        raise ValueError(
            f"{statistics.problem.locals[0].label} is a local term, which predicts from the rows "
            "themselves, so it cannot be saved with data=False"
        )
    content: dict[str, Any] = fits.to_plain(fit.frame, statistics.fit, fit.traces, data) | {
        "cov_type": statistics.cov_type,
        "variance_model": fit.variance and to_content(fit.variance, data),
        "reference": fit.reference,
        "likeness": fit.likeness and tuple(fit.likeness),
        "dependence": statistics.dependence and _plain_dependence(statistics.dependence, data),
        "ends": fit.ends if data else None,
        "noise_scales": statistics.problem.noise_scales,
    }
    if not data:
        fit.variance_intervals(0.05)
        content["statistics"] = {name: getattr(statistics, name) for name in statistics.KEPT}
        content["noises"] = [
            (
                noise.scale,
                _plain_meat(block.meat(noise) if block else None),
                noise.priors,
                noise.curvature,
                noise.absorbed,
            )
            for noise in statistics.noises
        ]
        content["findings"] = {name: getattr(fit, name) for name in fit.KEPT}
        if fit.variance:
            content["variance_model"]["findings"]["fitted_range"] = fit.variance.fitted_range
    return content


def from_content(content: dict[str, Any], version: int) -> LabelledFit:
    variance = content["variance_model"] and from_content(content["variance_model"], version)
    errors = {
        "dependence": _read_dependence(content.get("dependence")),
        "noise_scales": content.get("noise_scales", {}),
    }
    if version == 1:
        frame, fit = format1.from_plain(content)
        reference = float(variance.statistics.mean.mean()) if variance else 1.0
    else:
        frame, fit = fits.from_plain(content, partial(_smoother, errors))
        fit = replace(fit, written=replace(fit.written, **errors), held=replace(fit.held, **errors))
        fit, reference = (
            replace(fit, smoother=settled(fit.smoother, fit.held)),
            content["reference"],
        )
    statistics = Statistics(fit, content["cov_type"], variance.statistics if variance else None)
    vars(statistics).update(content.get("statistics", {}))
    if "noise" in content:  # from before there could be several
        content = content | {"noises": [(*content["noise"], {}, None, ())]}
    if "noises" in content:
        statistics.noises = tuple(
            Noise(
                scale, meat=_read_meat(meat), priors=priors, curvature=curvature, absorbed=absorbed
            )
            for scale, meat, priors, curvature, absorbed in content["noises"]
        )
    labelled = LabelledFit(frame, statistics, variance, reference)
    labelled.likeness = content.get("likeness") and Likeness(*content["likeness"])
    if ends := content.get("ends"):
        courses = {name: Course(*course) for name, course in Ends(*ends).courses.items()}
        labelled.ends = Ends(*ends)._replace(courses=courses)
    vars(labelled).update(content.get("findings", {}))
    return labelled


def _smoother(errors: dict[str, Any], content: dict[str, Any], held: Problem) -> Smoother:
    return fits.stored_smoother(content, replace(held, **errors))


def _plain_dependence(dependence: Dependence, data: bool) -> dict[str, Any]:
    """Without the rows, the numbers of clusters and of lags are kept."""
    rows, timeline = slice(None if data else 0), dependence.timeline
    return {
        "ways": [
            (way.codes if data else np.empty(0, np.intp), way.units, way.lags)
            for way in dependence.ways
        ],
        "name": dependence.name,
        "is_corrected": dependence.is_corrected,
        "timeline": timeline and (timeline.order[rows], timeline.steps[rows], timeline.name),
    }


def _read_dependence(plain: dict[str, Any] | None) -> Dependence | None:
    if plain is None:
        return None
    ways, timeline = tuple(Clustering(*way) for way in plain["ways"]), plain["timeline"]
    return Dependence(ways, plain["name"], plain["is_corrected"], timeline and Timeline(*timeline))


def _plain_meat(meat: Matrix | Factored | None) -> Any:
    return tuple(meat) if isinstance(meat, Factored) else fits.plain_matrix(meat)


def _read_meat(plain: Any) -> Matrix | Factored | None:
    return Factored(*plain) if isinstance(plain, tuple) else fits.read_matrix(plain)
