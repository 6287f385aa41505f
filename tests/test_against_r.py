import numpy as np
import pytest
from r_cases import R, data, gam_fit, loess_fit, mgcv_fit
from samples import AIR, MCYCLE, assert_close, fit


def test_headline_spline():
    result = fit("accel ~ s(times, K=40, select='gcv')", MCYCLE)
    assert np.log(result.lam["s(times)"]) == pytest.approx(2.8740, abs=5e-5)
    assert result.edf == pytest.approx(12.3176, abs=5e-5)
    assert result.gcv == pytest.approx(566.4926, abs=5e-5)
    assert result.penalty["s(times)"] == pytest.approx(501.16, abs=5e-3)


def test_headline_loess():
    result = fit("Ozone ~ lo(Wind, Temp, span=0.3)", AIR)
    at = result.get_prediction({"Wind": [10], "Temp": [80]}).summary_frame().iloc[0]
    found = [result.nobs, result.edf, result.scale**0.5, result.df_resid, at["mean"], at["mean_se"]]
    assert found == pytest.approx(
        [116, 16.151684, 15.822978, 96.211070, 34.182283, 3.540773], abs=5e-7
    )


@pytest.mark.parametrize(
    ("K", "rss", "penalty"),
    [
        (10, 68460.041, 482.8636),
        (20, 58423.162, 1462.653),
        (30, 55368.968, 8620.136),
        (40, 51581.686, 34142.40),
    ],
)
def test_unpenalised_fits(K, rss, penalty):
    result = fit("accel ~ s(times, K=K, lam=0)", MCYCLE)
    assert result.ssr == pytest.approx(rss, abs=5e-4)
    assert result.penalty.iloc[0] == pytest.approx(penalty, rel=2e-7)


def test_gcv_on_a_given_grid():
    result = fit("accel ~ s(times, K=40, select='gcv', log_lam=np.linspace(-10, 10, 200))", MCYCLE)
    table = result.selection
    assert len(table) == 200
    assert table["score"].idxmin() == table["chosen"].idxmax() == 128
    found = table.loc[128, ["log_lam", "score", "edf"]].tolist()
    assert found == pytest.approx([2.864322, 566.493898, 12.344371], abs=5e-7)
    assert result.penalty.iloc[0] == pytest.approx(502.71487, abs=5e-6)


@pytest.mark.parametrize(("degree", "h", "score"), [(1, 1.4758, 561.3395), (0, 0.9138, 595.9363)])
def test_cross_validated_bandwidth(degree, h, score):
    result = fit("accel ~ kern(times, degree=degree)", MCYCLE)
    assert [result.bandwidth["times"], result.cv] == pytest.approx([h, score], abs=5e-5)
    assert result.selection["score"].min() == pytest.approx(score, abs=5e-5)


@pytest.mark.parametrize("case", R["plugin"], ids=lambda case: case["data"])
def test_plugin_bandwidth(case):
    # With ties, dpill's own answer moves by up to 15% with the order of the rows.
    tolerance = 0.005 if case["data"] == "mcycle" else 0.1
    result = fit(f"{case['y']} ~ kern({case['x']}, select='plugin')", data(case))
    assert result.bandwidth.iloc[0] == pytest.approx(case["h"], rel=tolerance)


@pytest.mark.parametrize("case", R["loess"])
def test_loess(case):
    result = loess_fit(case)
    prediction = result.get_prediction(case["new"])
    assert_close(result.fittedvalues, case["fitted"], 1e-10)
    assert_close(prediction.predicted_mean, case["predicted"], 1e-10)
    if case["robust"]:
        # R smooths the pseudo-values once more for its scale.
        assert result.scale**0.5 == pytest.approx(case["sd"], rel=0.05)
        return
    found = [result.edf, result.df_resid, result.scale**0.5]
    assert found == pytest.approx([case["edf"], case["df_resid"], case["sd"]], rel=1e-10)
    assert_close(prediction.se_mean, case["se"], 1e-10)


@pytest.mark.parametrize(
    "case", R["mgcv"], ids=lambda c: f"{c['data']}-{c['family']}-{c['method']}"
)
def test_mgcv_with_the_same_bases(case):
    result = mgcv_fit(case)
    tolerance = 0.01 if case["family"] == "Gamma" else 1e-3
    assert np.abs((result.fittedvalues - case["fitted"]) / case["se"]).max() < tolerance
    assert result.edf == pytest.approx(case["edf"], rel=tolerance / 10)
    assert result.terms["edf"].tolist() == pytest.approx(case["term_edf"], rel=tolerance)
    assert result.get_prediction().se_mean.tolist() == pytest.approx(case["se"], rel=tolerance)
    assert result.terms["pvalue"].tolist() == pytest.approx(case["pvalue"], rel=0.02, abs=1e-3)
    assert result.converged


@pytest.mark.parametrize("case", R["gam"], ids=lambda case: case["data"])
def test_backfitted_loess_against_the_gam_package(case):
    result = gam_fit(case)
    assert result.edf == pytest.approx(case["edf"], rel=0.08)
    # The whole difference from gam is its shortcuts: merged ties and an interpolated surface.
    assert_close(result.fittedvalues, case["direct"], 1e-5)
    assert_close(case["fitted"], case["shortcuts"], 1e-5)
