"""An expression means the same on every row, in the fit and on new data."""

import copy

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, fit, quietly, sample
from scipy import signal, stats  # noqa: F401
from sklearn.preprocessing import minmax_scale  # noqa: F401

import npreg

DATA = sample(200).assign(t=pd.date_range("2021", periods=200), unit=np.arange(200) // 5)
INDEXES = {
    "range": DATA.index,
    "shuffled": pd.Index(np.random.default_rng(0).permutation(200)),
    "text": pd.Index([f"r{i}" for i in range(200)]),
    "dates": pd.DatetimeIndex(DATA.t).rename(None),
    "multi": pd.MultiIndex.from_product([range(40), list("edcba")]),
}
every_index = pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)


@every_index
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ s({x})",
        "y ~ lo({x}, span=0.5)",
        "{y} ~ x",
        "y ~ s(z, by={w})",
        "y ~ C({g}) + x",
        "y ~ center({x})",
        "y ~ {x}.to_frame()",
    ],
)
def test_reordered_rows_are_put_back(formula, index):
    data = DATA.set_axis(index)
    clean = fit(formula.format(**{name: name for name in data}), data)
    result = fit(formula.format(**{name: f"{name}.sort_values()" for name in data}), data)
    assert_close(result.fittedvalues, clean.fittedvalues)
    assert_close(result.predict(data[::-3]), clean.fittedvalues[::-3])


@every_index
def test_reordered_rows_in_the_other_arguments(index):
    data = DATA.set_axis(index)
    clean = fit("x", data, weights="w", offset="z", subset="x > 0.2", variance="z")
    options = {"weights": data.w.sort_values(), "offset": data.z.sort_values()}
    result = fit("x", data, subset="x.sort_values() > 0.2", variance="z.sort_values()", **options)
    assert_close(result.fittedvalues, clean.fittedvalues)


def test_the_keys_that_groupby_adds_are_not_labels():
    data = DATA.assign(lag=DATA.x.groupby(DATA.g).transform(lambda x: x.rolling(2).mean()))
    result = fit("x.groupby(g).rolling(2).mean()", data)
    assert_close(result.fittedvalues, fit("lag", data).fittedvalues)


@every_index
@pytest.mark.parametrize("code", ["pd.Series(x.to_numpy())", "lookup[key]", "lookup.loc[key]"])
def test_labels_that_are_not_the_rows_own_do_not_reorder(code, index):
    keys = np.random.default_rng(1).permutation(200)
    lookup = pd.Series([*DATA.x, 0], [*keys, -1])
    result = fit(code, DATA.assign(key=keys).set_axis(index))
    assert_close(result.fittedvalues, fit("x", DATA).fittedvalues)


def test_data_without_labels_are_matched_by_position():
    shuffled = DATA.sample(frac=1, random_state=0)
    arrays = {name: shuffled[name].to_numpy() for name in "xy"}
    assert_close(fit("x", arrays, weights=shuffled.w).params, fit("x", DATA, weights="w").params)


def test_rows_that_cannot_be_put_back_are_refused():
    data = DATA.set_axis(np.arange(200) // 2)
    with pytest.raises(ValueError, match="reset_index"):
        fit("x.sort_values()", data)
    with pytest.raises(ValueError, match="weights has the data's row labels in another order"):
        fit("x", data, weights=data.w.sort_values())
    with pytest.raises(ValueError, match="reindex"):
        fit("x.shift(freq='D')", DATA.set_index("t"))


@pytest.mark.parametrize(
    "code",
    [
        "x.clip(*x.quantile([0.2, 0.8]))",
        "I(x / x.describe()['75%'])",
        "I(x - x.values[0])",
        "I(x / x.size)",
        "I(x - x.apply(lambda v: v * v).mean())",
        "I((t - t.iloc[-1]).dt.days)",
        "I(x - g.map(x.groupby(g).mean()))",
        "np.polyval(np.polyfit(z, x, 2), z)",
        "np.digitize(x, np.histogram(x, 4)[1])",
        "pd.cut(x, x.quantile([0, 0.3, 1]), include_lowest=True)",
        "I(g == g.mode()[0])",
        "np.maximum(x - 0.5, np.zeros(x.shape))",
    ],
)
def test_a_summary_keeps_its_value(code, tmp_path):
    result = fit(code, DATA)
    result.save(tmp_path / "fit")
    for opened in (result, npreg.load(tmp_path / "fit")):
        for rows in (slice(150, 170), slice(7, 8)):
            assert_close(opened.predict(DATA[rows]), result.fittedvalues[rows])


@pytest.mark.parametrize(
    "code",
    [
        "stats.zscore(x)",
        "stats.rankdata(x)",
        "minmax_scale(x)",
        "x.rank(method='first')",
        "pd.qcut(x, 4, labels=False)",
        "pd.cut(x, 3)",
        "pd.factorize(g)[0]",
        "x.cumsum()",
        "x.expanding().mean()",
        "x.shift().rank()",
        "x.groupby(unit).transform('mean')",
        "x.groupby(unit).transform('std')",
        "gappy.fillna(gappy.groupby(g).transform('median'))",
        "np.arange(len(x))",
    ],
)
@pytest.mark.parametrize("order", ["t", "x"])
def test_a_value_that_depends_on_the_sample_is_refused_on_other_rows(code, order):
    data = DATA.assign(gappy=DATA.x.mask(DATA.index == 77)).sort_values(order, ignore_index=True)
    result = fit(code, data)
    for opened in (result, copy.deepcopy(result)):
        assert_close(opened.predict(data).dropna(), result.fittedvalues)
        with pytest.raises(ValueError, match=r"depends on the other rows|values, but the data"):
            opened.predict(data[100:])


@pytest.mark.parametrize("terms", ["lo({})", "te(z, {})", "s(z, by={})", "z:{}", "{} ~ s(z)"])
def test_it_is_refused_wherever_it_stands(terms):
    result = fit(terms.format("stats.zscore(x)"), DATA)
    with pytest.raises(ValueError, match=r"zscore\(x\) gives each row"):
        result.pse(DATA[100:])
    assert result.plot_diagnostics().axes


def test_rows_may_be_added_if_they_leave_those_of_the_fit_alone():
    running = fit("x.cumsum()", DATA[:150])
    assert_close(running.predict(DATA), running.params @ [np.ones(200), DATA.x.cumsum()])
    for new in (DATA, DATA[:150].eval("x = x + 1")):
        with pytest.raises(ValueError, match="depends on the other rows"):
            fit("x.rank()", DATA[:150]).predict(new)


@pytest.mark.parametrize(
    "code",
    [
        "x.shift(3)",
        "x.shift(-1)",
        "x.diff().fillna(0)",
        "np.r_[np.nan, np.diff(x)]",
        "x.rolling(60).mean()",
        "x.rolling(7, center=True, min_periods=1).median()",
        "x.rolling('5D').sum()",
        "x.ewm(alpha=0.5).mean()",
        "x.groupby(g).shift()",
        "x.groupby(unit).diff()",
        "center(x.shift())",
        "C(g.shift())",
        "signal.savgol_filter(x, 31, 2)",
    ],
)
def test_lags_read_their_neighbours(code):
    data = DATA.set_axis(INDEXES["dates"])
    result = fit(code, data)
    later = result.fittedvalues.index.intersection(data.index[120:180])
    assert_close(result.predict(data[50:])[later], result.fittedvalues[later])


@pytest.mark.parametrize("terms", ["s(capped(x))", "x.map(capped)", "s(z, by=capped(x))"])
def test_a_changed_function_is_refused(terms):
    def capped(values):
        return np.minimum(values, cap)

    cap = 2.0
    with quietly():
        result = fit(terms, DATA, subset="z > 0.1")
        before = result.predict(DATA)
        cap = DATA.query("z > 0.1").x.nlargest(2).mean()  # it moves one row alone
        for opened in (result, copy.deepcopy(result)):
            with pytest.raises(ValueError, match=r"capped.*has changed"):
                opened.predict(DATA[:3])
        cap = 2.0
        assert result.predict(DATA).equals(before)


@pytest.mark.parametrize("column", ["\u00b5g", "\u03bcg"])
@pytest.mark.parametrize("typed", ["\u00b5g", "\u03bcg"])
@pytest.mark.parametrize("term", ["s({})", "np.sqrt({})", "{}", "s(z, by={})"])
def test_names_that_python_rewrites(term, typed, column):
    data, label = DATA.rename(columns={"x": column}), term.format(typed)
    result = copy.deepcopy(fit(label, data, subset=f"{typed} > 0.1"))
    clean = fit(term.format("x"), DATA, subset="x > 0.1")
    assert_close(result.predict(data.loc[clean.resid.index]), clean.fittedvalues)
    assert result.sources[-1] == column
    assert typed in str(result.summary())


def test_two_spellings_are_two_columns():
    data = DATA.rename(columns={"x": "\u00b5", "z": "\u03bc"})
    result = fit("s(\u00b5) + I(\u03bc**2)", data)
    assert_close(result.fittedvalues, fit("s(x) + I(z**2)", DATA).fittedvalues)
