"""Predictions for the steps after the end of each series."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from npreg.formula.future import Ends, future_rows, series_ends
from npreg.formula.table import Table
from npreg.formula.timeline import evident_order
from npreg.inference.forecasts import Carried
from npreg.inference.functionals import functional
from npreg.results import answers
from npreg.results.labelled import LabelledFit
from npreg.results.prediction import Prediction
from npreg.results.requests import request
from npreg.terms.validation import whole

_MOST_ROWS = 10_000_000


def forecast(
    fit: LabelledFit, steps: Any, newdata: Any, weights: Any, offset: Any, exposure: Any
) -> Prediction:
    statistics, known = fit.statistics, fit.statistics.rows.whole
    ends = fit.ends or _evident_ends(fit)
    count = whole("steps", steps, 1, _MOST_ROWS // len(ends.rows))
    asked = request(fit, future_rows(ends, count, fit.frame.sources, newdata))
    new_weights = answers.new_weights(fit, asked, weights)
    shift = asked.offset(fit.frame, offset, exposure)
    if not (rho := statistics.likelihood.parameters.get("rho")):
        return answers.prediction(fit, asked, shift, new_weights)
    assert asked.rows is not None
    series, ahead = np.divmod(asked.rows.complete, count)
    last, correlations, own = ends.rows[series], rho ** (ahead + 1), new_weights()
    if not own.all():
        raise ValueError("the weights of a forecast must be above 0")
    shares = correlations * np.sqrt(known.weights[last] / own)
    found = Carried.of(functional(statistics, asked.query, shift), last, shares)
    return Prediction(found, asked, True, lambda: found, None, lambda: own / (1 - correlations**2))


def _evident_ends(fit: LabelledFit) -> Ends:
    """For a fit that was not told the order of its rows."""
    frame = fit.frame
    if (timeline := fit.statistics.rows.whole.timeline or evident_order(frame)) is None:
        raise ValueError(
            "forecast() needs the order of the rows in time, and the model leaves that in doubt. "
            "Fit it with ar1=True, time= and any groups=; or use get_prediction(newdata)"
        )
    table = fit.source
    if table is None:  # a loaded fit has the model's own columns, on its own rows
        table = Table(fit.decoded(frame.columns, frame.predictor_keys, frame.index))
        frame = replace(frame, positions=None)
    return series_ends(frame, table, timeline, None, None)
