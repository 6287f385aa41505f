"""s(x, shape=), against dense quadratic programmes, isotonic regression and mathematics."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline
from scipy.linalg import block_diag
from scipy.optimize import isotonic_regression, minimize
from scipy.special import expit
from scipy.stats import norm
from textbook import basis_and_penalty

import npreg
from npreg.errors import LinkWarning

pytestmark = pytest.mark.filterwarnings("ignore::npreg.errors.ExtrapolationWarning")

SIGNS = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}
SHAPES = [[name] for name in SIGNS] + [
    [slope, bend] for slope in ("increasing", "decreasing") for bend in ("convex", "concave")
]
KNOTS = [0, 0.1, 0.25, 0.3, 0.5, 0.7, 0.85, 1]
UP = "shape='increasing'"

#: From far to the left of the data to far to the right.
GRID = pd.DataFrame({"x": np.linspace(-2, 3, 501), "z": 0.3, "g": "b", "id": 3, "many": 4})


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(1), 400
    x, z = np.r_[0, np.sort(random.random(n - 2)), 1], random.random(n)
    eta, ids = 3 * np.maximum(x - 0.6, 0) + np.sin(4 * z) / 2, random.integers(0, 12, n)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "t": np.arange(n),
            "g": random.choice(list("abc"), n),
            "id": ids,
            "many": np.arange(n) % 100,
            "y": eta + random.normal(0, 0.4, n) + random.normal(0, 0.2, 12)[ids],
            "wave": np.sin(9 * x) + z + random.normal(0, 0.3, n),
            "binary": random.binomial(1, expit(2 * eta)),
            "count": random.negative_binomial(3, 3 / (3 + np.exp(eta))),
            "size": random.gamma(4, np.exp(eta) / 4),
        }
    )


def assert_shape(values, shape):
    """Down the rows, which are at even steps."""
    values = np.asarray(values)
    for order, sign in map(SIGNS.get, shape):
        assert (sign * np.diff(values, order, axis=0)).min() >= -1e-12 * np.abs(values).max()


def programme(X, S, A, loss):
    """Minimises loss(Xb) + b'Sb where Ab >= 0. `loss` gives its gradient too."""
    T = np.linalg.inv(np.linalg.cholesky(X.T @ X + S)).T
    XT, TST, AT = X @ T, T.T @ S @ T, A @ T / np.linalg.norm(A @ T, axis=1)[:, None]

    def objective(u):
        value, gradient = loss(XT @ u)
        return value + u @ TST @ u, XT.T @ gradient + 2 * TST @ u

    inequalities = {"type": "ineq", "fun": AT.__matmul__, "jac": lambda u: AT}
    settings = {"constraints": inequalities, "options": {"ftol": 1e-13, "maxiter": 500}}
    return XT @ minimize(objective, np.zeros(len(T)), jac=True, method="SLSQP", **settings).x


def derivatives(degree, shape):
    """On a grid that holds the knots. A broken line bends by the differences of its slopes."""
    splines = BSpline(np.r_[[0] * degree, KNOTS, [1] * degree], np.eye(7 + degree), degree)
    grid = np.linspace(0, 1, 201)
    rows = {1: splines(grid, 1), 2: splines(grid, 2)}
    if degree == 1:
        rows[2] = np.diff(splines(np.add(KNOTS[:-1], 0.01), 1), axis=0)
    return np.unique(np.vstack([sign * rows[k] for k, sign in map(SIGNS.get, shape)]), axis=0)


def squares(y):
    return lambda eta: (((y - eta) ** 2).sum(), 2 * (eta - y))


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("shape", SHAPES, ids=" ".join)
def test_equals_the_quadratic_programme(data, degree, shape):
    sign = -1 if "decreasing" in shape else 1
    data = data.assign(y=sign * (2 * data.x + data.wave / 2))
    X, S = basis_and_penalty(data.x.to_numpy(), np.array(KNOTS), degree)
    expected = programme(X, 1e-3 * S, derivatives(degree, shape), squares(data.y.to_numpy()))
    formula = f"y ~ s(x, knots={KNOTS}, degree={degree}, lam=1e-3, shape={shape})"
    fit = npreg.smooth(formula, data).fit()
    # The control points of a cubic's slope are a little stricter than the slope itself.
    is_exact = degree < 3 or {"convex", "concave"} & set(shape)
    np.testing.assert_allclose(fit.fittedvalues, expected, atol=1e-6 if is_exact else 0.02)
    assert_shape(fit.predict(GRID), shape)
    assert_shape(fit.sample(GRID, 40, 0), shape)


def test_two_shapes_in_a_poisson_model_equal_the_programme(data):
    knots, y = np.array(KNOTS), data["count"].to_numpy()
    (X, S), (Z, _) = (basis_and_penalty(data[key].to_numpy(), knots) for key in "xz")
    A = block_diag(derivatives(1, ["increasing"]), derivatives(1, ["convex"])[:, 1:])
    expected = programme(
        np.c_[X, Z[:, 1:]],
        block_diag(1e-3 * S, 1e-2 * S[1:, 1:]),
        A,
        lambda eta: (2 * (np.exp(eta) - y * eta).sum(), 2 * (np.exp(eta) - y)),
    )
    terms = f"s(x, knots={KNOTS}, lam=1e-3, {UP}) + s(z, knots={KNOTS}, lam=1e-2, shape='convex')"
    fit = npreg.smooth(f"count ~ {terms}", data, family="poisson").fit()
    np.testing.assert_allclose(np.log(fit.fittedvalues), expected, atol=1e-5)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("binary", "binomial")])
def test_with_no_penalty_it_is_isotonic_regression(data, response, family):
    data = data.assign(x=np.minimum(data.x // 0.1, 9))
    cells = data.groupby("x")[response].agg(["mean", "size"])
    expected = isotonic_regression(cells["mean"], weights=cells["size"])
    fit = npreg.smooth(f"{response} ~ s(x, K=10, lam=0, {UP})", data, family=family).fit()
    np.testing.assert_allclose(fit.predict({"x": cells.index}), expected.x, atol=1e-6)
    assert fit.edf == pytest.approx(len(expected.weights), abs=1e-5)


@pytest.mark.parametrize("others", ["", " + z", " + re(many, lam=5)"])
def test_the_smoother_matrix_is_the_jacobian(data, others):
    formula = f"y ~ s(x, K=15, degree=3, lam=1e-4, {UP}){others}"
    fit, nudge = npreg.smooth(formula, data).fit(), np.random.default_rng(0).normal(size=len(data))
    moved = npreg.smooth(formula, data.assign(y=data.y + 1e-6 * nudge)).fit()
    S = np.asarray(fit.smoother_matrix())
    np.testing.assert_allclose(S @ nudge, (moved.fittedvalues - fit.fittedvalues) / 1e-6, atol=1e-6)
    np.testing.assert_allclose(fit.leverage, S.diagonal(), atol=1e-9)
    assert fit.edf == pytest.approx(S.trace())
    assert fit.edf < npreg.smooth(formula.replace(UP, ""), data).fit().edf - 1
    reference = fit.labelled_fit.statistics.smoother.reference_df
    assert reference == pytest.approx(np.trace(2 * S - S @ S), rel=1e-4)


@pytest.mark.parametrize("options", ["", "df=5,", "select='gcv',", "degree=2, by=g,"])
def test_a_fit_that_has_the_shape_is_left_alone(data, options):
    data = data.assign(y=data.y + 20 * data.x)
    free, fit = (npreg.smooth(f"y ~ s(x, {options}{own}) + z", data).fit() for own in ("", UP))
    inside = GRID.query("0 < x < 1")
    assert fit.edf == pytest.approx(free.edf)
    pd.testing.assert_frame_equal(*(f.get_prediction(inside).summary_frame() for f in (fit, free)))


MODELS = [
    (f"y ~ s(x, {UP})", {}, {}),
    (f"y ~ s(x, {UP}, lam=1e20) + z", {}, {}),
    (f"y ~ s(x, {UP}, by=g) + s(z, shape='concave')", {}, {}),
    (f"y ~ s(x, {UP}, by=z)", {}, {}),
    (f"y ~ s(x, {UP}) + re(id)", {}, {}),
    (f"y ~ s(x, {UP}) + s(z) + re(many)", {}, {}),
    (f"y ~ s(x, {UP})", {}, {"cov_type": "HC3"}),
    (f"y ~ s(x, {UP}) + z", {}, {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}),
    (f"y ~ s(x, {UP})", {}, {"ar1": True, "time": "t"}),
    (f"y ~ s(x, {UP})", {}, {"variance": "s(z)"}),
    (f"binary ~ s(x, {UP}) + s(z)", {"family": "binomial"}, {}),
    (f"count ~ s(x, {UP})", {"family": "negative_binomial"}, {}),
    (f"size ~ s(x, {UP}) + z", {"family": "gamma", "link": "log"}, {}),
]


@pytest.mark.parametrize(("formula", "model", "options"), MODELS)
def test_draws_bands_and_saved_fits_keep_the_shape(data, tmp_path, formula, model, options):
    fit = npreg.smooth(formula, data, **model).fit(**options)
    prediction = fit.get_prediction(GRID)
    band = prediction.conf_int()
    for values in (prediction.predicted_mean, band, fit.sample(GRID, 50, 0)):
        assert_shape(values, ["increasing"])
    linear = fit.get_prediction(GRID, which="linear")
    assert (np.ptp(linear.conf_int().to_numpy(), axis=1) > linear.se_mean).all()
    slopes, rises = fit.get_prediction(GRID, deriv={"x": 1}), fit.contrast(GRID[1:], GRID[:1])
    for band in (slopes.conf_int(), slopes.conf_int(simultaneous=True), rises.conf_int()):
        assert (band.lower >= 0).all()
        assert (band.upper > band.lower).all()
    assert "increasing" in str(fit.summary()).partition("Smooth term")[2]
    fit.save(tmp_path / "fit.npz", data=False)
    loaded = npreg.load(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(loaded.get_prediction(GRID).conf_int(), prediction.conf_int())
    assert str(loaded.summary()) == str(fit.summary())


def test_the_posterior_of_a_flat_line_is_known(data):
    """With a slope of sd s held at 0, a draw's slope is s max(Z, 0)."""
    fit = npreg.smooth(f"I(-y) ~ s(x, lam=1e12, {UP})", data).fit()
    sd = data.y.std() / np.sqrt(((data.x - data.x.mean()) ** 2).sum())
    slopes = np.diff(fit.sample({"x": [0, 1]}, 4000, 0), axis=0)[0]
    assert np.mean(slopes < 1e-4 * sd) == pytest.approx(0.5, abs=0.03)
    assert np.quantile(slopes, 0.9) == pytest.approx(sd * norm.ppf(0.9), rel=0.08)
    band = fit.get_prediction({"x": [0.5]}, deriv=1).conf_int().to_numpy()[0]
    np.testing.assert_allclose(band, [0, 1.966 * sd], rtol=1e-3)


def test_bands_are_the_quantiles_of_the_draws(data):
    fit, points = npreg.smooth(f"y ~ s(x, {UP}) + s(z)", data).fit(), GRID[200:301:10]
    prediction, draws = fit.get_prediction(points), fit.sample(points, 10_000, 0)
    band, wide = prediction.conf_int(), prediction.conf_int(simultaneous=True)
    gaps = band.to_numpy() - np.quantile(draws, [0.025, 0.975], axis=1).T
    assert (np.abs(gaps).max(axis=1) < 0.25 * prediction.se_mean).all()
    assert (wide.lower < band.lower).all()
    assert (wide.upper > band.upper).all()
    assert_shape(wide, ["increasing"])
    alone = fit.get_prediction(points[3:4]).conf_int()
    pd.testing.assert_frame_equal(alone, band[3:4])


@pytest.mark.parametrize(
    "options", [UP, "shape=['increasing', 'concave']", f"K=10, degree=3, {UP}"]
)
def test_gaps_between_doses_do_not_widen_the_band_at_them(options):
    """Doses this far apart are each known about as well as the mean of their own rows."""
    doses = 12.5 / 2.0 ** np.arange(8)
    x = doses.repeat(22)
    y = 2.4 * x / (4.5 + x) + np.random.default_rng(0).normal(0, 0.05, len(x))
    fit, points = npreg.smooth(f"y ~ s(x, {options})", {"x": x, "y": y}).fit(), {"x": doses[:3]}
    sd = 0.05 / np.sqrt(22)
    widths = np.ptp(fit.get_prediction(points).conf_int().to_numpy(), axis=1)
    np.testing.assert_allclose(widths, 2 * 1.96 * sd, rtol=0.2)
    np.testing.assert_allclose(
        np.std(np.asarray(fit.sample(points, 1000, 0)), axis=1), sd, rtol=0.2
    )


def test_a_shape_that_binds_adds_nothing_to_the_standard_errors(data):
    fits = [npreg.smooth(f"wave ~ s(x, {own})", data).fit() for own in (UP, "")]
    np.testing.assert_allclose(
        *(f.get_prediction().se_mean / f.scale**0.5 for f in fits), rtol=1e-6
    )


def test_a_band_from_few_projections_is_near_the_quantiles_of_the_draws(data, monkeypatch):
    monkeypatch.setattr("npreg.inference.shaped_posterior._MOST_WORK", 1)
    fit, points = npreg.smooth(f"wave ~ s(x, K=40, {UP})", data).fit(), GRID[200:301:10]
    prediction, draws = fit.get_prediction(points), fit.sample(points, 4000, 0)
    gaps = prediction.conf_int().to_numpy() - np.quantile(draws, [0.025, 0.975], axis=1).T
    assert (np.abs(gaps).max(axis=1) < 0.4 * prediction.se_mean).all()
    assert_shape(prediction.conf_int(), ["increasing"])


def test_shrinkage_is_not_blamed_for_what_the_shape_did(data):
    fit = npreg.smooth("y ~ s(x, shape='decreasing') + s(z)", data).fit(shrink=True)
    notes = " ".join(str(fit.summary()).split())
    assert "it is flat" in notes and "shrink=True has taken" not in notes


def test_the_mean_over_the_rows_keeps_its_own_interval(data):
    fit = npreg.smooth(f"y ~ s(x, {UP})", data).fit()
    band = fit.get_prediction(average=True).conf_int().to_numpy()[0]
    reach = 1.966 * np.sqrt(fit.scale / len(data))
    np.testing.assert_allclose(band - data.y.mean(), [-reach, reach], rtol=1e-3)


def test_a_flat_truth_is_covered_and_seldom_found_to_rise():
    random, x, covered, pvalues = np.random.default_rng(0), np.linspace(0, 1, 100), [], []
    for _ in range(150):
        fit = npreg.smooth(f"y ~ s(x, {UP})", {"x": x, "y": random.normal(size=100)}).fit()
        band = fit.get_prediction({"x": x[::9]}).conf_int()
        covered.append(((band.lower < 0) & (band.upper > 0)).mean())
        pvalues.append(fit.terms.iloc[0, -1])
    assert 0.93 < np.mean(covered) < 0.99
    assert np.mean(np.less(pvalues, 0.05)) <= 0.05


@pytest.mark.parametrize("others", ["", " + re(id)"])
def test_data_that_fall_give_a_flat_fit_and_a_note(data, others):
    fit = npreg.smooth(f"I(-y - 3 * x) ~ s(x, {UP}){others}", data).fit()
    assert np.ptp(fit.predict(GRID)) < 1e-9
    assert fit.smooths["s(x)"].edf == pytest.approx(0, abs=1e-6)
    assert fit.terms.loc["s(x)"].iloc[-1] == pytest.approx(1)
    assert "it is flat and misses" in " ".join(str(fit.summary()).split())
    assert fit.diagnostics().pvalue["shape: s(x)"] < 1e-6
    assert npreg.smooth(f"y ~ s(x, {UP}){others}", data).fit().terms.iloc[0, -1] < 1e-6


def test_convex_data_held_concave_give_the_least_squares_line(data):
    data = data.assign(y=data.y + 9 * data.x**2)
    fit = npreg.smooth("y ~ s(x, shape='concave')", data).fit()
    line = np.polyval(np.polyfit(data.x, data.y, 1), data.x)
    np.testing.assert_allclose(fit.fittedvalues, line, atol=1e-8)
    assert "it is straight" in " ".join(str(fit.summary()).split())


def test_the_ripple_at_a_jump_is_no_contradiction(data):
    fit = npreg.smooth(f"I((x > 0.5) + y / 100) ~ s(x, {UP})", data).fit()
    assert "contradict" not in str(fit.summary())


def test_units_do_not_matter(data):
    formula = "y ~ s(x, shape=['increasing', 'convex'])"
    fit = npreg.smooth(formula, data).fit()
    other = npreg.smooth(formula, data.assign(x=1e9 * data.x + 1.7e9, y=1e-8 * data.y)).fit()
    np.testing.assert_allclose(1e8 * other.fittedvalues, fit.fittedvalues, atol=1e-5)


def test_a_perfect_fit_and_a_level_of_one_row(data):
    for y in (0 * data.x + 2, 3 * data.x):
        fit = npreg.smooth(f"y ~ s(x, {UP})", data.assign(y=y)).fit()
        np.testing.assert_allclose(fit.get_prediction().conf_int().lower, y, atol=1e-6)
        assert "contradict" not in str(fit.summary())
    lone = data.assign(g=data.g.where(data.t != 7, "d"))
    fit = npreg.smooth(f"y ~ s(x, by=g, {UP})", lone).fit()
    assert_shape(fit.sample(GRID.assign(g="d"), 20, 0), ["increasing"])


def test_a_link_that_reverses_the_shape_warns(data):
    with pytest.warns(LinkWarning, match="the mean goes the other way"):
        fit = npreg.smooth("size ~ s(x, shape='decreasing')", data, family="gamma").fit()
    assert (fit.get_prediction(deriv=1).conf_int().lower >= 0).all()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(x, shape='up')", "shape must be one of 'increasing'"),
        ("s(x, shape=['convex', 'concave'])", "one of each pair"),
        ("s(x, shape=[])", "one of each pair"),
        (f"s(x, {UP}, period=1)", "shape= and period="),
        (f"s(x, {UP}, K=500)", "limit of 200"),
        (f"s(x, {UP}, by=wave)", "never negative"),
        (f"s(x, {UP}) + lo(z)", r"local term, such as lo\(z\)"),
        (f"x + s(x, {UP})", "needs the curve's slope"),
        (f"s(x) + s(x, by=g, {UP})", "needs the curve's slope"),
    ],
)
def test_refusals(data, terms, message):
    with pytest.raises(ValueError, match=message):
        npreg.smooth(f"y ~ {terms}", data).fit()


def test_exact_bias_is_refused(data):
    with pytest.raises(ValueError, match="shape="):
        npreg.smooth(f"y ~ s(x, {UP})", data).fit().bias_variance(np.sin, 1)
