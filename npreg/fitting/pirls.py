"""Penalised iteratively reweighted least squares, which chooses the smoothing as it goes.

Each iteration is one pass over the rows. It reduces them to a working least-squares problem for
each linear predictor, on which the smoothing is searched without them (Gu 1992). The likelihood's
own parameters, theta, take one Newton step on the restricted likelihood, whose derivatives come
from the same pass. With local terms this is local scoring (Hastie and Tibshirani 1990).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.fitting.acceleration import Anderson
from npreg.fitting.fitter import Fitter
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.newton import differences, newton_step, stencil
from npreg.fitting.selection.schedule import Schedule
from npreg.fitting.selection.search import Choice
from npreg.fitting.smoother import Smoother
from npreg.likelihoods.likelihood import Information, Likelihood
from npreg.linalg.solver import Slopes
from npreg.parallel import progress

#: The linear predictors of a chunk, with any offset in the first.
Predictors: TypeAlias = Callable[[Chunk], list[Array]]

_MOST_HALVINGS = 60

#: Mean squared moves of the fit, in units of one observation's noise: near enough for Newton's
#: weights to be safe, and converged. Few rows count as 100 more.
_NEAR, _CONVERGED, _FEW_ROWS = 0.02, 1e-11, 100

#: Several linear predictors converge only linearly, and stop at steps of 0.01 standard errors.
_CONVERGED_IN_TURN = 1e-4

#: Theta stays once a step would lower -2 log L by less than this: 1e-4 of a standard error.
_THETA_SETTLED = 2e-8

#: After a step shorter than this, it is near enough to choose the smoothing by.
_THETA_NEAR = 0.3

#: The longest step in theta. It is halved when the steps turn round, and grows while they do not.
_THETA_STEP = 2.0

#: A step from the start, whose penalty is not known, may raise the deviance by this factor.
_FIRST_RISE = 20.0

#: From a good guess, a search may leave this much of -2 log L: a sixth of a standard error. The
#: lambdas stay once the fit moves by this many standard errors, and Newton's method ends the rest.
_SLIGHT = 0.03

#: The deviance may rise by this share, which is its rounding.
_DEVIANCE_NOISE = 1e-9


class Outcome(NamedTuple):
    likelihood: Likelihood  # with its parameters estimated
    choice: Choice
    smoother: Smoother
    converged: bool
    last: Predictors | None  # where the last step began, if some means were at an edge there
    restricted: Callable[[], float]
    ran_off: bool = False  # the last step could not be taken


class _Position(NamedTuple):
    """The linear predictors: those of `values`, plus a share of the start if a step was halved."""

    values: list[Any]
    start_share: float
    leverage: Array | None = None  # in the fit that led here, if there are several predictors

    def leverage_at(self, chunk: Chunk) -> Array | float:
        return 0.0 if self.leverage is None else chunk.own(self.leverage)

    def halfway(self, other: _Position) -> _Position:
        values = [(mine + theirs) / 2 for mine, theirs in zip(self.values, other.values)]
        return _Position(values, (self.start_share + other.start_share) / 2, other.leverage)


class _Sums(NamedTuple):
    """What a pass finds under one likelihood."""

    deviance: float
    working_rss: Array  # by linear predictor
    at_edge: int
    summaries: tuple[Any, ...]
    normaliser: float = 0.0

    @property
    def is_valid(self) -> bool:
        return bool(np.isfinite(self.deviance + self.working_rss.sum()))


class Pirls:
    def __init__(
        self,
        fitters: Sequence[Fitter],
        start: Predictors | None = None,
        guesses: Sequence[dict[str, float]] = (),
    ) -> None:
        """A search is global, unless there are `guesses` for all its smoothing parameters."""
        self._fitters, problem = fitters, fitters[0].problem
        self._rows, self._likelihood = problem.rows, problem.likelihood
        self._start = start or partial(self._likelihood.start, mean=self._rows.survey.mean)
        self._criteria = [Criterion.of(fitter.problem) for fitter in fitters]
        self._schedules = list(map(Schedule, fitters, guesses or [{}] * len(fitters)))
        self._is_guessed = all(self._choices) and not len(self._likelihood.theta)
        self._position = _Position([0.0] * len(fitters), 1.0)
        self._is_near, self._information = self._likelihood.is_quadratic, Information.STABLE
        self._acceleration = Anderson()
        self._theta_limit, self._theta_move = _THETA_STEP, 0 * self._likelihood.theta

    @property
    def _choices(self) -> list[Any]:
        return [schedule.choice for schedule in self._schedules]

    def run(self, is_pilot: bool = False) -> list[Outcome]:
        """A pilot fit stops as soon as it is near."""
        fitters, observations = self._fitters, self._rows.survey.observations
        if is_pilot or self._is_guessed:
            slack = np.inf if is_pilot else _SLIGHT
            self._criteria = [replace(criterion, slack=slack) for criterion in self._criteria]
        self._scan_theta()
        sums = self._pass(self._position, self._stencil())
        if not sums[0].is_valid:
            raise ValueError(
                f"the {self._likelihood.link_name} link cannot start from this response"
            )
        smoothers: list[Any] = [None] * len(fitters)
        tried: list[Any] = []  # the last whose step was taken in full
        most = fitters[0].problem.most_iterations
        tolerance = _SLIGHT**4 if self._is_guessed else _CONVERGED * (observations + _FEW_ROWS)
        tolerance, change = tolerance if len(fitters) == 1 else _CONVERGED_IN_TURN, 0.0
        is_global = was_near = has_looked_again = converged = False
        for iteration in progress(range(most), None, "iterating"):
            reduced = [self._reduce(sums[0], k, self._likelihood) for k in range(len(fitters))]
            criteria = [self._adapted(sums[0], self._likelihood), *self._criteria[1:]]
            for k, schedule in enumerate(self._schedules):
                state = is_global, was_near, change
                choice = schedule.update(iteration, reduced[k], criteria[k], *state)
                smoothers[k] = fitters[k].smoother(reduced[k], choice, smoothers[k])
            is_exact = self._likelihood.is_canonical or not is_global
            before = self._likelihood
            theta_moved = self._update_theta(sums) if is_exact else len(sums) > 1
            if (first := self._schedules[0]).waiting and len(sums) > 1:
                is_falling = theta_moved and np.abs(self._theta_move).max() > _THETA_NEAR
                first.waiting, theta_moved = first.waiting if is_falling else {}, True
            if self._likelihood.is_quadratic and not theta_moved:
                return self._outcomes(sums[0], smoothers, True)
            change, allowance = self._measure(sums[0], reduced, smoothers)
            converged = was_near and is_exact and not theta_moved and change < tolerance
            for schedule in self._schedules:
                schedule.is_settled |= self._is_guessed and was_near and change < _SLIGHT**2
            self._is_near = self._is_near or change < _NEAR * observations
            if is_pilot and self._is_near and not self._likelihood.is_quadratic:
                return self._outcomes(sums[0], smoothers, True)
            # Once the weights have settled, look again for a better basin.
            is_global = self._is_near and not (
                was_near or self._likelihood.is_quadratic or self._is_guessed
            )
            if was_near and len(self._likelihood.theta) and not (theta_moved or has_looked_again):
                # And again once theta has: a lambda that ran off under its start cannot come back.
                is_global = has_looked_again = True
                converged = False
            was_near = self._is_near
            if converged or iteration == most - 1:
                self._information = Information.EXPECTED
            elif is_global and not self._likelihood.is_canonical:
                # Newton's quadratic promises gains, far away, that the deviance does not have.
                self._information = Information.STABLE
            elif self._is_near and fitters[0].is_penalised:
                self._information = Information.OBSERVED
            target = self._target(sums[0], reduced, smoothers)
            # With theta the deviance becomes another function. One that levels off far from the
            # fit would pass a wild step for a small rise, so it is measured again as it was.
            has_moved = theta_moved and self._is_near
            if has_moved and not before.needs_location:
                allowance = max(allowance, self._loose_allowance(sums[0]))
            judges = [before] if has_moved and before.needs_location else []
            sums = self._advance(target, sums[0].deviance, allowance, judges)
            tried = list(smoothers) if self._position is target else tried
            if converged:
                break
        reduced = [self._reduce(sums[0], k, self._likelihood) for k in range(len(fitters))]
        smoothers = [f.smoother(r, c) for f, r, c in zip(fitters, reduced, self._choices)]
        if sums[0].at_edge and tried and not self._is_safe(smoothers, sums[0]):
            outcomes = self._outcomes(sums[0], tried, converged)
            return [outcome._replace(ran_off=True) for outcome in outcomes]
        return self._outcomes(sums[0], smoothers, converged)

    def _is_safe(self, smoothers: list[Any], sums: _Sums) -> bool:
        """Rows at an edge have no weight left, so a last step can throw them to the other side."""
        position = _Position([smoother.position for smoother in smoothers], 0.0)
        return self._pass(position, [self._likelihood])[0].deviance - sums.deviance < self._scale(
            sums, 0
        )

    def _predictors(self, position: _Position) -> Predictors:
        fitters, start, share = self._fitters, self._start, position.start_share

        def predictors(chunk: Chunk) -> list[Array]:
            if share == 1:
                return start(chunk)
            etas = [f.linear_predictor(chunk, v) for f, v in zip(fitters, position.values)]
            if chunk.offset is not None:
                etas[0] = share * etas[0] + (1 - share) * chunk.plus_offset(etas[0])
            return [e + share * s for e, s in zip(etas, start(chunk))] if share else etas

        return (lambda chunk: []) if self._likelihood.is_quadratic else predictors

    def _pass(self, position: _Position, likelihoods: list[Likelihood]) -> tuple[_Sums, ...]:
        predictors, information = self._predictors(position), self._information
        parts = zip(self._fitters, self._criteria, self._choices)
        summarisers = [fitter.summariser(criterion, choice) for fitter, criterion, choice in parts]

        def under(likelihood: Likelihood, chunk: Chunk, etas: list[Array]) -> tuple[_Sums, Working]:
            workings, deviance = likelihood.linearise(
                chunk, etas, information, position.leverage_at(chunk)
            )
            squares = np.zeros(len(workings))
            for k, eta in enumerate(etas):
                squares[k] = workings[k].misfit(eta if k else chunk.less_offset(eta))
            is_last = information is Information.EXPECTED
            at_edge = int(likelihood.is_at_edge(etas[0]).sum()) if is_last and etas else 0
            summaries = tuple(summarise(chunk, w) for summarise, w in zip(summarisers, workings))
            deviance = squares[0] if deviance is None else deviance
            return _Sums(deviance, squares, at_edge, summaries), workings[0]

        def summarise(chunk: Chunk) -> tuple[_Sums, ...]:
            etas, known, found = predictors(chunk), {}, []
            for likelihood in likelihoods:
                # Those that differ only in their scale have the same working problem.
                key = tuple(f"{value:.9e}" for value in likelihood.parameters.values())
                with np.errstate(all="ignore"):  # a step too far is found by its sums
                    if key not in known:
                        known[key] = under(likelihood, chunk, etas)
                    sums, working = known[key]
                    if len(likelihoods) > 1 or working.whitening is not None:
                        sums = sums._replace(normaliser=likelihood.normaliser(chunk, working))
                found.append(sums)
            return tuple(found)

        return self._rows.reduce(summarise, min(fitter.chunk_rows for fitter in self._fitters))

    def _reduce(self, sums: _Sums, k: int, likelihood: Likelihood) -> Any:
        position, information = self._position, self._information
        predictors = self._predictors(position)

        def working_at(chunk: Chunk) -> Working:
            etas = predictors(chunk)
            return likelihood.linearise(
                chunk, etas, information, position.leverage_at(chunk)
            ).workings[k]

        origin = None if position.start_share else position.values[k]
        return self._fitters[k].reduce(sums.summaries[k], working_at, origin)

    def _adapted(self, sums: _Sums, likelihood: Likelihood, name: str | None = None) -> Criterion:
        """Near the optimum, the deviance is the working rss plus a constant."""
        criterion = self._criteria[0]
        if name is not None:
            criterion = replace(criterion, name=name, validation=None)
        if not self._is_near:
            return criterion
        scale = (
            likelihood.free_scale if criterion.name == "reml" and len(likelihood.theta) else None
        )
        return replace(
            criterion,
            scale=scale or criterion.scale,
            deviance=sums.deviance,
            working_rss=sums.working_rss[0],
            normaliser=sums.normaliser,
        )

    def _measure(
        self, sums: _Sums, reduced: list[Any], smoothers: list[Any]
    ) -> tuple[float, float]:
        """The squared length of the step, in standard errors, and how far the deviance may rise."""
        if self._likelihood.is_quadratic or (self._position.start_share and len(reduced) > 1):
            return np.inf, np.inf
        if self._position.start_share:
            return np.inf, self._loose_allowance(sums)
        steps = [
            fitter.step(*parts)
            for fitter, *parts in zip(self._fitters, reduced, smoothers, self._position.values)
        ]
        change = sum(
            s.size / self._scale(sums, k) for k, s in enumerate(steps) if s.size > s.rounding
        )
        # With several predictors no one deviance must fall, and the likelihood bounds the steps.
        return change, steps[0].allowance + steps[0].rounding if len(steps) == 1 else np.inf

    def _loose_allowance(self, sums: _Sums) -> float:
        return _FIRST_RISE * max(
            sums.deviance, self._rows.survey.observations * self._scale(sums, 0)
        )

    def _target(self, sums: _Sums, reduced: list[Any], smoothers: list[Any]) -> _Position:
        values = [smoother.position for smoother in smoothers]
        if len(values) == 1:
            return _Position(values, 0.0)
        if self._is_near and self._information is not Information.EXPECTED:
            ends = np.cumsum(list(map(len, values)))[:-1]

            def metric(move: Array) -> Array:
                parts = enumerate(zip(self._fitters, reduced, np.split(move, ends)))
                return np.hstack(
                    [f.metric(r, own) / self._scale(sums, k) for k, (f, r, own) in parts]
                )

            origin, target = np.hstack(self._position.values), np.hstack(values)
            values = np.split(self._acceleration.mix(origin, target, metric), ends)
        return _Position(values, 0.0, smoothers[0].quick_leverage)

    def _scale(self, sums: _Sums, k: int) -> float:
        return self._criteria[k].scale or max(
            sums.deviance / self._rows.survey.observations, 1e-200
        )

    def _advance(
        self, target: _Position, deviance: float, allowance: float, judges: list[Likelihood]
    ) -> tuple[_Sums, ...]:
        """Halve the step until the means are valid and the penalised deviance has not risen."""
        for halvings in range(_MOST_HALVINGS):
            sums = self._pass(target, self._stencil() + judges)
            rise = sums[-len(judges)].deviance - deviance - _DEVIANCE_NOISE * abs(deviance)
            if sums[0].is_valid and (rise <= allowance or 2 * halvings > _MOST_HALVINGS):
                self._position = target
                return sums[: len(sums) - len(judges)]
            target, allowance = self._position.halfway(target), allowance / 2
        raise ValueError(
            f"the fit leaves the range of the {self._likelihood.name} family under the "
            f"{self._likelihood.link_name} link; try "
            + ("a stiffer fit" if self._likelihood.link_name == "log" else "the log link")
        )

    def _stencil(self) -> list[Likelihood]:
        """The likelihood, and then its neighbours in theta if that is to take a step."""
        likelihood, is_last = self._likelihood, self._information is Information.EXPECTED
        if not len(likelihood.theta) or not self._is_near or is_last:
            return [likelihood]
        return [likelihood, *map(likelihood.with_theta, stencil(likelihood.theta)[1:])]

    def _profile(self, sums: _Sums, likelihood: Likelihood) -> float:
        """At the lambdas that REML would choose, whichever criterion the fit itself uses.

        A family's theta hardly moves them, unlike rho, and REML's own give the same slope in theta.
        """
        fitter, choice = self._fitters[0], self._choices[0]
        reduced, criterion = (
            self._reduce(sums, 0, likelihood),
            self._adapted(sums, likelihood, "reml"),
        )
        is_at_hand = likelihood.family is not None and self._criteria[0].name == "reml"
        if fitter.is_penalised and not (is_at_hand and choice):
            choice = fitter.choose(reduced, criterion, choice)
        return fitter.restricted(reduced, criterion, choice)

    def _scan_theta(self) -> None:
        if starts := list(map(self._likelihood.with_theta, self._likelihood.theta_starts())):
            losses = list(map(self._profile, self._pass(self._position, starts), starts))
            self._likelihood, self._theta_limit = starts[int(np.argmin(losses))], _THETA_STEP / 4

    def _update_theta(self, sums: Sequence[_Sums]) -> bool:
        """Returns whether it has yet to settle."""
        likelihood = self._likelihood
        if len(sums) == 1:
            if len(likelihood.theta):
                self._likelihood = likelihood.with_scale(
                    sums[0].deviance / self._rows.survey.observations
                )
            return len(likelihood.theta) > 0
        slopes = differences(np.array(list(map(self._profile, sums, self._stencil()))))
        # A parameter that is at its bound, and would go on, must not bend the others' step.
        probe = likelihood.with_theta(likelihood.theta - _THETA_STEP * np.sign(slopes.gradient))
        free, step = ~np.isclose(probe.theta, likelihood.theta), 0 * slopes.gradient
        if not free.any():
            return False
        step[free] = newton_step(
            Slopes(slopes.gradient[free], slopes.hessian[np.ix_(free, free)]), _THETA_STEP
        )
        if step @ self._theta_move < 0:
            self._theta_limit /= 2
        elif np.abs(step).max() > self._theta_limit:
            self._theta_limit *= 1.5
        step /= max(1.0, np.abs(step).max() / self._theta_limit)
        if not abs(slopes.gradient @ step) > _THETA_SETTLED:
            return False
        self._likelihood, self._theta_move = likelihood.with_theta(likelihood.theta + step), step
        return True

    def _outcomes(self, sums: _Sums, smoothers: list[Any], converged: bool) -> list[Outcome]:
        likelihood = self._likelihood
        last = self._predictors(self._position) if sums.at_edge else None
        restricted = partial(self._profile, sums, likelihood)
        return [
            Outcome(likelihood, choice, smoother, converged, last, restricted)
            for choice, smoother in zip(self._choices, smoothers)
        ]
