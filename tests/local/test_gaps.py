"""A window left to the data crosses a wide gap by the chord between the fits at its ends."""

import numpy as np
import pandas as pd
import pytest
import textbook
from samples import assert_close, fit, quietly, sample

BOTH = pytest.mark.parametrize("kind", ["lo", "kern"])
DOSES = 12.5 / 2.0 ** np.arange(7, -1, -1)


def gapped(n=200, width=9):
    data = sample(n).eval(f"x = x + {width} * (x > 0.5)")
    return data, np.array([data.x[data.x < 0.5].max(), data.x[data.x > 0.5].min()])


def assay(copies):
    x = np.repeat(DOSES, copies)
    noise = np.random.default_rng(0).normal(0, 0.01, len(x))
    return pd.DataFrame({"x": x, "y": 2 * x / (2 + x) + noise})


def textbook_rows(result, data, at):
    x, at, (term,) = data[["x"]].to_numpy(), at[:, None], result.smooths.values()
    if "kern" in result.formula:
        h = result.bandwidth.to_numpy()
        return textbook.kernel_smoother(x, at, h, term.kernels, term.degree)
    return textbook.loess_smoother(x, at, result.span.item(), term.degree)


@pytest.mark.parametrize(
    ("term", "width"),
    [
        ("lo(x)", 9),
        ("kern(x)", 9),
        ("lo(x, degree=2)", 9),
        ("kern(x, kernel='rectangular')", 9),
        ("kern(x, df=5)", 0.3),  # the windows at the two ends share rows
    ],
)
def test_the_curve_its_slope_and_their_bands_follow_the_chord(term, width):
    data, ends = gapped(width=width)
    along = np.array([0.001, 0.3, 0.5, 0.999])
    at, result = {"x": ends[0] + along * np.ptp(ends)}, fit(term, data)
    left, right = textbook_rows(result, data, ends)
    values = np.outer(1 - along, left) + np.outer(along, right)
    for deriv, rows in enumerate([values, np.tile((right - left) / np.ptp(ends), (4, 1))]):
        found = result.get_prediction(at, deriv=deriv)
        assert_close(found.predicted_mean, rows @ data.y)
        assert_close(found.se_mean, np.sqrt(result.scale * (rows**2).sum(axis=1)))
    assert_close(result.smoother_matrix(at), values)


@BOTH
def test_a_narrow_gap_keeps_the_local_fit(kind):
    data, at = sample(200), np.linspace(0.1, 0.9, 17)
    result = fit(f"{kind}(x)", data)
    assert_close(result.predict({"x": at}), textbook_rows(result, data, at) @ data.y)


@BOTH
@pytest.mark.parametrize("copies", [20, 2000])
def test_a_few_doses_are_joined_and_have_slopes(kind, copies):
    data, between = assay(copies), np.linspace(DOSES[0], DOSES[-1], 300)
    with quietly():
        result = fit(f"{kind}(x)", data)
        at_doses = result.predict({"x": DOSES}).to_numpy()
        curve = result.predict({"x": between})
        slopes = result.get_prediction({"x": DOSES[-3:]}, deriv=1)
    assert_close(curve[between > 1], np.interp(between[between > 1], DOSES, at_doses))
    means = data.groupby("x").y.mean().to_numpy()
    rows = np.gradient(np.eye(len(DOSES)), DOSES, axis=0)[-3:]
    assert_close(slopes.predicted_mean, rows @ means, 1e-6)
    assert_close(slopes.se_mean, np.sqrt(result.scale / copies * (rows**2).sum(axis=1)), 1e-6)


@BOTH
@pytest.mark.parametrize("n", [300, 20_000])
def test_a_steep_bulk_is_not_carried_towards_far_rows(kind, n):
    random = np.random.default_rng(0)
    x = random.uniform(4, 10, n)
    y = x**3 + random.normal(0, 20, n)
    data = {"x": [*x, 30, 60], "y": [*y, 100, 600]}
    with quietly():
        curve = fit(f"{kind}(x)", data).predict({"x": np.linspace(10, 60, 500)})
    assert 0 < curve.min() < curve.max() < y.max()


@BOTH
def test_a_slope_through_a_link_has_the_band_of_the_delta_method(kind):
    data, ends = gapped()
    data["y"] = np.random.default_rng(0).poisson(np.exp(2 + np.sin(6 * sample(200).x)))
    result = fit(f"{kind}(x)", data, family="poisson")
    at_ends = result.get_prediction({"x": ends})
    means = np.asarray(at_ends.predicted_mean)
    errors = np.asarray(at_ends.se_mean) / means  # of the logs, whose windows share no rows
    mean, slope = np.sqrt(means.prod()), np.diff(np.log(means))[0] / np.ptp(ends)
    gradient = mean * (slope / 2 + np.array([-1, 1]) / np.ptp(ends))
    found = result.get_prediction({"x": [ends.mean()]}, deriv=1)
    assert_close(found.predicted_mean, [mean * slope])
    assert_close(found.se_mean, [np.linalg.norm(gradient * errors)])


@pytest.mark.parametrize("n", [200, 6000])
@pytest.mark.parametrize("terms", ["kern(x)", "lo(x) + s(z)", "lo(x, by=g)"])
def test_the_smoother_matrix_gives_the_chord_in_any_model(terms, n):
    data, ends = gapped(n)
    at = pd.DataFrame({"x": np.linspace(ends[0] + 1, ends[1] - 1, 3), "z": 0.5, "g": "a"})
    result = fit(terms, data)
    found = result.predict(at).to_numpy()
    assert found[1] == pytest.approx((found[0] + found[2]) / 2)
    if n == 200 or "+" not in terms:
        assert_close(result.smoother_matrix(at) @ data.y, found)
