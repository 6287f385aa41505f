"""Rows that stand for several observations, against those observations written out."""

import numpy as np
import pytest
import textbook
from samples import DESIGNS, assert_close

from npreg.local.approximation import promised_error
from npreg.local.neighbourhoods import FixedBandwidth, NearestNeighbours
from npreg.local.plugin import plugin_bandwidth
from npreg.local.polynomial import LocalPolynomial
from npreg.local.predictors import Predictors
from npreg.local.scoring import ScoringPoints
from npreg.local.smoother import LocalSmoother, summarise


def lo(span, dimension=1):
    return NearestNeighbours(("tricube",) * dimension, span, True)


def kern(*h, kernel="gaussian"):
    return FixedBandwidth((kernel,) * len(h), h)


class Repeated:
    """The frequencies rise with x, so that counting rows in their place would show."""

    def __init__(self, count, dimension, design="uniform"):
        random = np.random.default_rng(0)
        x = np.array([DESIGNS[design](random, count) for _ in range(dimension)])
        self.frequencies = 1 + random.poisson(4 * np.clip(x[0], 0, 1) ** 2)
        self.copies = np.repeat(np.arange(count), self.frequencies)
        weights = random.uniform(0.5, 2, count)
        y = np.sin(6 * x).sum(axis=0) + random.normal(0, 0.3, count)
        self.short = Predictors(tuple(x), self.frequencies), weights * self.frequencies, y
        self.long = Predictors(tuple(x.take(self.copies, 1))), weights[self.copies], y[self.copies]


def smoother(rows, rule, degree, exact=True):
    return LocalSmoother(LocalPolynomial(rows[0], rule, degree), *rows[1:], exact)


def scores(rows, rule, degree, exact=True, **units):
    polynomial = LocalPolynomial(rows[0], rule, degree)
    rss, edf, left_out = summarise(polynomial, ScoringPoints(*rows, exact, **units)(polynomial))
    return rss, edf, left_out.sum()


@pytest.mark.parametrize("design", ["uniform", "skewed", "tied"])
@pytest.mark.parametrize(
    ("dimension", "rule", "degree"),
    [
        (1, lo(0.3), 2),
        (1, lo(0.03), 1),
        (1, lo(1.5), 1),
        (2, lo(0.3, 2), 2),
        (3, lo(0.5, 3), 1),
        (1, kern(0.05), 1),
        (1, kern(0.004, kernel="tricube"), 0),
        (2, kern(0.2, 0.3), 1),
    ],
)
def test_frequencies_are_repeated_rows(dimension, rule, degree, design):
    data = Repeated(150, dimension, design)
    short, long = (smoother(rows, rule, degree) for rows in (data.short, data.long))
    assert data.short[0].observations == data.long[0].observations == len(data.copies)
    assert_close(data.short[0].scales, data.long[0].scales, 1e-12)
    assert_close(short.fitted[data.copies], long.fitted, 1e-6)
    assert_close(short.leave_one_out()[data.copies], long.leave_one_out(), 1e-6)
    assert_close(short.variance(None, None)[data.copies], long.variance(None, None), 1e-6)
    assert scores(data.short, rule, degree) == pytest.approx(scores(data.long, rule, degree))


@pytest.mark.parametrize(
    ("count", "dimension", "rule"),
    [(6000, 1, lo(0.2)), (6000, 1, kern(0.03)), (30_000, 2, lo(0.4, 2)), (6000, 2, kern(0.1, 0.1))],
)
def test_approximations_count_frequencies(count, dimension, rule):
    data = Repeated(count, dimension)
    fast, exact = smoother(data.short, rule, 1, exact=False), smoother(data.long, rule, 1)
    assert fast.approximation is not None
    expected = exact.predict(exact.y, data.short[0].points[:, :300])[0]
    assert np.abs(fast.fitted[:300] - expected).max() < promised_error(dimension) * exact.y.std()
    short, long = (scores(rows, rule, 1, exact=False) for rows in (data.short, data.long))
    assert short == pytest.approx(long, rel=1e-3)


@pytest.mark.parametrize(
    ("count", "exact", "tolerance"), [(200, True, 1e-8), (20_000, False, 1e-3)]
)
def test_plugin_counts_frequencies(count, exact, tolerance):
    data = Repeated(count, 1)
    short, long = (
        plugin_bandwidth(rows[0], "gaussian", ScoringPoints(*rows, exact))
        for rows in (data.short, data.long)
    )
    assert short == pytest.approx(long, rel=tolerance)


def trials(count, dimension=1, most=9):
    """Proportions, what describes their trials, and the trials themselves."""
    random = np.random.default_rng(1)
    x, units = random.random((dimension, count)), random.integers(1, most, count)
    row = np.repeat(np.arange(count), units)
    weights = random.uniform(0.5, 2, count)[row]
    wins = (random.random(len(row)) < 0.5 + 0.4 * np.sin(6 * x[0, row])) - 0.5
    means = np.bincount(row, wins) / units
    scatter = np.bincount(row, weights * (wins - means[row]) ** 2)
    short = Predictors(tuple(x)), np.bincount(row, weights), means
    long = Predictors(tuple(x.take(row, 1))), weights, wins
    return short, {"units": units, "scatter": scatter}, long


@pytest.mark.parametrize(
    ("count", "rule", "exact", "tolerance"),
    [
        (80, kern(0.05), True, 1e-9),
        (80, kern(0.005, kernel="biweight"), True, 1e-9),
        (80, kern(0.2, 0.2), True, 1e-9),
        (20_000, kern(0.01), False, 1e-6),
        (20_000, kern(0.2, 0.2), False, 1e-4),
    ],
)
def test_cross_validation_leaves_out_one_trial(count, rule, exact, tolerance):
    short, units, long = trials(count, len(rule.h))
    rss, edf, left_out = scores(short, rule, 1, exact, **units)
    assert (rss, edf) == pytest.approx(scores(short, rule, 1, exact)[:2], rel=1e-12)
    assert left_out == pytest.approx(scores(long, rule, 1, exact)[2], rel=tolerance)


def test_trials_do_not_count_as_neighbours():
    short, units, (trial_x, weights, wins) = trials(40)
    x, at = short[0].columns[0], trial_x.points.T
    errors = []
    for i, point in enumerate(at):
        kernel = textbook.KERNELS["tricube"]((at[:, 0] - point) / np.sort(abs(x - point))[15])
        others = weights * kernel * (np.arange(len(at)) != i)
        errors.append(wins[i] - textbook.local_row(at, point, others, 1) @ wins)
    assert scores(short, lo(0.4), 1, **units)[2] == pytest.approx(weights @ np.square(errors))


def test_plugin_counts_trials():
    short, units, long = trials(400, most=30)
    by_row = plugin_bandwidth(short[0], "gaussian", ScoringPoints(*short, True, **units))
    by_trial = plugin_bandwidth(long[0], "gaussian", ScoringPoints(*long, False))
    # A cut through a row takes its wins or its losses first, but its proportion evenly.
    assert by_row == pytest.approx(by_trial, rel=0.05)
