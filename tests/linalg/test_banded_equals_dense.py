"""A lone spline is banded. A column of zeros beside it changes only the solver."""

import numpy as np
import pytest
from samples import assert_close, fit, quietly, sample
from scipy.signal import lfilter

from npreg.linalg.banded import BandedSolver
from npreg.linalg.dense import DenseSolver

MODELS = {
    "gaussian": ("y", {"weights": "w"}),
    "poisson": ("count", {"family": "poisson"}),
    "given rho": ("y", {"ar1": 0.5, "time": "t"}),
    "estimated rho": ("y", {"ar1": True, "time": "t"}),
}


@pytest.fixture(params=MODELS)
def both(request, monkeypatch):
    (y, options), random, used = MODELS[request.param], np.random.default_rng(1), set()
    data = sample(300, 1).sort_values("x").assign(t=np.arange(300))
    data["y"] = np.sin(6 * data.x) + lfilter([1], [1, -0.5], random.normal(0, 0.3, 300))
    data["count"] = random.poisson(np.exp(1 + np.sin(6 * data.x)))
    for kind in (BandedSolver, DenseSolver):

        def system(self, *summaries, original=kind.system):
            used.add(type(self))
            return original(self, *summaries)

        monkeypatch.setattr(kind, "system", system)

    def fits(term):
        for kind, extra in [(BandedSolver, ""), (DenseSolver, " + I(0 * z)")]:
            used.clear()
            with quietly():
                result = fit(f"{y} ~ {term}{extra}", data, **options)
            assert used == {kind}
            yield result

    return fits


def assert_same_fit(banded, dense, tolerance):
    assert_close(banded.fittedvalues, dense.fittedvalues, tolerance)
    assert_close(banded.get_prediction().se_mean, dense.get_prediction().se_mean, tolerance)
    assert banded.edf == pytest.approx(dense.edf, rel=tolerance)


@pytest.mark.parametrize("degree", [1, 3])
def test_at_given_lambdas(both, degree):
    banded, dense = both(f"s(x, K=25, degree={degree}, log_lam=[-8, -6, -4, -2])")
    assert len(banded.selection) == 4
    np.testing.assert_allclose(banded.selection.score, dense.selection.score, rtol=0, atol=1e-8)
    assert_same_fit(banded, dense, 1e-8)


@pytest.mark.parametrize("degree", [1, 3])
def test_at_selected_lambdas(both, degree):
    banded, dense = both(f"s(x, K=25, degree={degree})")
    scores = [result.selection.query("chosen").score.item() for result in (banded, dense)]
    assert scores[0] == pytest.approx(scores[1], rel=0, abs=1e-8)
    assert_same_fit(banded, dense, 1e-8)
