"""Fits of format 1 whose formula or options now mean something else. Written by npreg 0.1.0.

The stored files must never be rewritten: they stand for what users have already saved.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import npreg

MODELS = {
    "by_alone": ("y ~ s(x, by=g, K=5)", {}, {}),
    "ordered_by": ("y ~ k + s(x, K=5) + s(x, by=k, K=5)", {}, {}),
    "te_beside_s": ("y ~ s(x, K=5) + te(x, z, K=4)", {}, {}),
    "far_by": ("y ~ s(x, K=5) + s(x, by=far, K=5)", {}, {}),
    "tweedie": ("n ~ s(x, K=5)", {"family": "tweedie"}, {}),
    "fractions": ("z ~ s(x, K=5)", {"family": "binomial"}, {}),
    "rates": ("I(n / 7) ~ s(x, K=5)", {"family": "poisson"}, {}),
    "guessed_order": ("y ~ s(week, K=5) + g", {}, {"ar1": True}),
    "local_variance": ("y ~ lo(x, span=0.5)", {}, {"variance": "s(x, K=4)"}),
}


def data():
    steps = np.arange(48)
    x, z, g = steps * 0.618 % 1, (1 + steps) * 0.414 % 1, np.array(list("abc"))[steps % 3]
    y = np.sin(5 * x) + x * z + (g == "b") + np.sin(steps**2) / 3
    columns = {"x": x, "z": z, "g": g, "k": pd.Categorical(g, ordered=True), "week": steps // 3}
    return pd.DataFrame(columns | {"far": 2000 + z, "y": y, "n": np.floor(np.exp(y))})


if __name__ == "__main__":
    folder = Path(__file__).parent / "format1_changed"
    folder.mkdir()
    expected = {}
    for name, (formula, options, fitting) in MODELS.items():
        result = npreg.smooth(formula, data(), **options).fit(**fitting)
        result.save(folder / f"{name}.npreg")
        table = result.get_prediction(data()[::10]).summary_frame()
        expected[name] = {"edf": result.edf, "prediction": table.to_numpy().tolist()}
    (folder / "expected.json").write_text(json.dumps(expected))
    pickled = pickle.dumps(npreg.load(folder / "by_alone.npreg"), protocol=4)
    (folder / "by_alone.pickle").write_bytes(pickled)
