"""Bringing fixed-point iterations to rest.

Linear predictors that each step as if the others stood still can crawl, or swing to and fro. The
mixture of the last few steps that has the least move takes out both (Anderson 1965). Lambdas that
are chosen anew at each step can swing too, and are damped.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from npreg.arrays import Array
from npreg.fitting.selection.search import Choice

#: So many steps are mixed, into a move at most so many times as long as the plain one.
_MEMORY, _LONGEST = 4, 5.0

#: Moves that are alike to this share of their squares give no new direction.
_ALIKE = 1e-8


class Anderson:
    def __init__(self) -> None:
        self._history: list[tuple[Array, Array]] = []

    def mix(self, origin: Array, target: Array, metric: Callable[[Array], Array]) -> Array:
        """A better place to go than `target`. Lengths are measured by ``move @ metric(move)``."""
        self._history = [*self._history[1 - _MEMORY :], (target - origin, target)]
        moves, targets = map(np.array, zip(*self._history))
        pulls = np.array(list(map(metric, moves)))
        products = moves @ pulls.T
        products += np.diag(_ALIKE * products.diagonal() + 1e-300)
        shares = np.linalg.solve(products, np.ones(len(moves)))
        move = shares @ targets / shares.sum() - origin
        if not move @ pulls[-1] > 0:  # it would lead downhill, as to a saddle
            self._history = self._history[-1:]
            return target
        most = _LONGEST * np.sqrt(products[-1, -1] / (move @ metric(move)))
        return origin + move * min(1.0, most)


class Damper:
    """A lambda takes half its share of a step each time that it turns round without closing in."""

    def __init__(self) -> None:
        self._moves: dict[str, float] = {}
        self._shares: dict[str, float] = {}

    def damped(self, previous: Choice, choice: Choice) -> Choice:
        values = dict(choice.values)
        for name, value in choice.values.items():
            move = np.log(value / previous.values[name]) if value else 0.0
            last, share = self._moves.get(name, 0.0), self._shares.get(name, 1.0)
            share = share / 2 if -2 * move * last > last**2 else share
            self._moves[name], self._shares[name] = move, share
            values[name] = value * np.exp((share - 1) * move)
        return replace(choice, values=values)
