"""Anderson's (1965) acceleration of a fixed-point iteration.

Linear predictors that each step as if the others stood still can crawl, or swing to and fro. The
mixture of the last few steps that has the least move takes out both.
"""

from collections.abc import Callable

import numpy as np

from npreg.arrays import Array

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
