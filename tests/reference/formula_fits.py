"""The fits behind format1_formula/: formulas that a new fit reads otherwise, or refuses.

The files were written by this script under commit 98e0078, and must never be rewritten.
"""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import zscore

import npreg

FOLDER = Path(__file__).parent / "format1_formula"
VARIABLES = {"zscore": zscore, "cfg": {"k": 2.0, "unused": "other"}, "\u03bc": 0.5}
FORMULAS = {
    "daily_cycle": "y ~ s(t, period=1, K=6)",
    "fixed_offset": "y ~ s(fixed, K=6)",
    "categorical": "y ~ s(subject, K=5) + grade",
    "summaries": "y ~ np.clip(x, *np.quantile(x, [0.1, 0.9])) + I(z - x.iloc[0] - z.mean())",
    "other_rows": "y ~ s(zscore(x), K=5) + z.rank()",
    "reordered": "y ~ x.sort_values() + center(z.sort_values())",
    "transforms": "y ~ center(x):standardize(x) + bs(z, df=4) + cr(x, df=3, constraints='center')",
    "variables": "y ~ I(x ** cfg['k'] - np.log(x).mean()) + s(z + \u00b5, K=5)",
}


def data():
    steps = np.arange(40)
    x, z = 1 + steps * 0.618 % 1, steps * 0.414 % 1
    t = pd.date_range("2020-03-24", periods=40, freq="7h", tz="Europe/Paris")
    columns = {
        "x": x,
        "z": z,
        "t": t,
        "fixed": t.tz_convert(datetime.timezone(datetime.timedelta(hours=-7), "PDT")),
        "subject": pd.Categorical(steps // 4),
        "grade": pd.Categorical.from_codes(steps % 3, ["low", "mid", "high"], ordered=True),
        "y": np.sin(t.hour.to_numpy() / 4) + x**2 + z + np.sin(steps**2) / 9,
    }
    return pd.DataFrame(columns)


def new_data():
    return data()[12:]


if __name__ == "__main__":
    FOLDER.mkdir()
    expected = {}
    for name, formula in FORMULAS.items():
        result = npreg.smooth(formula, data(), eval_env=VARIABLES).fit()
        result.save(FOLDER / f"{name}.npreg")
        expected[name] = npreg.load(FOLDER / f"{name}.npreg").predict(new_data()).tolist()
    dateutil_index = pd.date_range("2020", periods=40, tz="dateutil/Europe/Paris")
    npreg.smooth("y ~ x", data().set_axis(dateutil_index)).fit().save(FOLDER / "zoned_index.npreg")
    (FOLDER / "expected.json").write_text(json.dumps(expected))
