import numpy as np
import pytest
import textbook
from samples import DESIGNS, MCYCLE, assert_close, fit, quietly, sample
from scipy.integrate import quad
from scipy.optimize import minimize, minimize_scalar

import npreg

DATA = sample(150)
X = DATA[["x", "z", "w"]].to_numpy()


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("kernel", textbook.KERNELS)
def test_one_predictor_is_the_textbook_fit(kernel, degree):
    x, w = X[:, :1], X[:, 2]
    by_width = fit("kern(x, h=0.15, degree=degree, kernel=kernel)", DATA, weights="w")
    assert_close(
        by_width.smoother_matrix(), textbook.kernel_smoother(x, x, 0.15, [kernel], degree, w)
    )
    by_count = fit("lo(x, span=0.3, degree=degree, kernel=kernel)", DATA, weights="w")
    assert_close(by_count.smoother_matrix(), textbook.loess_smoother(x, x, 0.3, degree, kernel, w))


@pytest.mark.parametrize("degree", range(4))
def test_several_predictors_are_the_textbook_fit(degree):
    h, kernels = [0.6, 0.2, 1.6], ["tricube", "gaussian", "rectangular"]
    S = textbook.kernel_smoother(X, X, np.array(h), kernels, degree)
    result = fit("kern(x, z, w, h=h, kernel=kernels, degree=degree)", DATA)
    assert_close(result.fittedvalues, S @ DATA.y)
    assert_close(result.leverage, np.diag(S))
    assert result.df_resid == pytest.approx(150 - 2 * np.trace(S) + (S**2).sum())
    assert_close(result.get_prediction().se_mean, np.sqrt(result.scale * (S**2).sum(axis=1)))
    S = textbook.loess_smoother(X, X, 0.7, degree)
    assert_close(fit("lo(x, z, w, span=0.7, degree=degree)", DATA).fittedvalues, S @ DATA.y)


def test_a_bounded_kernel_gives_no_weight_at_exactly_h():
    data = {"x": np.arange(10) * 0.1, "y": np.arange(10) ** 2}
    result = fit("kern(x, h=0.2, degree=0, kernel='rectangular')", data)
    assert_close(result.fittedvalues[1:-1], np.convolve(data["y"], [1 / 3] * 3, "valid"))


@pytest.mark.parametrize("deriv", [1, 2, 3])
def test_derivatives_are_those_of_the_local_polynomial(deriv):
    at = np.array([[0.1], [0.5]])
    rows = textbook.kernel_smoother(X[:, :1], at, 0.1, ["gaussian"], 3, deriv=deriv)
    result = fit("kern(x, h=0.1, degree=3)", DATA)
    prediction = result.get_prediction({"x": at[:, 0]}, deriv)
    assert_close(prediction.predicted_mean, rows @ DATA.y)
    assert_close(prediction.se_mean, np.sqrt(result.scale * (rows**2).sum(axis=1)))


def test_partial_derivatives_of_a_quadratic():
    result = fit("lo(x, z, span=0.4, degree=2)", DATA.eval("y = x * x + 3 * x * z - z"))
    at = {"x": [0.5], "z": [0.25]}
    found = [
        result.predict(at, d).iloc[0] for d in ({"x": 1}, {"z": 1}, {"x": 1, "z": 1}, {"x": 2})
    ]
    assert found == pytest.approx([1.75, 0.5, 3, 2])


@pytest.mark.parametrize(
    "term",
    [
        "kern(times, h=0.6)",
        "kern(times, h=0.3, degree=0)",
        "kern(times, h=6, kernel='biweight', degree=2)",
    ],
)
def test_cv_is_refitting_without_each_row(term):
    with quietly():
        result = fit(f"accel ~ {term}", MCYCLE)
        refits = [
            fit(f"accel ~ {term}", MCYCLE.drop(i)).predict(MCYCLE.loc[[i]])[i] for i in range(133)
        ]
    assert_close(result.resid_loo, MCYCLE.accel - refits)
    assert result.cv == pytest.approx(np.mean((MCYCLE.accel - refits) ** 2))


@pytest.mark.parametrize("select", ["cv", "gcv", "aicc"])
def test_selected_bandwidth_minimises_its_criterion(select):
    def criterion(h):
        S = textbook.kernel_smoother(X[:, :1], X[:, :1], h, ["gaussian"], 1)
        e, edf = DATA.y - S @ DATA.y, np.trace(S)
        return {
            "cv": np.mean((e / (1 - np.diag(S))) ** 2),
            "gcv": e @ e / (150 - edf) ** 2,
            "aicc": np.log(e @ e) + 2 * (edf + 1) / (148 - edf),
        }[select]

    best = minimize_scalar(criterion, bounds=(0.03, 0.3)).x
    assert fit("kern(x, select=select)", DATA).bandwidth["x"] == pytest.approx(best, rel=1e-3)


def test_two_bandwidths_are_chosen_together():
    result = fit("kern(x, z)", DATA)
    best = minimize(
        lambda h: fit("kern(x, z, h=np.exp(h))", DATA).cv, [-2.5, -2], method="Nelder-Mead"
    )
    assert result.bandwidth.tolist() == pytest.approx(np.exp(best.x), rel=0.02)
    assert set(result.selection["term"]) == {"kern(x, z)[x]", "kern(x, z)[z]"}


def test_selected_span_is_near_the_best_of_all():
    scores = [fit("lo(x, span=q / 150)", DATA).cv for q in range(8, 151)]
    assert fit("lo(x)", DATA).cv < min(scores) * 1.002


def test_bandwidth_does_not_run_away_on_a_line():
    data = DATA.assign(y=DATA.x + np.random.default_rng(3).normal(0, 0.3, 150))
    assert 0.2 < fit("kern(x)", data).bandwidth["x"] <= np.ptp(data.x)


def test_validation_sample_chooses_the_bandwidth():
    calibration, validation = DATA[:100], DATA[100:]
    errors = [fit("kern(x, h=h)", calibration).pse(validation) for h in np.geomspace(0.02, 1, 30)]
    with quietly():
        assert fit("kern(x)", calibration, validation=validation).pse(validation) <= min(errors)


@pytest.mark.parametrize(
    ("term", "tolerance"),
    [("kern(x, df=9)", 1e-6), ("kern(x, z, df=9)", 1e-6), ("lo(x, df=9)", 0.2)],
)
def test_df_is_the_trace(term, tolerance):
    assert fit(term, DATA).edf == pytest.approx(9, abs=tolerance)


def test_local_bandwidth_is_the_distance_to_the_last_neighbour():
    term = fit("lo(x, span=0.2)", DATA).smooths["lo(x)"]
    distances = np.abs(DATA.x.to_numpy() - 0.4)
    radius = np.sort(distances)[29]
    assert term.local_bandwidth([0.4])["x"][0] == pytest.approx(radius)
    weights = textbook.KERNELS["tricube"](distances / radius)
    assert_close(term.kernel_weights(0.4), weights / weights.sum())


def test_robust_fit_ignores_outliers():
    data = DATA.assign(y=np.sin(6 * DATA.x) + np.random.default_rng(0).normal(0, 0.1, 150))
    data.loc[::15, "y"] += 50
    result = fit("lo(x, robust=3)", data)
    assert (result.robustness_weights[::15] == 0).all()
    assert np.std(result.fittedvalues - np.sin(6 * data.x)) < 0.06
    assert result.scale**0.5 == pytest.approx(0.1, rel=0.25)


@pytest.mark.parametrize("kernel", textbook.KERNELS)
def test_kernel_moments(kernel):
    def integral(f):
        return 2 * quad(f, 0, 12 if kernel == "gaussian" else 1)[0]

    K = textbook.KERNELS[kernel]
    assert npreg.theory.k2(kernel) == pytest.approx(integral(lambda z: z * z * K(z)) / integral(K))
    assert npreg.theory.j2(kernel) == pytest.approx(
        integral(lambda z: K(z) ** 2) / integral(K) ** 2
    )


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
def test_asymptotic_bias_and_variance_approach_the_exact(kernel):
    """With n h**2 for n h, the variance would be out by a factor of 1 / h, which grows."""
    gaps = []
    for n in [200, 3000, 50_000]:
        x, h = (np.arange(n) + 0.5) / n * 2, 0.4 * n**-0.2
        result = fit("kern(x, h=h, kernel=kernel)", {"x": x, "y": np.sin(4 * x)})
        exact = result.bias_variance(lambda x: np.sin(4 * x), 0.3, {"x": [1.1]}).iloc[0]
        bias = npreg.theory.asymptotic_bias(h, -16 * np.sin(4.4), kernel)
        variance = npreg.theory.asymptotic_variance(h, n, 0.3, 0.5, kernel)
        gaps.append(max(abs(bias / exact["bias"] - 1), abs(variance / exact["variance"] - 1)))
    assert gaps[2] < gaps[1] < gaps[0]
    assert gaps[2] < 0.01


def test_optimal_bandwidth_minimises_the_mse():
    best = minimize_scalar(
        lambda h: npreg.theory.asymptotic_mse(h, 500, 2, 0.1, -3, "biweight"), bounds=(0.01, 9)
    )
    assert npreg.theory.optimal_bandwidth(500, 2, 0.1, -3, "biweight") == pytest.approx(
        best.x, rel=1e-4
    )


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    "term",
    [
        "lo(x, span=0.3",
        "lo(x, span=0.01, degree=2",
        "lo(x, span=0.3, robust=3",
        "kern(x, h=0.05",
        "kern(x, h=0.001",
        "kern(x, h=0.1, kernel='rectangular', degree=0",
        "kern(x, h=0.1, kernel='epanechnikov', degree=3",
        "lo(x, z, span=0.3, degree=2",
        "lo(x, z, span=0.05",
        "kern(x, z, h=0.1",
    ],
)
def test_approximation_keeps_its_promise(term, design):
    data = sample(9000, 1, design)
    with quietly():
        fast, exact = (fit(f"{term}, exact={exact})", data, weights="w") for exact in (False, True))
        bound = (0.005 if "z" in term else 0.001) * data.y.std()
        assert np.abs(fast.fittedvalues - exact.fittedvalues).max() < bound
        assert fast.edf == pytest.approx(exact.edf, rel=0.01)
        assert fast.df_resid == pytest.approx(exact.df_resid, abs=0.02 * exact.edf)
        assert_close(fast.predict(data[:50]), fast.fittedvalues[:50], 1e-12)


@pytest.mark.parametrize("term", ["lo(x, span=0.2", "lo(x, z, span=0.3"])
def test_approximation_is_named_and_is_one_linear_operator(term):
    data = sample(40_000)
    result = fit(f"{term})", data)
    assert "approximated" in str(result.summary())
    assert "approximated" not in str(fit(f"{term})", data[:5000]).summary())
    S, (u, v) = result.smoother_operator(), np.random.default_rng(0).normal(size=(2, 40_000))
    assert_close(S @ data.y.to_numpy(), result.fittedvalues)
    assert u @ (S @ v) == pytest.approx((S.T @ u) @ v)
    rows = result.smoother_matrix(data[:3])
    assert_close(rows @ data.y, result.fittedvalues[:3])
    assert_close(
        result.get_prediction(data[:3]).se_mean, np.sqrt(result.scale * (rows**2).sum(axis=1)), 0.01
    )


@pytest.mark.parametrize("term", ["kern(x", "lo(x", "lo(x, degree=2"])
@pytest.mark.parametrize("design", ["uniform", "skewed"])
def test_fast_selection_scores_as_the_exact_one_does(term, design):
    data = sample(6000, 2, design)
    with quietly():
        fast, exact = (fit(f"{term}, select='cv', exact={e})", data) for e in (False, True))
    assert fast.selection["score"].min() == pytest.approx(fast.cv, rel=3e-4)
    # Lone rows in a long tail make a kernel's CV curve jagged, so that the two may part ways.
    assert fast.cv == pytest.approx(
        exact.cv, rel=3e-3 if (term, design) == ("kern(x", "skewed") else 3e-4
    )


def test_fast_plugin_is_near_the_exact_one():
    fast, exact = (
        fit("kern(x, select='plugin', exact=exact)", sample(6000)) for exact in (False, True)
    )
    assert fast.bandwidth["x"] == pytest.approx(exact.bandwidth["x"], rel=0.02)


@pytest.mark.parametrize("term", ["lo(x, span=0.2", "kern(x, h=0.3"])
def test_in_a_gap_the_approximation_is_far_inside_the_standard_error(term):
    data, gap = sample(6000).eval("x = x + 10 * (z > 0.5)"), {"x": [2, 3, 5, 7, 9]}
    with quietly():
        fast, exact = (fit(f"{term}, exact={e})", data).get_prediction(gap) for e in (False, True))
    assert (np.abs(fast.predicted_mean - exact.predicted_mean) < 0.02 * exact.se_mean).all()
    assert_close(fast.se_mean, exact.se_mean, 0.01)
