"""When an iteration chooses the smoothing of one linear predictor again, and when it holds it."""

from dataclasses import replace
from typing import Any

from npreg.fitting.acceleration import Damper
from npreg.fitting.fitter import Fitter
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.search import Choice

#: A choice that still moves after this many iterations is cycling, and is held. A search that needs
#: the rows gets fewer, since it is costly, and its criterion is not smooth in the weights.
_MOST_CHOICES, _MOST_COSTLY_CHOICES = 100, 8

#: Lambdas that swing to and fro are damped from this iteration on.
_UNDAMPED = 6


class Schedule:
    def __init__(self, fitter: Fitter, guess: dict[str, float]) -> None:
        """The first search is global, unless the `guess` has all the smoothing parameters."""
        problem, self._fitter, self._damper = fitter.problem, fitter, Damper()
        names = (name for term in problem.smooths for name in term.parameter_labels())
        self.choice: Any = Choice(guess) if guess and all(name in guess for name in names) else None
        self.is_settled = False
        # A dispersion that holds a pilot's misfit would flatten the curves again, so their guessed
        # lambdas wait for it to fall.
        has_dispersion = problem.likelihood.family is not None and len(problem.likelihood.theta)
        self.waiting = guess if has_dispersion and problem.known_scale is not None else {}

    def update(
        self,
        iteration: int,
        reduced: Any,
        criterion: Criterion,
        is_global: bool,
        was_near: bool,
        change: float,
    ) -> Choice:
        """`change` is the squared length of the last step, in standard errors."""
        fitter = self._fitter
        is_cheap = fitter.is_penalised and not criterion.needs_rows
        most = _MOST_CHOICES if is_cheap else _MOST_COSTLY_CHOICES
        # Weights that are slow to settle must not put off the global search for good.
        is_global = is_global or (iteration == most - 1 and not was_near)
        if self.waiting:
            known = self.choice or fitter.choose(reduced, criterion, None)
            self.choice = Choice(known.values | self.waiting)
        elif is_global:
            self.choice = fitter.choose(reduced, criterion, self.choice, True)
        elif iteration < most and not self.is_settled:
            if criterion.slack:  # the working problem is still on the move
                criterion = replace(criterion, slack=max(criterion.slack, min(change, 1)))
            choice = fitter.choose(reduced, criterion, self.choice, False)
            is_damped = is_cheap and iteration >= _UNDAMPED
            self.choice = self._damper.damped(self.choice, choice) if is_damped else choice
        return self.choice
