"""Approximate edf and variances for a backfitted model, at a cost linear in n.

Each local term is replaced by an unpenalised spline of about its own edf, which captures how it
competes with the other terms. Then what the spline gives alone is swapped for what the local
smoother gives alone. With lines for splines, this is the rule of Chambers and Hastie (1992).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.backfitting.equations import Component
from npreg.fitting.penalised import PenalisedFitter, penalised_term
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.problem import Problem
from npreg.fitting.selection.search import Choice
from npreg.fitting.smoother import Noise, Smoother
from npreg.linalg.solver import Freedom
from npreg.terms.constructors import s, te
from npreg.terms.knots import place_knots
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.parametric import ParametricPart
from npreg.terms.query import Query

#: The most coefficients of a stand-in, which keeps the proxy small.
_LARGEST = 125


class BackfitProxy:
    def __init__(self, problem: Problem, choice: Choice, components: list[Component]) -> None:
        working = components[0].smoother.working
        self.stand_ins = {
            c.term.label: stand_in(c.term.smooth, c.smoother.edf, problem) for c in components
        }

        def fit(parametric: ParametricPart, smooths: list[Smooth[Any]]) -> PenalisedSmoother:
            own = replace(problem, parametric=parametric, smooths=tuple(smooths))
            fitter = PenalisedFitter(own, list(map(penalised_term, smooths)))
            zeros = {name: 0.0 for t in self.stand_ins.values() for name in t.parameter_labels()}
            return fitter.smoother(fitter.reduce_working(working), Choice(choice.values | zeros))

        self.whole = fit(problem.parametric, [*problem.penalised, *self.stand_ins.values()])
        self._swaps = [
            (c, fit(ParametricPart.intercept(), [self.stand_ins[c.term.label]])) for c in components
        ]

    def _swapped(self, measure: Callable[[Smoother], Any]) -> Any:
        swaps = (measure(component.smoother) - measure(alone) for component, alone in self._swaps)
        return sum(swaps, measure(self.whole))

    @cached_property
    def leverage(self) -> Array:
        return np.clip(self._swapped(lambda smoother: smoother.leverage), 0, 1)

    @cached_property
    def reference_df(self) -> float:
        return self._swapped(lambda smoother: smoother.reference_df)

    @property
    def spent_df(self) -> float:
        return self.reference_df

    @cached_property
    def curves(self) -> dict[str, Freedom]:
        curves = dict(self.whole.curves)
        for component, alone in self._swaps:
            label = component.term.label
            change = np.subtract(component.smoother.curves[label], alone.curves[label])
            curves[label] = Freedom(*np.add(curves[label], change).tolist())
        return curves

    def _spread(self, measure: str, query: Query, noise: Noise) -> Array:
        total = getattr(self.whole, measure)(query, noise)
        whole = replace(query, term=None)
        for component, alone in self._swaps:
            if component.concerns(query):
                total += getattr(component.smoother, measure)(whole, noise)
                total -= getattr(alone, measure)(whole, noise)
        return total

    def variance(self, query: Query, noise: Noise) -> Array:
        return np.maximum(self._spread("variance", query, noise), 0)

    def covariance(self, query: Query, noise: Noise) -> Array:
        return self._spread("covariance", query, noise)

    def coefficient_covariance(self, combinations: Array, noise: Noise) -> Array:
        """Of parametric and spline coefficients, which stand first in both designs."""
        padded = np.zeros((len(combinations), self.whole.design.width))
        shared = min(combinations.shape[1], padded.shape[1])
        padded[:, :shared] = combinations[:, :shared]
        return self.whole.coefficient_covariance(padded, noise)


def stand_in(
    term: Smooth[Any], edf: float, problem: Problem, most: int = _LARGEST
) -> Smooth[SplineOptions]:
    """An unpenalised piecewise linear spline in the same predictors, of about this edf."""
    keys = term.keys
    size = max(2, round(min(max(edf, 0), most) ** (1 / len(keys))))
    make: Any = s if len(keys) == 1 else te
    options = make(*keys, K=size, degree=1, p=min(2, size - 1), knots="quantile", lam=0)
    return place_knots(Smooth(term.label, options), problem.rows)
