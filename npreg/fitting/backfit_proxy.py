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
from npreg.fitting.backfit import Component
from npreg.fitting.dense_block import DenseBlock, DenseSmoother
from npreg.fitting.problem import Problem
from npreg.fitting.search import Choice
from npreg.fitting.smoother import Freedom, Noise, Smoother
from npreg.terms.constructors import s, te
from npreg.terms.options import Smooth
from npreg.terms.parametric import ParametricPart
from npreg.terms.query import Query
from npreg.terms.spline import SplineTerm, place_knots


class BackfitProxy:
    def __init__(
        self, problem: Problem, block: DenseBlock, choice: Choice, components: list[Component]
    ) -> None:
        working = components[0].smoother.working
        stand_ins = [_stand_in(component, problem) for component in components]
        splines = [term for term in block.terms if isinstance(term, SplineTerm)]
        lams = Choice(choice.values | {t.label: np.zeros(len(t.bases)) for t in stand_ins})
        self.whole = DenseBlock(problem, splines + stand_ins).smoother(working, lams)
        constant = replace(problem, parametric=ParametricPart.intercept())
        self._swaps: list[tuple[Component, DenseSmoother]] = [
            (component, DenseBlock(constant, [stand_in]).smoother(working, lams))
            for component, stand_in in zip(components, stand_ins)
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
    def df_resid(self) -> float:
        return len(self.leverage) - self.reference_df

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
        whole = replace(query, part=None)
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


def _stand_in(component: Component, problem: Problem) -> SplineTerm:
    keys = component.term.smooth.keys
    most = {1: 40, 2: 10, 3: 5}.get(len(keys), 2)
    size = int(np.clip(round(component.smoother.edf ** (1 / len(keys))), 2, most))
    common: dict[str, Any] = {
        "K": size,
        "degree": 1,
        "p": min(2, size - 1),
        "knots": "quantile",
        "lam": 0,
    }
    options = (s if len(keys) == 1 else te)(*keys, **common)
    return SplineTerm(place_knots(Smooth(component.term.label, options), problem.columns))
