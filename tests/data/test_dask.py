"""Fits to a Dask DataFrame are those to the same rows in pandas, which other tests hold to R."""

import os
import pickle
import subprocess
import sys
import warnings
from collections import Counter

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client
from numpy.testing import assert_allclose
from scipy.special import expit

import npreg
from npreg.formula.partitions import Partitions, Task

ROWS, SAMPLE = 4000, 600
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}


@pytest.fixture(autouse=True)
def as_on_a_cluster(monkeypatch):
    """The sample is a small part of the rows, and all work is pickled."""
    reduce = Partitions.reduce
    monkeypatch.setattr(npreg.limits, "SAMPLE_ROWS", SAMPLE)
    monkeypatch.setattr(
        Partitions, "reduce", lambda self, f: reduce(self, pickle.loads(pickle.dumps(Task(f))))
    )
    with dask.config.set(scheduler="synchronous"):
        yield


def simulated(n):
    """Sorted by x, and only the last rows have the level c."""
    random = np.random.default_rng(0)
    x, z = np.sort(random.random(n)), random.beta(2, 4, n)
    g = np.where(x > 0.9, "c", random.choice(["a", "b"], n))
    subject, days = random.integers(0, 40, n), random.integers(0, 999, n)
    eta = np.sin(6 * x) + z + 0.3 * (g == "a") + random.normal(0, 0.5, 40)[subject]
    grade = np.digitize(eta + random.logistic(size=n), [-0.5, 0.5, 1.5])
    columns = {
        "x": x,
        "z": np.where(np.arange(n) % 50, z, np.nan),
        "w": random.normal(50, 1, n),
        "day": pd.Timestamp("2020") + pd.to_timedelta(days, "D"),
        "g": g,
        "id": subject,
        "times": random.integers(0, 4, n),
        "shift": random.normal(0, 0.2, n),
        "y": eta + 0.3 * random.standard_t(4, n),
        "event": random.random(n) < expit(eta),
        "events": random.negative_binomial(3, 3 / (3 + np.exp(eta))),
        "share": random.beta(20 * expit(eta), 20 * expit(-eta)),
        "amount": random.gamma(2 * random.poisson(np.exp(eta / 2)), np.exp(eta / 2) / 2),
        "grade": grade,
        "kind": np.array(["p", "q", "r"])[grade % 3],
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def data():
    return simulated(ROWS)


def split(data, *cuts, reads=None):
    def read(number):
        if reads is not None:
            reads[number] += 1
        return data.iloc[edges[number] : edges[number + 1]]

    edges = [0, *cuts, len(data)]
    return dd.from_map(read, range(len(cuts) + 1), meta=data.iloc[:0])


@pytest.fixture
def parts(data):
    return split(data, 1, 900, 900, 2500)


def assert_same(found, expected, new, tolerance):
    assert found.nobs == expected.nobs
    assert_allclose(found.edf, expected.edf, rtol=100 * tolerance)
    for own, other in [
        (found.params, expected.params),
        (found.bse, expected.bse),
        (found.get_prediction(new).summary_frame(), expected.get_prediction(new).summary_frame()),
    ]:
        assert_allclose(own, other, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("formula", "options", "how"),
    [
        ("y ~ s(x, K=20) + s(z, K=10, knots='quantile') + g", {}, {}),
        ("y ~ s(x, K=300)", {"weights": "times"}, {"cov_type": "HC3"}),
        ("y ~ te(z, day, K=4) + s(x, K=8, by=g)", {"offset": "shift"}, {"cov_type": "HC1"}),
        ("y ~ tp(x, z, K=20) + standardize(w)", {}, {}),
        ("y ~ s(x, K=12) + re(id) + bs(z, df=5)", {"subset": "w > 49"}, {}),
        ("y ~ s(x, K=12) + center(w)", {}, CLUSTERS),
        ("y ~ s(x, K=12) + fs(z, g, K=5)", {"freq_weights": "times"}, {}),
        ("event ~ s(x, K=20) + g", {"family": "binomial"}, CLUSTERS),
        ("events ~ s(x, K=10) + re(id)", {"family": "poisson", "offset": "shift"}, {}),
        ("events ~ s(x, K=10)", {"family": "negative_binomial"}, {}),
        ("events ~ s(x, K=10)", {"family": "tweedie"}, {}),
        ("amount ~ s(x, K=10)", {"family": "tweedie"}, {}),
        ("share ~ s(x, K=10)", {"family": "gamma", "link": "log"}, {}),
        ("share ~ s(x, K=10)", {"family": "beta"}, {}),
        ("y ~ s(x, K=10)", {"family": "t"}, {}),
        ("grade ~ s(x, K=10) + g", {"family": "ordinal"}, {}),
        ("kind ~ s(x, K=8) + z", {"family": "multinomial"}, {}),
    ],
)
def test_the_fit_is_that_in_memory(data, parts, formula, options, how):
    found, expected = (npreg.smooth(formula, own, **options).fit(**how) for own in (parts, data))
    assert_same(found, expected, data[1001:1040:4], 1e-6 if "family" in options else 1e-8)


@pytest.mark.parametrize("cuts", [(), (ROWS - 1,), tuple(range(0, ROWS, 200))])
def test_the_partitions_do_not_matter(data, cuts):
    formula, shuffled = "y ~ s(x, K=20) + s(z, K=10) + g", data.sample(frac=1, random_state=1)
    found, expected = (npreg.smooth(formula, own).fit() for own in (split(shuffled, *cuts), data))
    assert_same(found, expected, data[1:9], 1e-8)
    assert str(found.summary()).startswith(str(expected.summary()).split("Notes")[0][:900])


@pytest.mark.parametrize(
    ("formula", "family", "errors"),
    [
        ("y ~ s(x) + s(z)", None, 1),
        ("y ~ s(x, K=12)", "quantile", 1),
        ("amount ~ s(x, K=12)", "quantile", 1),
        ("y ~ lo(x)", None, 0.05),
    ],
)
def test_what_the_sample_settles_is_within_the_error(data, parts, formula, family, errors):
    found, expected = (npreg.smooth(formula, own, family=family).fit() for own in (parts, data))
    new = data[101:-100:50]
    gaps = (found.predict(new) - expected.predict(new)) / expected.get_prediction(new).se_mean
    assert np.sqrt(np.mean(gaps**2)) < errors


def test_ties_in_x_that_share_an_error_do_not_swing_the_curve():
    """As the flights of one route do. There is a gap before the longest."""
    random = np.random.default_rng(0)
    routes = np.append(random.lognormal(6.5, 0.6, 150), 6000).round()
    taken = random.integers(0, len(routes), 30_000)
    y = routes[taken] / 8 + random.normal(0, 8, len(routes))[taken] + random.normal(size=30_000)
    parts = split(pd.DataFrame({"x": routes[taken], "y": y}), 9000)
    grid = np.linspace(routes.min(), routes.max(), 500)
    assert np.abs(npreg.smooth("y ~ s(x)", parts).fit().predict({"x": grid}) - grid / 8).max() < 30


@pytest.mark.parametrize("how", [{"cov_type": "HC3"}, CLUSTERS])
@pytest.mark.parametrize(("smaller", "added"), [("s(x, K=9)", "s(w, K=5)"), ("x + re(id)", "g")])
def test_anova(data, parts, how, smaller, added):
    models = f"y ~ {smaller}", f"y ~ {smaller} + {added}"
    found, expected = (
        npreg.anova(*(npreg.smooth(model, own).fit(**how) for model in models))
        for own in (parts, data)
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)


def test_categories_that_each_partition_finds_are_sorted(data):
    table = data.assign(late=np.where(data.event, "yes", "no")).sort_values("late", ascending=False)
    found, expected = (
        npreg.smooth("late ~ x", own.astype({"late": "category"}), family="binomial").fit()
        for own in (split(table, 100, 3900), table)
    )
    assert_allclose(found.params, expected.params, rtol=1e-6)


def test_a_transform_ignores_the_rows_that_are_dropped(data):
    table = data.assign(w=data.w.where(data.z.notna(), 99))
    found, expected = (
        npreg.smooth("y ~ bs(w, df=5) + z", t).fit() for t in (split(table, 9), table)
    )
    assert_same(found, expected, data[1:9], 1e-8)


def test_a_sample_of_all_the_rows_settles_nothing_differently(data):
    few = data[::8]
    found, expected = (npreg.smooth("y ~ s(x) + s(z)", own).fit() for own in (split(few, 99), few))
    assert_same(found, expected, few[1:9], 1e-8)


@pytest.mark.parametrize(("y", "family", "most"), [("y", None, 3), ("event", "binomial", 10)])
def test_passes(data, y, family, most):
    parts = split(data, 1000, 2000, reads=(reads := Counter()))
    npreg.smooth(f"{y} ~ s(x) + s(z) + s(w) + s(day) + g", parts, family=family).fit()
    assert len(reads) == 3
    assert max(reads.values()) <= most


def test_only_the_formulas_columns_are_read(data):
    asked = set()

    def read(start, columns=None):
        asked.update(data.columns if columns is None else columns)
        return data.iloc[start : start + 2000][data.columns if columns is None else columns]

    parts = dd.from_map(read, [0, 2000], meta=data.iloc[:0])
    npreg.smooth("y ~ s(x, K=9) + np.log(w)", parts, weights="times").fit().resid.compute()
    assert asked == {"y", "x", "w", "times"}


@pytest.mark.parametrize(
    ("formula", "how", "message"),
    [
        ("y ~ s(x) + w.shift(1)", {}, r"shift\(\) needs other rows"),
        ("y ~ s(x) + I(w - w.mean())", {}, r"mean\(\) needs other rows"),
        ("y ~ s(x)", {"ar1": True}, "ar1= needs all the rows"),
        ("y ~ s(x)", {"cov_type": "HAC"}, "HAC' needs all the rows"),
        ("y ~ s(x)", {"variance": "s(x)"}, "variance= needs all the rows"),
        ("y ~ lo(x) + s(z)", {}, "backfitting"),
        ("y ~ lo(x, z)", {}, "several predictors"),
    ],
)
def test_refusals_come_before_any_work(data, formula, how, message):
    parts = split(data, 1000, reads=(reads := Counter()))
    with pytest.raises(ValueError, match=message):
        npreg.smooth(formula, parts).fit(**how)
    assert not reads


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("x", np.inf, "x .*inf"), ("events", -1, "events is -1"), ("times", -1, "weights=.times.")],
)
def test_a_bad_value_has_its_column_and_partition(data, column, value, message):
    bad = data.assign(times=data.times + 1)
    bad.loc[2501, column] = value
    with pytest.raises(ValueError, match=f"in partition 2, .*({message})"):
        npreg.smooth("events ~ s(x)", split(bad, 9, 2000), family="poisson", weights="times").fit()


def test_answers_for_each_row_are_lazy(data):
    parts = split(data, 900, 900, reads=(reads := Counter()))
    found, expected = (npreg.smooth("y ~ s(z, K=9) + g", own).fit() for own in (parts, data))
    reads.clear()
    lazy = [found.fittedvalues, found.resid, found.leverage, found.predict(parts)]
    assert not reads
    whole = [expected.fittedvalues, expected.resid, expected.leverage, expected.predict(data)]
    for own, other in zip(lazy, whole):
        assert isinstance(own, dd.Series)
        pd.testing.assert_series_equal(own.compute(), other, check_index_type=False, atol=1e-9)


def test_averages_are_over_all_the_rows(data, parts):
    model = "event ~ s(x, K=9) + g"
    fits = [npreg.smooth(model, own, family="binomial").fit() for own in (parts, data)]
    assert_allclose(*(fit.get_margeff().summary_frame() for fit in fits), rtol=1e-6, atol=1e-6)


def test_averages_on_threads_leave_warnings_on(data):
    fit = npreg.smooth("y ~ s(x, K=9) + g", split(data, *range(100, ROWS, 100))).fit()
    fit.get_margeff()  # imports may add filters of their own
    before = list(warnings.filters)
    with dask.config.set(scheduler="threads", num_workers=4):
        fit.get_margeff()
    assert warnings.filters == before


def test_plots_show_the_sample(parts):
    fit = npreg.smooth("y ~ s(x, K=9) + g", parts).fit()
    assert fit.plot().axes
    points = fit.plot_diagnostics().axes[0].collections[0].get_offsets()
    assert SAMPLE <= len(points) < SAMPLE + 20
    assert "sample" in str(fit.summary())


def test_a_saved_fit_has_no_rows_and_needs_no_dask(data, parts, tmp_path):
    fit = npreg.smooth("y ~ s(x, K=9) + g", parts).fit()
    fit.save(path := tmp_path / "fit")
    assert path.stat().st_size < 30_000
    script = (
        "import sys; sys.modules['dask'] = None; import npreg; fit = npreg.load(sys.argv[1]); "
        "fit.summary(); print(*fit.predict({'x': [0.5], 'g': ['c']}))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert_allclose(float(printed), fit.predict({"x": [0.5], "g": ["c"]}))


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_a_killed_worker_changes_nothing(tmp_path):
    """The worker that reads the third partition for the second time dies."""
    data = simulated(120_000)

    def read(start, folder):
        marks = list(folder.iterdir())
        if start == 60_000 and len(marks) < 2:
            (folder / str(len(marks))).touch()
            if marks:
                os._exit(1)
        return data.iloc[start : start + 30_000]

    parts = dd.from_map(read, range(0, 120_000, 30_000), folder=tmp_path, meta=data.iloc[:0])
    model = "y ~ s(x, K=20) + s(z, K=10) + g"
    cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **cluster) as client, dask.config.set(scheduler=client):
        found = npreg.smooth(model, parts).fit()
    assert len(list(tmp_path.iterdir())) == 2
    assert_same(found, npreg.smooth(model, data).fit(), data[1:9], 1e-8)
