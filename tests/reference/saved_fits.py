"""The fits behind the stored files of each format. Run it once when a new format is introduced.

The stored files must never be rewritten: they stand for what users have already saved.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import npreg
from npreg.storage.archive import FORMAT

MODELS = {
    "spline": (
        "np.log(y) ~ s(t) + C(g, Treatment('b')) + center(x)",
        {},
        {"ar1": True, "variance": "x"},
    ),
    "local": ("y ~ lo(x, robust=2)", {"weights": "x"}, {"cov_type": "HC3"}),
    "glm": ("n ~ kern(np.log(x), h=0.5) + te(t, x, K=4)", {"family": "nb", "offset": "x"}, {}),
}

#: Stored without their rows, from format 2 on.
WITHOUT_ROWS = {
    "bare_series": MODELS["spline"],
    "bare_banded": ("y ~ s(x, K=8)", {"weights": "x"}, {"cov_type": "HC3"}),
    "bare_glm": ("n ~ g + s(x, by=g, K=4)", {"family": "tweedie", "exposure": "x"}, {}),
}


def data():
    steps = np.arange(60)
    x = 1 + steps * 0.618 % 1
    y = np.exp(np.sin(steps / 9) + np.sin(steps**2) / 3 + x)
    t = pd.date_range("2020-03-01", periods=60, tz="Europe/Paris")
    return pd.DataFrame(
        {"t": t, "x": x, "g": np.array(list("abc"))[steps % 3], "y": y, "n": np.floor(y)}
    )


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format{FORMAT}"
    folder.mkdir()
    expected = {}
    for name, (formula, options, fitting) in (MODELS | WITHOUT_ROWS).items():
        result = npreg.smooth(formula, data(), **options).fit(**fitting)
        result.save(folder / f"{name}.npreg", data=name in MODELS)
        table = result.get_prediction(data()[::12]).summary_frame()
        expected[name] = {"edf": result.edf, "prediction": table.to_numpy().tolist()}
    (folder / "expected.json").write_text(json.dumps(expected))
