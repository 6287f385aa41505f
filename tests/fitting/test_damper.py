import numpy as np
import pytest

from npreg.fitting.acceleration import Damper
from npreg.fitting.selection.search import Choice


def path(slope, steps=60):
    """Of log lambda, whose next choice is 2 + slope * (the last - 2)."""
    damper, choice, logs = Damper(), Choice({"free": 1.0, "held": 3.0, "zero": 0.0}), []
    for _ in range(steps):
        wanted = np.exp(2 + slope * (np.log(choice.values["free"]) - 2))
        choice = damper.damped(choice, Choice(choice.values | {"free": wanted}))
        assert (choice.values["held"], choice.values["zero"]) == (3, 0)
        logs.append(np.log(choice.values["free"]))
    return np.array(logs)


@pytest.mark.parametrize("slope", [-0.9, -1, -2.5, -6])
def test_a_lambda_that_would_swing_comes_to_its_fixed_point(slope):
    assert path(slope)[-1] == pytest.approx(2, abs=1e-6)


@pytest.mark.parametrize("slope", [0.9, 0.3, -0.4])
def test_a_lambda_that_closes_in_is_left_alone(slope):
    np.testing.assert_allclose(path(slope, 10), 2 - 2 * slope ** np.arange(1, 11))
