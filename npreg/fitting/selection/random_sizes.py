"""The size of the basis that the curves of an fs term share, when the formula leaves it open."""

from npreg.arrays import Array
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.problem import Problem
from npreg.fitting.selection.lack_of_fit import lack_of_fit
from npreg.limits import MAX_RANDOM_CURVE_SIZE
from npreg.terms.knots import distinct_values, place_knots
from npreg.terms.options import RandomOptions, Smooth

#: K starts from mgcv's, and doubles while a level's edf is past this share of it, or the residuals
#: hold signal within the levels.
_FIRST_SIZE, _ROOM = 10, 0.6


class RandomSizes:
    def __init__(self, problem: Problem) -> None:
        self._rows, curves = problem.rows, [t for t in problem.randoms if t.options.is_curve]
        self._curves = [(term, distinct_values(term, problem.rows)) for term in curves]
        self._sizes = {
            t.label: t.options.K[0] or _within(_FIRST_SIZE, x) for t, (x,) in self._curves
        }

    def placed(self) -> dict[str, Smooth[RandomOptions]]:
        return {
            t.label: place_knots(t.with_options(K=(self._sizes[t.label],)), self._rows, values)
            for t, values in self._curves
        }

    def advance(self, block: PenalisedSmoother) -> bool:
        """Returns whether any has grown."""
        before = dict(self._sizes)
        for term, (values,) in self._curves:
            size, edf = before[term.label], block.curves[term.label].edf / term.options.count
            larger, rows = _within(2 * size, values), self._rows.survey.rows / term.options.count
            if term.options.K[0] or not term.options.is_selected or larger == size or size >= rows:
                continue
            if edf > _ROOM * size or lack_of_fit(term, [values], block).is_clear:
                self._sizes[term.label] = larger
        return self._sizes != before


def _within(size: int, values: Array) -> int:
    """A knot at each distinct value is all that a cubic spline can use."""
    return min(size, len(values) + 2, MAX_RANDOM_CURVE_SIZE)
