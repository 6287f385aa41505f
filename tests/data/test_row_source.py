"""Passes over the rows: what they find does not depend on the chunks, and a fit makes few."""

from typing import NamedTuple

import numpy as np
import pytest
from samples import assert_close, fit, sample

from npreg.data.chunk import Chunk
from npreg.data.series import Timeline
from npreg.data.source import InMemory, survey_of

N = 101
X, Y, OFFSET, WEIGHTS = np.random.default_rng(0).random((4, N))
COUNTS = 1.0 + np.arange(N) % 3
ROWS = InMemory(Chunk({"x": X, "pair": np.array([X, Y])}, Y, WEIGHTS * COUNTS, OFFSET, COUNTS))

every_size = pytest.mark.parametrize("size", [1, 7, N - 1, N, 10 * N])


class Sums(NamedTuple):
    total: float
    pair: np.ndarray


def cut_into(monkeypatch, size):
    reduce = InMemory.reduce
    monkeypatch.setattr(InMemory, "reduce", lambda rows, f, _=None: reduce(rows, f, size))


@every_size
def test_reduce_adds_numbers_arrays_lists_and_tuples(size):
    def summarise(chunk):
        pair = chunk.columns["pair"] @ chunk.unit_weights
        return Sums(chunk.total(chunk.less_offset(chunk.y)), pair), list(chunk.y), [len(chunk.y)]

    sums, joined, lengths = ROWS.reduce(summarise, size)
    assert sums.total == pytest.approx(COUNTS @ (Y - OFFSET), rel=1e-12)
    assert_close(sums.pair, [X @ WEIGHTS, Y @ WEIGHTS], 1e-13)
    assert joined == list(Y) and max(lengths) < 2 * size


@every_size
def test_map_keeps_the_order(size):
    found = ROWS.map(lambda chunk: chunk.plus_offset(chunk.columns["x"]) * chunk.own(Y), size)
    np.testing.assert_array_equal(found, (X + OFFSET) * Y)


@every_size
def test_survey(monkeypatch, size):
    cut_into(monkeypatch, size)
    survey, weights = survey_of(ROWS), WEIGHTS * COUNTS
    means = np.average([Y, OFFSET], axis=1, weights=weights)
    assert survey[:6] == pytest.approx((N, COUNTS.sum(), weights.sum(), *means, True), rel=1e-12)
    assert survey.y_bounds == (Y.min(), Y.max())
    assert survey.bounds == {"x": (X.min(), X.max())}


def test_a_series_is_never_cut():
    rows = ROWS.replaced(timeline=Timeline(np.arange(N), np.ones(N - 1), "t"))
    assert rows.reduce(lambda chunk: [len(chunk.y)], 7) == [N]
    assert ROWS.whole.timeline is None


def counts(n):
    data = sample(n)
    return data.assign(count=np.random.default_rng(1).poisson(np.exp(data.y / 2)))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x, K=12, select='cv')", {"weights": "w"}),
        ("y ~ s(x, K=8) + g", {"variance": "s(z, K=6)"}),
        ("count ~ s(x, K=12)", {"family": "poisson", "offset": "z"}),
        ("count ~ s(x, K=8) + s(z, K=8) + g", {"family": "negative_binomial"}),
        ("count ~ s(x, K=8, lam=0.01)", {"family": "tweedie", "cov_type": "HC3"}),
    ],
)
def test_a_fit_does_not_depend_on_the_chunks(monkeypatch, formula, options):
    def answers():
        result = fit(formula, counts(300), **options)
        return result.fittedvalues, result.get_prediction().se_mean, result.llf

    whole = answers()
    cut_into(monkeypatch, 110)
    for found, expected in zip(answers(), whole):
        assert_close(found, expected, 1e-7)


@pytest.mark.parametrize("n", [500, 20_000])
@pytest.mark.parametrize(
    ("formula", "family", "most"),
    [
        ("y ~ s(x, K=20)", None, 2),
        ("count ~ s(x, K=20)", "poisson", 10),
        ("count ~ s(x, K=20) + s(z, K=10) + g", "poisson", 10),
    ],
)
def test_a_fit_makes_few_passes(monkeypatch, n, formula, family, most):
    passes = []
    for method in (InMemory.reduce, InMemory.map):

        def counted(rows, function, *size, original=method):
            passes.append(function)
            return original(rows, function, *size)

        monkeypatch.setattr(InMemory, method.__name__, counted)
    assert fit(formula, counts(n), family=family).converged
    assert 0 < len(passes) <= most
