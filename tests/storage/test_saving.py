import copy
import json
import pickle
import pickletools
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from reference import saved_fits
from samples import TERMS, fit, sample
from statsmodels.genmod import families

import npreg

DATA = sample()
DATA["n"] = np.floor(np.exp(DATA.y))


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        *((terms, {}) for terms in TERMS),
        ("x + g", {"weights": "w", "cov_type": "HC3"}),
        ("lo(x, robust=2)", {"variance": "s(z)"}),
        ("s(x, period=1) + bs(z, df=4) + standardize(w)", {"ar1": True, "time": range(120)}),
        ("s(x)", {"validation": sample(50, 1).query("0.1 < x < 0.9")}),
        ("n ~ s(x) + lo(z)", {"family": "negative_binomial", "offset": "w"}),
        ("w ~ s(x)", {"family": families.Gamma(families.links.Log())}),
        ("I(y > 0) ~ kern(x)", {"family": "binomial"}),
    ],
)
def test_every_way_of_copying_gives_the_same_fit(terms, options, tmp_path):
    result = fit(terms, DATA, **options)
    result.save(tmp_path / "fit")
    joblib.dump(result, tmp_path / "fit.joblib")
    copies = [npreg.load(tmp_path / "fit"), joblib.load(tmp_path / "fit.joblib")]
    for other in [*copies, pickle.loads(pickle.dumps(result)), copy.deepcopy(result)]:
        assert (
            other.get_prediction(DATA)
            .summary_frame()
            .equals(result.get_prediction(DATA).summary_frame())
        )
        assert str(other.summary()) == str(result.summary())
        assert other.selection.equals(result.selection)
    assert pickle.loads(pickle.dumps(result.model)).fit().edf == result.model.fit().edf


@pytest.mark.parametrize("terms", ["lo(x, span=0.2, robust=3)", "lo(x, span=0.3) + s(z)"])
def test_approximate_fits_load_identically(terms):
    data = sample(20_000)
    result = fit(terms, data)
    assert copy.deepcopy(result).predict(data).equals(result.predict(data))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"r{i}" for i in range(120)], name="id"),
        pd.date_range("2020", periods=120, tz="Asia/Tokyo"),
        pd.period_range("2020", periods=120, freq="M"),
        pd.MultiIndex.from_product([range(40), list("abc")], names=["i", "j"]),
        pd.CategoricalIndex(pd.cut(np.arange(120), 4)),
        pd.Index([1, "a", 2.5] * 40),
    ],
)
def test_the_index_survives(index, tmp_path):
    fit("s(x)", DATA.set_axis(index)).save(tmp_path / "fit")
    loaded = npreg.load(tmp_path / "fit").resid.index
    assert loaded.equals(index)
    assert (loaded.names, type(loaded)) == (index.names, type(index))


def test_a_fresh_process_predicts_identically(tmp_path):
    def fitted_in_a_function():
        shift, doses = 0.5, {"a": 1.0, "b": 2.0, "c": 4.0}
        return npreg.smooth("y ~ s(np.log(x + shift)) + g + s(t) + g.map(doses):x", data).fit()

    data = saved_fits.data()
    result = fitted_in_a_function()
    result.save(tmp_path / "fit")
    data.to_pickle(tmp_path / "data")
    script = (
        "import sys, npreg, pandas; fit = npreg.load(sys.argv[1]);"
        "print(fit.predict(pandas.read_pickle(sys.argv[2])).tolist())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "fit", tmp_path / "data"]
    )
    assert json.loads(printed) == result.predict(data).tolist()


def test_a_pickle_holds_only_the_public_loader_and_the_models_own_columns():
    pickled = pickle.dumps(fit("s(x) + g", DATA.assign(secret="hush")))
    words = {
        argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)
    }
    assert {word for word in words if word.startswith(("npreg", "pandas", "patsy"))} == {"npreg"}
    assert b"hush" not in pickled


def test_damaged_and_newer_files_get_clear_errors(tmp_path, monkeypatch):
    path, result = tmp_path / "fit", fit("s(x)", DATA)
    result.save(path)
    whole = path.read_bytes()
    for damaged in (
        b"",
        b"text",
        whole[: len(whole) // 2],
        whole[:-3],
        whole[:300] + b"!" * 9 + whole[309:],
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated or damaged"):
            npreg.load(path)
    with monkeypatch.context() as patch:
        patch.setattr("npreg.storage.archive.FORMAT", 99)
        result.save(path)
    with pytest.raises(ValueError, match="format 99, from a newer npreg"):
        npreg.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space left")

    path = tmp_path / "fit"
    path.write_text("old")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        fit("s(x)", DATA).save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("fit", "old")]


def test_a_local_function_can_be_copied_but_not_saved(tmp_path):
    def double(x):
        return 2 * x

    result = fit("s(double(x))", DATA)
    assert copy.deepcopy(result).predict(DATA).equals(result.predict(DATA))
    with pytest.raises(ValueError, match=r"double.*importable module"):
        result.save(tmp_path / "fit")
