import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from patsy import PatsyError
from samples import DESIGNS, assert_close, fit, quietly, sample

quick = settings(
    max_examples=30, deadline=None, derandomize=True, database=None, phases=[Phase.generate]
)
samples = st.builds(
    sample, st.integers(60, 200), st.integers(0, 1000), st.sampled_from(list(DESIGNS))
)
terms = st.sampled_from(
    [
        "s(x)",
        "s(x, degree=3, knots='quantile', df=5)",
        "te(x, z, K=5) + g",
        "lo(x, span=0.4)",
        "lo(x, z, span=0.7, degree=2)",
        "kern(x, df=6)",
        "lo(x, span=0.5) + s(z, df=4) + g",
    ]
)


@quick
@given(terms, samples, st.floats(-8, 8), st.floats(-100, 100))
def test_order_units_and_origin_do_not_matter(terms, data, power, origin):
    moved = data.assign(x=(data.x + origin) * 10**power, y=(data.y - origin) * 10**-power)
    with quietly():
        clean, other = fit(terms, data), fit(terms, moved.sample(frac=1, random_state=0))
    assert_close(other.fittedvalues.sort_index() * 10**power + origin, clean.fittedvalues, 1e-4)


@quick
@given(terms, samples)
def test_the_matrix_the_operator_and_predict_give_the_fit(terms, data):
    with quietly():
        result = fit(terms, data, weights="w")
        S = result.smoother_matrix()
        assert_close(result.predict(data), result.fittedvalues)
    assert_close(S @ data.y, result.fittedvalues, 1e-7)
    assert_close(np.diag(S), result.leverage, 1e-7)
    assert_close(result.smoother_operator() @ data.x.to_numpy(), S @ data.x, 1e-7)
    assert_close(result.smoother_operator().T @ data.x.to_numpy(), S.T @ data.x, 1e-7)


@quick
@given(
    samples,
    st.integers(0, 3),
    st.sampled_from(
        [
            "lo(x, span=0.5, degree={d})",
            "kern(x, h=0.5, degree={d})",
            "s(x, p={d} + 1, lam=1, degree=3)",
        ]
    ),
)
def test_polynomials_are_reproduced(data, degree, term):
    degree = min(degree, 2) if term.startswith("s") else degree
    data["y"] = (1 + data.x) ** degree
    with quietly():
        assert_close(fit(term.format(d=degree), data).fittedvalues, data.y, 1e-7)


@settings(quick, max_examples=12)
@given(
    st.integers(5001, 12_000),
    st.sampled_from(list(DESIGNS)),
    st.floats(0.02, 0.9),
    st.integers(0, 2),
    st.booleans(),
)
def test_fast_paths_agree_with_exact_ones(rows, design, width, degree, nearest):
    data = sample(rows, rows, design)
    term = f"lo(x, span={width}" if nearest else f"kern(x, h={width / 4}"
    with quietly():
        fast, exact = (
            fit(f"{term}, degree={degree}, exact={exact})", data) for exact in (False, True)
        )
    assert np.abs(fast.fittedvalues - exact.fittedvalues).max() < 0.001 * data.y.std()


values = st.one_of(
    st.floats(-3, 3), st.integers(0, 3), st.sampled_from([np.nan, 1e9, -1e-9, 1e-300, 1e30])
)
columns = st.integers(0, 25).flatmap(
    lambda n: st.fixed_dictionaries(
        {name: st.lists(values, min_size=n, max_size=n) for name in "xzy"}
    )
)
pieces = st.sampled_from(
    [
        "s(x)",
        "s(z, K=5, degree=3)",
        "s(x, lam=0)",
        "s(z, df=3)",
        "s(x, period=2)",
        "s(x, by=z)",
        "s(z, knots='quantile', select='gcv')",
        "te(x, z, K=4)",
        "lo(x)",
        "lo(z, span=0.6, robust=2)",
        "lo(x, z, degree=2)",
        "kern(z)",
        "kern(x, h=1, kernel='tricube')",
        "kern(x, select='plugin')",
        "x",
        "x:z",
        "C(z > 1)",
    ]
)


@settings(quick, max_examples=300)
@given(
    columns,
    st.lists(pieces, min_size=1, max_size=2, unique=True),
    st.sampled_from([None, None, "binomial"]),
)
def test_random_input_ends_in_a_fit_or_in_our_own_error(data, pieces, family):
    response = "I(y > 0)" if family else "y"
    with quietly():
        try:
            result = fit(f"{response} ~ {' + '.join(pieces)}", data, family=family)
        except (ValueError, PatsyError) as error:
            raised = pytest.ExceptionInfo.from_exception(error).traceback[-1]
            assert "npreg" in raised.path.parts and str(raised.statement).lstrip().startswith(
                "raise"
            )
            return
        assert np.isfinite(result.fittedvalues).all()
        assert np.isfinite(result.edf)
        assert f"{result.nobs} of" in str(result.summary())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy sees the overflow first
@pytest.mark.parametrize("unit", [1e-160, 1e160])
def test_a_predictor_whose_squares_do_not_fit_is_refused(unit):
    with pytest.raises(ValueError, match="the squares of x do not fit in a float"):
        fit("x", {"x": unit * np.arange(9), "y": np.arange(9) % 4})
