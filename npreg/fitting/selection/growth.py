"""The bases that a formula leaves open, from one round of fitting to the next.

An automatic curve takes the knots and the penalty that `stiffness.py` learns for it. Any other open
basis is enlarged while it limits the fit, and for as long as that predicts left-out rows better.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.fitting.penalised_smoother import PenalisedSmoother, leverage_of
from npreg.fitting.problem import Problem
from npreg.fitting.selection.cell_means import cell_means
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.lack_of_fit import LackOfFit, lack_of_fit
from npreg.fitting.selection.random_sizes import RandomSizes
from npreg.fitting.selection.spectrum import learn_spectrum
from npreg.fitting.selection.stiffness import Shape, learn_shape
from npreg.fitting.smoother import spare
from npreg.likelihoods.likelihood import Likelihood
from npreg.limits import MAX_BLOCK_ENTRIES, MAX_SHAPED_SIZE, MAX_THIN_PLATE_SIZE
from npreg.terms.knots import distinct_values, place_knots, sizes
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.spline import is_banded

#: Where growth stops: for the banded solver, and for a term in the dense one.
_MOST_BANDED, _MOST_DENSE = 50_000, 1_000

#: Beside random effects, the splines keep to a third of what the block solver can hold.
_RANDOM_ROOM = 3

#: The edf that a basis function can give without limiting the fit. Straight pieces give less.
_ROOM_LINEAR, _ROOM_CUBIC, _ROOM_PLATE = 0.3, 0.6, 0.75

#: A fit is clearly better if its leave-one-out loss is lower by this many standard errors.
_CLEARLY = 2.0

#: A change in the edf by less than this factor leaves the fit what it was.
_ALIKE = 1.1

#: Shapes are learned again once the variance of the residuals has fallen by this factor.
_QUIETER = 1.5

#: A step at least doubles K. It leaves this factor of room over the edf, and lays so many knots to
#: each bin in which the residuals hold signal.
_HEADROOM, _KNOTS_A_BIN = 1.7, 1.5

#: A larger basis can matter if the predictors have this many distinct values to a basis function.
_VALUES_A_FUNCTION = 1.2

#: Knots move to quantiles only if the bulk of the rows is this many times denser than the whole.
#: Uniformly random rows come to 1.1.
_SKEWED = 1.2

#: An automatic surface starts with at most one coefficient to this many rows, or else at this K.
_ROWS_A_COEFFICIENT, _LEAST_MARGIN = 8, 5

#: The same for a thin plate, whose functions lie only where the rows are.
_ROWS_A_PLATE_FUNCTION, _LEAST_PLATE = 2, 30


class BasisCheck(NamedTuple):
    size: int
    edf: float
    crowding: float  # the edf over what the basis can give without limiting the fit
    left_over: LackOfFit
    has_room: bool  # the predictors have enough distinct values for a larger basis to matter

    @property
    def has_signal_left(self) -> bool:
        return self.left_over.is_clear


def check_basis(
    term: Smooth[SplineOptions], values: Sequence[Array], block: PenalisedSmoother
) -> BasisCheck:
    edf, size = 1 + max(block.curves[label].edf for label in term.curves), _size(term)
    shares = [_ROOM_LINEAR if degree == 1 else _ROOM_CUBIC for degree in term.options.degree]
    shares = [_ROOM_PLATE] if term.options.is_isotropic else shares
    has_room = math.prod(map(len, values)) > _VALUES_A_FUNCTION * size
    crowding = edf / (size * math.prod(shares))
    left_over = lack_of_fit(term, values, block)
    if left_over.pvalue < 1 and (scale := block.problem.noise_scales.get(term.label)):
        cells = left_over.bins ** len(values) * len(term.curves)
        left_over = _deflated(left_over, cells, scale / _noise(block))
    return BasisCheck(size, edf, crowding, left_over, has_room)


def _deflated(found: LackOfFit, cells: int, effect: float) -> LackOfFit:
    """As a chi-squared statistic over its design effect (Rao and Scott 1981)."""
    from scipy.special import chdtrc

    spread = math.sqrt(2 * cells)
    squares = max(cells + found.statistic * spread, 0) / max(effect, 1)
    pvalue = max(found.pvalue, float(chdtrc(cells, squares)))
    return found._replace(statistic=(squares - cells) / spread, pvalue=pvalue)


def _size(term: Smooth[SplineOptions]) -> int:
    return math.prod(sizes(term.options))


def can_grow(term: Smooth[SplineOptions]) -> bool:
    options = term.options
    is_open = any(k is None and isinstance(rule, str) for k, rule in zip(options.K, options.knots))
    return is_open and (options.lam is None or bool(options.lam.all()))


class Growth:
    def __init__(self, problem: Problem) -> None:
        self.problem, self._splines = problem, {term.label: term for term in problem.splines}
        growing = [term for term in problem.splines if can_grow(term)]
        is_reml = bool(growing) and Criterion.of(problem).name == "reml"
        self._automatic = {term.label for term in growing if is_reml and term.is_automatic}
        self._plates = {t.label for t in growing if t.options.is_isotropic} & self._automatic
        self._automatic -= self._plates
        curves = {t.label for t in growing if len(t.options.predictors) == 1} & self._automatic
        self._open = [term for term in growing if term.label not in curves]
        self._shaped = [
            t
            for t in problem.splines
            if t.label in curves or (t.options.adaptive and not t.options.stiffness)
        ]
        self._values = {
            term.label: distinct_values(term, problem.rows.sample)
            for term in self._open + self._shaped
        }
        self._sized = self._splines | {term.label: self._first_size(term) for term in self._open}
        self._shapes = {
            label: Shape.first(self._splines[label].options, *self._values[label])
            for label in curves
        }
        for term in (term for term in problem.pilot if term.label in curves):
            (knots,), (stiffness,) = term.options.knots, term.options.stiffness
            lams: Any = [s.held for s in term.settings() if not s.is_shrinkage]
            self._shapes[term.label] = Shape(knots, stiffness, float(np.median(lams)))
        self._noise, self._is_growing = math.inf, bool(self._open)
        self._random = RandomSizes(problem)
        self._is_provisional = False
        self._smaller: tuple[PenalisedSmoother, dict[str, Smooth[SplineOptions]]] | None = None
        if self._shaped and problem.is_lone and problem.is_least_squares:
            self.learn(problem, None, 0.0)

    def restarted(self, problem: Problem) -> Growth:
        """For the same terms under another likelihood, from the bases that this one reached."""
        other = Growth(problem)
        vars(other).update(_sized=dict(self._sized), _shapes=dict(self._shapes))
        return other

    def continued(self, problem: Problem, pilot: Any, on_all: Any) -> Growth:
        """From a sample to all the rows. `on_all` is the sample's `pilot` fit, seen on those."""
        other = Growth(problem)
        vars(other).update(_sized=dict(self._sized))
        if other.is_pilot:
            vars(other).update(_shapes=dict(self._shapes))
            other.learn(problem, on_all, _noise(pilot))
        return other

    def _first_size(self, term: Smooth[SplineOptions]) -> Smooth[SplineOptions]:
        options, count = term.options, len(term.options.K)
        rows = self.problem.rows.survey.observations / len(term.curves)
        if options.is_isotropic:
            room = min(rows / _ROWS_A_PLATE_FUNCTION, self._most(term), *sizes(options))
            size = max(room, min(_LEAST_PLATE, *sizes(options)), 2 * (options.df or 0))
            return term.with_options(K=(min(int(size), MAX_THIN_PLATE_SIZE),))
        if term.label in self._automatic:
            fill = max(int((rows / _ROWS_A_COEFFICIENT) ** (1 / count)), _LEAST_MARGIN)
            values = self._values[term.label]
            filled = (min(size, fill, len(own) + 2) for size, own in zip(sizes(options), values))
            return term.with_options(K=tuple(filled), knots=("quantile",) * count)
        least = math.ceil((2 * (options.df or 0)) ** (1 / count))  # room for a df that is asked for
        margins = zip(options.K, sizes(options), options.knots)
        K = (k or max(size, least) if isinstance(rule, str) else k for k, size, rule in margins)
        return term.with_options(K=tuple(K))

    @property
    def is_pilot(self) -> bool:
        """Whether the next fit serves only to give the partial residuals."""
        return bool(self._shaped) and self._noise == math.inf

    @property
    def starts(self) -> dict[str, float]:
        """Lambdas from which a search can start."""
        return {
            setting.name: shape.lam
            for label, shape in self._shapes.items()
            if shape.lam and label in self._automatic
            for setting in self._splines[label].settings()
            if not setting.is_shrinkage
        }

    def placed(self) -> Problem:
        self._fitted = dict(self._sized)
        splines = {label: self._place(term) for label, term in self._sized.items()}
        return self.problem.with_smooths(splines | self._random.placed())

    def _place(self, term: Smooth[SplineOptions]) -> Smooth[SplineOptions]:
        shape, is_automatic = self._shapes.get(term.label), term.label in self._automatic
        if shape is not None and is_automatic:
            return term.with_options(
                degree=(3,), knots=(shape.knots,), stiffness=(shape.stiffness,)
            )
        term = place_knots(term, self.problem.rows, self._values.get(term.label))
        knots = list(map(np.asarray, term.options.knots))
        if shape is not None:
            return term.with_options(stiffness=(shape.on(knots[0], term.options.p[0]),))
        if is_automatic:
            return term.with_options(stiffness=tuple(Shape.spaced(k).stiffness for k in knots))
        return term

    def requantiled(self) -> tuple[str, ...]:
        """Of the last problem that was placed."""

        def rules(term: Smooth[SplineOptions]) -> list[str]:
            return [rule for rule in term.options.knots if isinstance(rule, str)]

        textbook = (term for term in self._open if term.label not in self._automatic)
        return tuple(t.label for t in textbook if rules(t) != rules(self._fitted[t.label]))

    def advance(self, block: PenalisedSmoother | None, likelihood: Likelihood) -> bool:
        """From a fit of the last problem that was placed. Returns whether any term changed."""
        if block is None:
            return False
        was_pilot = self.is_pilot
        is_learning = bool(self._shaped) and (
            was_pilot or (self._noise > 0 and _QUIETER * _noise(block) < self._noise)
        )
        # A variance is learned again, from residuals that no longer hold the pilot's misfit.
        is_learning |= self._is_provisional
        self._is_provisional = self.is_pilot and bool(self.problem.predictor)
        if is_learning:
            self.learn(replace(self.problem, likelihood=likelihood), block, _noise(block))
        is_larger = not was_pilot and self._random.advance(block)
        is_stiffer = self._stiffen(block)  # a size is judged under its learned penalty
        return is_stiffer or (self._is_growing and self._grow(block)) or is_learning or is_larger

    def _stiffen(self, block: PenalisedSmoother) -> bool:
        plain = [t for t in block.problem.splines if t.label in self._plates and not t.is_learned]
        for term in plain:
            noise = self.problem.noise_scales.get(term.label) or _noise(block)
            learned = term.with_options(stiffness=(learn_spectrum(term, block, noise),))
            self._sized = self._sized | {term.label: learned}
        return bool(plain)

    def learn(self, problem: Problem, block: PenalisedSmoother | None, noise: float) -> None:
        """A shape is learned against all that the other terms leave, and again if that shrinks."""
        self._noise, curves = noise, [(t, self._values[t.label][0]) for t in self._shaped]
        for (term, values), means in zip(curves, cell_means(curves, problem, block)):
            is_automatic = term.label in self._automatic
            shape = means and learn_shape(
                term.options, values, means, self._most(term), is_automatic
            )
            if shape is not None:
                self._shapes[term.label] = shape

    def _grow(self, block: PenalisedSmoother) -> bool:
        if self._smaller is not None and not _predicts_better(block, self._smaller[0]):
            # The step is taken back if it spent degrees of freedom that nobody asked for.
            before, sized = self._smaller
            self._is_growing = False
            is_selected = any(term.options.is_selected for term in self._open)
            if is_selected and block.edf > _ALIKE * before.edf and not self._was_full(block):
                self._sized = sized
                return True
            return False
        steps = {term.label: self._grown(term, block) for term in self._open}
        larger = {label: step for label, step in steps.items() if step is not None}
        self._smaller = (block, self._sized) if larger else None
        self._sized = self._sized | larger
        return bool(larger)

    def _was_full(self, block: PenalisedSmoother) -> bool:
        """Whether the step relieved a full plate, whose bias its bands would not show, and stayed
        well short of interpolation."""
        assert self._smaller is not None
        (before, sized), rows = self._smaller, self.problem.rows.survey.observations
        return _ROWS_A_PLATE_FUNCTION * block.edf < rows and any(
            before.curves[curve].edf > _ROOM_PLATE * _size(sized[label])
            for label in self._plates
            for curve in sized[label].curves
        )

    def _is_banded(self, term: Smooth[SplineOptions]) -> bool:
        problem = self.problem
        is_plain = is_banded(term) and (term.is_open or problem.likelihood.is_quadratic)
        return problem.is_lone and is_plain and "rho" not in problem.likelihood.parameters

    def _most(self, term: Smooth[SplineOptions]) -> int:
        """Basis functions along one margin."""
        sharers = max(1, len(term.levels), len(self._splines) / 2)
        most = _MOST_BANDED if self._is_banded(term) else _MOST_DENSE / sharers
        if levels := max((t.options.count for t in self.problem.randoms), default=0):
            most = min(most, MAX_BLOCK_ENTRIES / (_RANDOM_ROOM * levels * len(self._splines)))
        most = min(most, MAX_SHAPED_SIZE) if term.options.shape else most
        return max(4, int(most ** (1 / len(term.options.K))))

    def _grown(
        self, written: Smooth[SplineOptions], block: PenalisedSmoother
    ) -> Smooth[SplineOptions] | None:
        """The term with a larger basis, or None if it needs none or can have none."""
        current, values = self._sized[written.label], self._values[written.label]
        check, options, most = (
            check_basis(current, values, block),
            current.options,
            self._most(current),
        )
        has_signal_left = check.has_signal_left and options.is_selected
        if check.crowding <= 1 and not has_signal_left:
            return None
        new_sizes, rules = sizes(options), list(options.knots)
        for m, own in enumerate(values):
            if written.options.K[m] is not None or not isinstance(rules[m], str):
                continue
            wanted = new_sizes[m] * max(2, _HEADROOM * check.crowding) ** (1 / len(values))
            if has_signal_left:
                bins: float = check.left_over.bins
                if rules[m] == "uniform":  # even bins, as fine as the bulk's
                    bins = (options.period[m] or own[-1] - own[0]) / check.left_over.widths[m]
                if rules[m] == "uniform" or written.label in self._automatic:
                    wanted = max(wanted, _KNOTS_A_BIN * bins)
                if options.is_isotropic and check.crowding <= 1:  # a doubling might gain nothing
                    wanted = max(wanted, bins)
                is_skewed = bins > _SKEWED * min(check.left_over.bins, len(own))
                is_beyond = _KNOTS_A_BIN * bins > min(most, 2 * len(own))
                if (
                    rules[m] == "uniform"
                    and is_skewed
                    and is_beyond
                    and {"knots", "knot rule"}.isdisjoint(written.written)
                ):
                    rules[m], wanted = "quantile", new_sizes[m]
            wanted = min(wanted, most, len(own) * (1 + self._is_banded(current)))
            new_sizes[m] = max(new_sizes[m], math.ceil(wanted - 1e-6))
        if new_sizes == sizes(options) and all(a is b for a, b in zip(rules, options.knots)):
            return None
        kept = (k if isinstance(rule, str) else None for k, rule in zip(new_sizes, rules))
        return current.with_options(K=tuple(kept), knots=tuple(rules), stiffness=(), plate=())


def _noise(block: PenalisedSmoother) -> float:
    def squares(chunk: Chunk) -> float:
        working = block.working_at(chunk)
        return working.sum_of_squares(working.response - block.at(chunk))

    rows = block.problem.rows
    rss = block.solution.rss if hasattr(block.solution, "rss") else rows.reduce(squares)
    noise = max(rss, 0.0) / max(rows.survey.observations - block.edf, 1)
    return max(noise, block.problem.known_scale or 0.0)


def _predicts_better(larger: PenalisedSmoother, smaller: PenalisedSmoother) -> bool:
    """By the paired differences of the leave-one-out losses, which assume no model of the noise."""

    def gains_of(chunk: Chunk, predictor: int) -> Array:
        target, losses = larger.of(predictor).working_at(chunk), []
        for block in (smaller.of(predictor), larger.of(predictor)):
            own = block.working_at(chunk)
            leverage = leverage_of(block.design, block.solution.posterior, chunk, own)
            errors = own.whiten(own.response - block.at(chunk)) / spare(leverage / chunk.counts)
            moved = (target.response - own.response) * np.sqrt(own.weights)
            losses.append((errors + moved) ** 2 * target.weights / own.weights)
        return np.nan_to_num(losses[0] - losses[1])

    def summarise(chunk: Chunk) -> Array:
        predictors = {term.predictor for term in larger.problem.splines}
        gains = np.sum([gains_of(chunk, predictor) for predictor in predictors], axis=0)
        return np.array([gains.sum(), (gains**2 / chunk.counts).sum()])

    gain, squares = larger.problem.rows.reduce(summarise)
    return bool(gain > _CLEARLY * math.sqrt(squares))
