"""The test that a spline is zero, beside random effects.

Those make smooth noise, which a selected curve then follows, so that Wood's test rejects twice as
often as it should. Here the curve's own prior is taken out of its posterior. That leaves scores
that are independent and standard normal if the curve is zero. The smoothest 1, 2, 4... of them are
tested together (Neyman 1937), and the p-values are merged as in `comparison.py`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.inference.coefficients import Test
from npreg.inference.comparison import combined
from npreg.inference.statistics import Statistics
from npreg.linalg.solver import ROUGH_MARGIN, STIFF_MARGIN
from npreg.linalg.spaces import Block
from npreg.parallel import one_blas_thread
from npreg.terms.options import Smooth
from npreg.terms.random import level_at

#: Shares of a variance below the first are rounding. Below the second, the data say nothing.
_ROUNDING, _NO_INFORMATION = 1e-12, 1e-6

#: The scores are tested in at least so many sets, and until they are twice the curve's edf.
_LEAST_SETS = 3

#: So many of the smoothest scores are checked against the spread of the levels' own curves.
_CHECKED = 8


@one_blas_thread
def smooth_tests(statistics: Statistics, term: Smooth[Any]) -> dict[str, Test]:
    """The term's own lambdas do not move the scores. Mid-range ones keep their digits."""
    restricted, block = statistics.restricted, statistics.smoother.block
    assert block is not None
    system, own = restricted.system, np.isin(restricted.names, term.parameter_labels())
    middle = np.exp((system.low + ROUGH_MARGIN + system.high - STIFF_MARGIN) / 2)
    lams = np.where(own, middle, restricted.lams)
    solution, named, tests = system.solve(lams), dict(zip(restricted.names, lams)), {}
    for label in term.curves:
        curve, rank = block.design.blocks[label], statistics.smoother.curves[label].reference
        combinations, free, shares = _scores(solution, curve, named)
        scores = combinations @ solution.coefficients
        scores[:_CHECKED] /= np.sqrt(_excess(statistics, solution, combinations[:_CHECKED]))
        squares = np.cumsum(scores**2)
        if term.options.shape:  # only what lies along the fitted curve counts, which is no more
            expected = shares * (combinations @ block.coefficients)
            lengths = np.maximum(np.cumsum(expected**2), statistics.negligible + 1e-300)
            squares = np.cumsum(scores * expected).clip(0) ** 2 / lengths
        if not len(squares) or squares[-1] <= statistics.negligible:
            tests[label] = Test(rank, 0.0, 1.0)
            continue
        walds, sizes = squares / max(statistics.scale, 1e-200), [max(free, 1)]
        while sizes[-1] < len(walds) and (len(sizes) < _LEAST_SETS or sizes[-1] < 2 * rank):
            sizes.append(min(2 * sizes[-1], len(walds)))
        shown, df = int(np.clip(round(rank), 1, len(walds))), None
        if statistics.satterthwaite is not None:
            df = statistics.satterthwaite.of_test(combinations[: sizes[0]])
        pvalues = [statistics.tail(walds[size - 1], size, df) for size in sizes]
        statistic = walds[shown - 1] / (shown if statistics.use_t else 1)
        tests[label] = combined(Test(rank, statistic, np.nan), pvalues)
    return tests


def _excess(statistics: Statistics, solution: Any, combinations: Array) -> Array:
    """Real curves may favour some shapes more than their prior says. A score is a sum over the
    levels, and its variance is taken as at least what their shares in it show."""
    block, excess = statistics.smoother.block, np.ones(len(combinations))
    assert block is not None

    def summarise(term: Smooth[Any], directions: Array, chunk: Chunk) -> Array:
        levels, rows = level_at(term.options, chunk.columns), block.scores(chunk)[0]
        pulls = block.score_errors(chunk)
        if not statistics.problem.is_categorical:
            pulls = block.working_at(chunk).precision_times(pulls)
        count = term.options.count
        return np.array([np.bincount(levels, pulls * rows.times(d), count) for d in directions])

    for term in (t for t in statistics.problem.randoms if t.options.is_curve):
        count, directions = term.options.count, solution.posterior @ combinations.T
        directions[block.design.blocks[term.label].place] = 0
        shares = statistics.rows.reduce(partial(summarise, term, directions.T.copy()))
        spread = (
            (shares**2).sum(axis=-1) * count / max(count - 2, 1) / max(statistics.scale, 1e-200)
        )
        excess = np.maximum(excess, spread)
    return excess


def _scores(solution: Any, curve: Block, lams: dict[str, float]) -> tuple[Array, int, Array]:
    """Combinations of the coefficients, from the smoothest on; how many have no penalty; and the
    share of each that a fit is expected to keep."""
    place = curve.place
    units = np.eye(len(solution.coefficients), place.stop - place.start, -place.start)
    variances, vectors = np.linalg.eigh((solution.posterior @ units)[place])
    kept = variances > _ROUNDING * variances[-1]
    sds, vectors = np.sqrt(variances[kept]), vectors[:, kept]
    roots = zip(curve.lambdas, curve.space.roots)
    root = np.vstack([lams[name] ** 0.5 * r.to_dense(len(vectors)) for name, r in roots])
    root = root @ (vectors * sds)
    priors, turn = np.linalg.eigh(root.T @ root)  # the prior's share of each precision
    seen = priors < 1 - _NO_INFORMATION
    lines = (vectors / sds) @ turn[:, seen] / np.sqrt(1 - priors[seen])
    return (units @ lines).T, int(np.count_nonzero(priors < _ROUNDING)), 1 - priors[seen]
