import numpy as np
import pandas as pd
import pytest
import textbook
from samples import MCYCLE, assert_close, fit, quietly, sample
from scipy import sparse
from scipy.interpolate import CubicSpline, make_smoothing_spline
from scipy.optimize import minimize_scalar

import npreg

DATA = sample()
UNEVEN = np.array([0, 0.1, 0.15, 0.3, 0.5, 0.55, 0.8, 1])


def test_linear_basis_is_the_hat_functions():
    x = np.r_[UNEVEN, DATA.x]
    assert_close(npreg.linear_basis(x, UNEVEN).toarray(), textbook.hat_functions(x, UNEVEN), 1e-14)


def test_derivative_matrix_on_the_worked_example():
    D, delta = npreg.derivative_matrix([0, 1, 3, 4, 8], 2)
    rows = [[2 / 3, -1, 1 / 3, 0, 0], [0, 1 / 3, -1, 2 / 3, 0], [0, 0, 2 / 5, -1 / 2, 1 / 10]]
    assert_close(D.toarray(), rows, 1e-14)
    assert_close(delta, np.array([24, 24, 40]) / 11, 1e-14)


@pytest.mark.parametrize("p", range(6))
def test_derivative_matrix_differentiates_polynomials(p):
    D, delta = npreg.derivative_matrix(UNEVEN, p)
    assert_close(D @ UNEVEN**p, np.full(8 - p, np.prod(np.arange(1, p + 1))))
    assert_close(D @ np.vander(UNEVEN, p), np.zeros((8 - p, p)))
    assert delta.sum() == pytest.approx(1)


@pytest.mark.parametrize("offsets", [[], [1], [1, 2, 5], [1, 40]])
def test_qinv_is_the_inverse_on_the_pattern(offsets):
    random = np.random.default_rng(0)
    upper = sum((np.diag(random.normal(size=90 - k), k) for k in offsets), np.zeros((90, 90)))
    Q = upper + upper.T + 12 * np.eye(90)
    assert_close(npreg.qinv(sparse.csc_matrix(Q)).toarray(), np.linalg.inv(Q) * (Q != 0), 1e-12)
    with pytest.raises(ValueError, match="positive definite"):
        npreg.qinv(Q - 13 * np.eye(90))


@pytest.mark.parametrize("others", ["", " + z"], ids=["banded", "dense"])
@pytest.mark.parametrize(("degree", "p"), [(1, 1), (1, 2), (2, 1), (2, 2), (3, 1), (3, 2), (3, 3)])
def test_fit_is_the_textbook_one(degree, p, others):
    lam = 0.3 * 0.02**p
    result = fit(f"s(x, degree=degree, p=p, knots=UNEVEN, lam=lam){others}", DATA, weights="w")
    A, Q = textbook.basis_and_penalty(DATA.x, UNEVEN, degree, p)
    if others:
        A, Q = np.c_[A, DATA.z], np.pad(Q, (0, 1))
    W = np.diag(DATA.w)
    V = np.linalg.inv(A.T @ W @ A + lam * Q)
    S, b = A @ V @ A.T @ W, V @ A.T @ W @ DATA.y
    assert_close(result.smoother_matrix(), S)
    assert_close(result.fittedvalues, S @ DATA.y)
    assert_close(result.leverage, np.diag(S))
    assert_close(result.penalty, [b @ Q @ b])
    assert_close(result.get_prediction().se_mean, np.sqrt(result.scale * np.diag(A @ V @ A.T)))
    assert result.df_resid == pytest.approx(120 - np.trace(S))


@pytest.mark.parametrize("p", [0, 3, 4])
def test_other_orders_of_the_difference_penalty(p):
    lam = 0.3 * 0.02**p
    A, Q = textbook.basis_and_penalty(DATA.x, np.linspace(DATA.x.min(), DATA.x.max(), 15), 1, p)
    assert_close(
        fit("s(x, K=15, p=p, lam=lam)", DATA).smoother_matrix(), textbook.penalised_hat(A, lam * Q)
    )


def test_knots_at_the_data_give_the_smoothing_spline():
    data = DATA.sort_values("x")
    result = fit("s(x, degree=3, knots=data.x, lam=1e-3)", data)
    assert_close(result.fittedvalues, make_smoothing_spline(data.x, data.y, lam=1e-3)(data.x), 1e-7)


@pytest.mark.parametrize("others", ["", " + z"], ids=["banded", "dense"])
@pytest.mark.parametrize("select", ["reml", "gcv", "cv", "aicc"])
def test_selectors_minimise_their_criteria(select, others):
    A, Q = textbook.basis_and_penalty(DATA.x, np.linspace(DATA.x.min(), DATA.x.max(), 20))
    if others:
        A, Q = np.c_[A, DATA.z], np.pad(Q, (0, 1))
    y, n = DATA.y.to_numpy(), 120

    def criterion(log_lam):
        S = textbook.penalised_hat(A, np.exp(log_lam) * Q)
        e, edf = y - S @ y, np.trace(S)
        determinant = np.linalg.slogdet(A.T @ A + np.exp(log_lam) * Q)[1] - 18 * log_lam
        return {
            "reml": (n - A.shape[1] + 18) * np.log(y @ e) + determinant,
            "gcv": e @ e / (n - edf) ** 2,
            "cv": np.mean((e / (1 - np.diag(S))) ** 2),
            "aicc": np.log(e @ e) + 2 * (edf + 1) / (n - edf - 2),
        }[select]

    best = minimize_scalar(criterion, bounds=(-12, 0), options={"xatol": 1e-7}).x
    result = fit(f"s(x, K=20, select=select){others}", DATA)
    assert np.log(result.lam.iloc[0]) == pytest.approx(best, abs=2e-3)


def test_validation_sample_chooses_lambda():
    calibration, validation = DATA[:80], DATA[80:]
    result = fit("s(x, K=20)", calibration, validation=validation)
    others = [
        fit("s(x, K=20, lam=lam)", calibration).pse(validation) for lam in np.logspace(-6, 2, 30)
    ]
    assert result.pse(validation) <= min(others)
    assert result.selection["score"].min() == pytest.approx(result.pse(validation))


@pytest.mark.parametrize("df", [2, 3.5, 12, 60])
def test_df_is_the_trace(df):
    assert np.trace(fit("s(x, df=df)", DATA).smoother_matrix()) == pytest.approx(df, abs=1e-4)


def test_quantile_knots_split_the_rows_evenly():
    data = sample(1001, design="skewed")
    knots = fit("s(x, K=11, knots='quantile')", data).smooths["s(x)"].knots
    assert_close(knots, np.quantile(data.x, np.linspace(0, 1, 11)))


def test_cholesky_factor_is_sparse_and_right():
    term = fit("accel ~ s(times, K=40, lam=20)", MCYCLE).smooths["s(times)"]
    A, Q = textbook.basis_and_penalty(MCYCLE.times, term.knots)
    assert_close(term.basis().toarray(), A)
    assert_close(term.penalty_matrix.toarray(), Q)
    assert_close(term.cholesky_factor.toarray(), np.linalg.cholesky(A.T @ A + 20 * Q).T)
    assert term.cholesky_factor.nnz == 3 * 40 - 3


@pytest.mark.parametrize("others", ["", " + z"], ids=["banded", "dense"])
def test_rank_deficient_fit_is_the_smoothest_least_squares_fit(others):
    data = DATA[(DATA.x < 0.4) | (DATA.x > 0.62)]
    result = fit(f"s(x, K=21, lam=0){others}", data)
    A, Q = textbook.basis_and_penalty(data.x, result.smooths["s(x)"].knots)
    ranks = [0] + [np.linalg.matrix_rank(A[:, : j + 1]) for j in range(21)]
    dependent = np.flatnonzero(np.diff(ranks) == 0)
    assert result.aliased == [f"s(x)[{j}]" for j in dependent] != []
    if others:
        A, Q = np.c_[A, data.z], np.pad(Q, (0, 1))
    b = np.linalg.lstsq(A, data.y, rcond=None)[0]
    free = np.linalg.svd(A)[2][-len(dependent) :].T
    b -= free @ np.linalg.solve(free.T @ Q @ free, free.T @ Q @ b)
    assert_close(result.fittedvalues, A @ b, 1e-6)
    assert_close(result.penalty, [b @ Q @ b], 1e-4)
    assert result.edf == pytest.approx(A.shape[1] - len(dependent), abs=1e-4)


@pytest.mark.parametrize("degree", [1, 3])
def test_a_hundred_thousand_knots_are_sound_at_any_lambda(degree):
    x = np.random.default_rng(0).random(100_000)
    edfs = []
    for lam in [1e-12, 1e-4, 1, 1e8, 1e20]:
        result = fit("s(x, K=100000, degree=degree, lam=lam)", {"x": x, "y": 1 + 2 * x})
        assert result.resid.abs().max() < 1e-6
        edfs.append(result.edf)
    assert edfs == sorted(edfs, reverse=True)
    assert edfs[-1] == pytest.approx(2, abs=1e-5)


@pytest.mark.parametrize("length", [1, 2 * np.pi])
@pytest.mark.parametrize("k", [5, 50, 500])
def test_defaults_recover_a_wiggly_signal(k, length):
    random = np.random.default_rng(k)
    x = random.uniform(0, length, 50_000)
    result = fit("s(x)", {"x": x, "y": np.sin(k * x) + random.normal(0, 0.5, len(x))})
    # A well-tuned smoother is out by about sigma * sqrt(edf / n), with some 8 edf a cycle.
    allowed = 0.5 * np.sqrt((12 * k * length / (2 * np.pi) + 12) / len(x))
    assert np.std(result.fittedvalues - np.sin(k * x)) < allowed
    assert "too small" not in str(result.summary())


@pytest.mark.parametrize("options", ["", ", degree=1"])
def test_an_open_basis_grows_in_an_additive_model_and_past_an_outlier(options):
    data, terms = sample(5000).eval("y = y + sin(150 * x)"), f"s(x{options}) + s(z) + g"
    assert fit(terms, data).scale < 0.1
    data.loc[0, "x"] = 1e7
    result = fit(terms, data)
    assert result.scale < 0.1
    assert ("quantiles" in str(result.summary())) == bool(options)


def test_a_limiting_basis_is_flagged():
    data = sample(2000).eval("y = y + sin(60 * x)")
    assert "too small: K=10" in " ".join(str(fit("s(x, K=10)", data).summary()).split())
    assert fit("s(x, K=10)", data).diagnostics().loc["basis size: s(x)", "pvalue"] < 1e-6


def test_cyclic_spline_is_the_periodic_interpolant_at_lam_0():
    x = np.arange(12.0)
    y = np.sin(x)
    result = fit(
        "s(x, degree=3, K=12, period=12, lam=0)", {"x": np.r_[x, x + 24], "y": np.r_[y, y]}
    )
    periodic = CubicSpline(np.r_[x, 12], np.r_[y, y[0]], bc_type="periodic")
    at = np.linspace(-20, 50, 200)
    for deriv in range(3):
        assert_close(result.predict({"x": at}, deriv), periodic(at, deriv), 1e-6)
    fine = np.arange(0.0005, 12, 0.001)
    assert result.penalty.iloc[0] == pytest.approx(0.001 * (periodic(fine, 2) ** 2).sum(), rel=1e-5)


def test_cyclic_piecewise_linear_penalty_wraps_round():
    knots = np.linspace(0, 1, 11)
    A = textbook.hat_functions(DATA.x, knots)
    A = np.c_[A[:, 0] + A[:, -1], A[:, 1:-1]]
    D = (np.roll(np.eye(10), 1, 0) - 2 * np.eye(10) + np.roll(np.eye(10), -1, 0)) / 0.1**2
    result = fit("s(x, knots=knots, period=1, lam=0.01)", DATA)
    assert_close(result.smoother_matrix(), textbook.penalised_hat(A, 0.01 * 0.1 * D.T @ D))


def test_period_on_dates():
    days = np.arange(1000)
    data = pd.DataFrame({"t": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), "d": days})
    data["y"] = np.sin(days * 2 * np.pi / 7) + np.random.default_rng(0).normal(0, 0.3, 1000)
    week = pd.Timedelta(weeks=1)
    assert_close(
        fit("s(t, period=week)", data).fittedvalues, fit("s(d, period=7)", data).fittedvalues
    )


@pytest.mark.parametrize("degree", [1, 3])
def test_derivatives_and_linear_continuation(degree):
    result, step = fit("s(x, degree=degree)", DATA), 1e-6
    at = np.array([-1, 0.2111, 0.7222, 2])
    with quietly():
        rows = (
            (result.smoother_matrix({"x": at + step}) - result.smoother_matrix({"x": at - step}))
            / 2
            / step
        )
        assert_close(result.predict({"x": at}, 1), rows @ DATA.y, 1e-6)
        assert_close(np.diff(result.predict({"x": DATA.x.max() + np.arange(4)}), 2), [0, 0])
        term = result.smooths["s(x)"]
        slopes = (term.basis(at + step) - term.basis(at - step)).toarray() / 2 / step
        V = np.linalg.inv(
            (term.basis().T @ term.basis() + term.lam * term.penalty_matrix).toarray()
        )
        errors = np.sqrt(result.scale * np.diag(slopes @ V @ slopes.T))
        assert_close(result.get_prediction({"x": at}, 1).se_mean, errors, 1e-6)
    with pytest.raises(ValueError, match="degree=2|3 is the highest"):
        result.predict({"x": [0.5]}, degree + 1)
