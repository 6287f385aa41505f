"""k= and grid=."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import textbook
from samples import assert_close, fit, quietly, sample

import npreg

DATA = sample(147)
X, Y = DATA[["x", "z"]].to_numpy(), DATA.y.to_numpy()


@pytest.mark.parametrize("rows", [49, 100, 147, 200_003])
def test_the_window_reaches_exactly_the_kth_neighbour(rows):
    data = sample(rows)
    distances = np.sort(np.abs(data.x - 0.4))
    for k in (3, 7, 29, rows) if rows < 1000 else (rows // 3,):
        with quietly():
            term = fit(f"lo(x, k={k})", data).smooths["lo(x)"]
        assert_close(term.local_bandwidth([0.4])["x"], [distances[k - 1]], 1e-12)


def test_k_is_the_span_that_holds_k_rows():
    result = fit("lo(x, z, k=40)", DATA)
    assert_close(result.fittedvalues, textbook.loess_smoother(X, X, 40 / 147, 1) @ Y)
    assert result.span.tolist() == [40 / 147] and result.selection.empty
    assert "k=40" in str(pickle.loads(pickle.dumps(result)).summary())
    beside, wanted = (fit(f"lo(x, {width}) + s(z)", DATA) for width in ("k=40", "span=40/147"))
    assert_close(beside.get_prediction().conf_int(), wanted.get_prediction().conf_int())


def gcv(S):
    return len(Y) * ((Y - S @ Y) ** 2).sum() / (len(Y) - S.trace()) ** 2


def test_a_grid_of_spans_is_searched_in_full_and_alone():
    spans, x = [0.07, 0.15, 0.29, 0.6, 1.5], X[:, :1]
    scores = [gcv(textbook.loess_smoother(x, x, span, 1)) for span in spans]
    result = fit(f"lo(x, select='gcv', grid={[0.001, *spans[::-1]]})", DATA)
    assert_close(result.selection["span"], spans)
    assert_close(result.selection["score"], scores)
    assert result.span.tolist() == [spans[np.argmin(scores)]]


def test_a_grid_for_each_bandwidth():
    grids = [[0.02, 0.05, 0.11, 0.3], [0.03, 0.1, 0.17, 0.9]]
    best = min(
        itertools.product(*grids),
        key=lambda h: gcv(textbook.kernel_smoother(X, X, np.array(h), ["gaussian"] * 2, 1)),
    )
    assert tuple(fit(f"kern(x, z, select='gcv', grid={grids})", DATA).bandwidth) == best


@pytest.mark.parametrize("terms", ["y ~ {} + s(z)", "I(y > 0) ~ {}", "I(y > 0) ~ {} + z"])
def test_the_choice_is_on_the_grid_in_any_model(terms):
    grid, family = [0.11, 0.23, 0.37, 0.71], "binomial" if ">" in terms else None
    with quietly():
        result = fit(terms.format(f"lo(x, grid={grid})"), DATA, family=family)
    assert result.span.iloc[0] in grid
    assert_close(result.selection["span"].dropna(), grid)


def test_a_grid_of_durations_and_its_rough_end():
    data = DATA.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.x * 100, "D"))
    wanted = fit("kern(x, grid=[0.01, 0.05, 0.4])", DATA)
    for grid in ("pd.to_timedelta([1, 5, 40], 'D')", "['24h', pd.Timedelta(days=5), 40]"):
        assert_close(fit(f"kern(t, grid={grid})", data).fittedvalues, wanted.fittedvalues, 1e-6)
    assert fit("kern(t, z, grid=[['5D'], [0.2]])", data).bandwidth.tolist() == [5, 0.2]
    with pytest.warns(npreg.SelectionWarning, match="rough end"):
        fit("kern(x, grid=[0.4, 0.8])", DATA)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("lo(x, k=20, span=0.3)", "span and k both set"),
        ("lo(x, k=20, df=4)", "k and df both set"),
        ("lo(x, k=20, grid=[0.3])", "k and grid both set"),
        ("kern(x, h=1, grid=[1, 2])", "h and grid both set"),
        ("kern(x, select='plugin', grid=[1, 2])", "takes no grid"),
        ("lo(x, k=2.5)", "k must be a whole number"),
        ("lo(x, k=2)", "between 3, which this local polynomial needs, and the 147 rows"),
        ("lo(x, k=148)", "and the 147 rows"),
        ("lo(x, span=[0.2, 0.4])", "write grid="),
        ("lo(x, grid=[0.001, 0.01])", "span=0.01 holds 1 of the 147 rows"),
        ("lo(x, grid=[])", "grid takes one value, or a list"),
        ("kern(x, grid=[0.1, 0])", "each value of grid must be a finite number, above 0"),
        ("kern(x, grid=[pd.Timedelta(days=1)])", "grid is a duration"),
        ("kern(x, k=20)", r"lo\(x, k=\)"),
        ("s(x, k=20)", "write K="),
    ],
)
def test_errors(terms, message):
    with pytest.raises(ValueError, match=message):
        fit(terms, DATA)


def test_k_counts_copied_rows_too():
    data = sample(60)
    data = data.loc[data.index.repeat(2)]
    with quietly():
        counted, shared = (fit(f"lo(x, {size}) + s(z)", data) for size in ("k=90", "span=0.75"))
    assert_close(counted.fittedvalues, shared.fittedvalues)
