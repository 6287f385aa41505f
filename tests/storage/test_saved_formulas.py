"""What a saved fit keeps of its formula and its rows, and what it does when opened."""

import copy
import datetime
import json
import pickle
import sys
import zipfile

import numpy as np
import pandas as pd
import patsy
import pyarrow as pa
import pytest
from dateutil import tz
from reference import formula_fits
from samples import assert_close, fit, quietly, sample
from scipy.stats import zscore  # noqa: F401

import npreg
from npreg.formula.expression import Expression
from npreg.storage import archive

DATA = sample()


def doubled(values):
    return 2 * values


def stored(result):
    """Every byte of the saved fit, with text in one encoding."""
    return pickle.dumps(result).replace(b"\0", b"")


def reopened(result, folder):
    result.save(folder / "fit")
    return npreg.load(folder / "fit")


@pytest.mark.parametrize("name", formula_fits.FORMULAS)
def test_format_1_keeps_the_meaning_that_its_formula_had(name, tmp_path):
    expected = json.loads((formula_fits.FOLDER / "expected.json").read_text())[name]
    result = npreg.load(formula_fits.FOLDER / f"{name}.npreg")
    for opened in (result, reopened(result, tmp_path)):
        with quietly():
            assert_close(opened.predict(formula_fits.new_data()), expected, 1e-9)


def test_an_index_in_a_dateutil_zone(tmp_path):
    try:
        index = pd.date_range("2021-03-01", periods=120, tz=tz.gettz("America/New_York"))
    except AttributeError:
        pytest.skip("this pandas cannot use this dateutil's zones")
    loaded = reopened(fit("x", DATA.set_axis(index)), tmp_path).resid.index
    assert list(map(str, loaded)) == list(map(str, index))


def test_format_1_with_an_index_in_a_dateutil_zone():
    path = formula_fits.FOLDER / "zoned_index.npreg"
    index = npreg.load(path).resid.index
    assert list(index) == list(pd.date_range("2020", periods=40, tz="Europe/Paris"))
    assert not index.hour.any()
    assert archive.read(path)["format"] == 1


@pytest.mark.parametrize(
    "index",
    [
        *(
            pd.date_range("2021-03-01", periods=120, tz=zone)
            for zone in [
                tz.tzutc(),
                tz.tzoffset("IST", 19800),
                datetime.timezone(datetime.timedelta(hours=1), "CET"),
            ]
        ),
        pd.Index([*range(2**63, 2**63 + 119), None], dtype="UInt64"),
        pd.Index([*range(2**62, 2**62 + 119), None], dtype="int64[pyarrow]"),
        pd.Index([True, False, None] * 40, dtype="boolean"),
        pd.Index(pd.arrays.ArrowExtensionArray(pa.array(list("abc") * 40).dictionary_encode())),
    ],
)
def test_labels_come_back_exactly(index, tmp_path):
    loaded = reopened(fit("x", DATA.set_axis(index)), tmp_path).resid.index
    assert list(map(str, loaded.astype(object))) == list(map(str, index.astype(object)))


NAMES = pd.Categorical([f"kept{i}" for i in range(100)] + [f"hush{i}" for i in range(20)])


@pytest.mark.parametrize(
    "index",
    [
        pd.CategoricalIndex(NAMES),
        pd.MultiIndex.from_arrays([NAMES, range(120)]),
        pd.MultiIndex.from_arrays([range(120), list(NAMES)]),
    ],
)
@pytest.mark.parametrize("leaving", [{"subset": np.arange(120) < 100}, {"weights": "counted"}])
def test_no_label_of_a_row_left_out_is_saved(index, leaving):
    data = DATA.assign(name=NAMES, counted=np.arange(120) < 100).set_axis(index)
    data["site"] = pd.Categorical(np.where(data.counted, data.g, "hush"))
    extra, doses = data.w, pd.Series(np.arange(120.0), pd.CategoricalIndex(NAMES))[:100]
    terms = "s(doubled(x)) + site + extra + name.map(doses).astype(float)"
    saved = stored(fit(terms, data, **leaving))
    assert b"kept99" in saved
    assert b"hush" not in saved


class Settings:
    def __init__(self):
        self.power, self.secret, self.function = 2.0, "hush", doubled


@pytest.mark.parametrize(
    "term",
    [
        "I(x ** cfg['power'])",
        "I(x ** cfg.get('power'))",
        "I(x ** cfg['nested'][key])",
        "I(x ** settings.power)",
        "settings.function(x**2)",
        "I(x**2 - other.w.mean())",
        "I(x ** other.loc[0, 'power'])",
    ],
)
def test_only_the_named_part_of_a_variable_is_saved(term, tmp_path):
    cfg = {"power": 2.0, "secret": "hush", "nested": {"power": 2.0, "secret": "hush"}}
    settings, key, other = Settings(), "power", sample(50).assign(power=2.0, secret="hush")
    result = fit(term, DATA)
    assert b"hush" not in stored(result)
    assert_close(reopened(result, tmp_path).predict(DATA[:9]), fit("I(x**2)", DATA).predict()[:9])


@pytest.mark.parametrize("holder", [dict, pd.DataFrame])
def test_a_column_of_a_variable_is_saved_alone_and_must_be_supplied(holder):
    d = holder({"v": DATA.x.to_numpy(), "secret": np.full(120, "hush")})
    result = fit("s(doubled(d['v']))", DATA)
    assert b"hush" not in stored(result)
    with pytest.raises(ValueError, match="no column"):
        result.predict(DATA)
    new = {"d['v']": DATA.x[:5]} if holder is dict else {"d": d[:5]}
    assert_close(copy.deepcopy(result).predict(new), result.fittedvalues[:5])


@pytest.mark.parametrize(
    "code",
    [
        "center(x)",
        "standardize(x, ddof=1)",
        "bs(x, df=5)",
        "cr(x, df=4, constraints='center')",
        "cc(x, df=4)",
        "doubled(center(x))",
        "I(x - x[x > 0.2].mean())",
        "np.clip(x, *x.quantile([0.1, 0.9]))",
        "I(x - g.map(x.groupby(g).mean()))",
        "C(g, levels=g.unique())",
        "zscore(x)",
    ],
)
def test_the_state_of_an_expression_does_not_grow_with_the_rows(code):
    data = sample(5000)
    expression = fit(f"0 + {code}", data)._frame.recipe.expressions[code]
    packed = archive.pack({"state": expression.state(rows=False)})
    assert not packed["objects"]
    assert sum(array.nbytes for array in packed["arrays"].values()) < 1000
    restored = Expression.restore(code, *archive.read(packed)["state"])
    assert restored.probe is None
    new = data[:50]
    first, second = (e.evaluate(new.__getitem__, new.index) for e in (expression, restored))
    np.testing.assert_equal(
        *(list(v.levels) if "C(" in code else np.array(v) for v in (first, second))
    )


class _Detrend:
    def memorize_chunk(self, x):
        self.line = np.polynomial.Polynomial([x.mean(), 0.5])

    def memorize_finish(self):
        pass

    def transform(self, x):
        return x - self.line(x)


def test_a_transform_that_learns_an_object_keeps_its_rows():
    detrend = patsy.stateful_transform(_Detrend)
    result = fit("detrend(x)", DATA)
    assert_close(copy.deepcopy(result).predict(DATA[:5]), result.fittedvalues[:5])
    with pytest.raises(ValueError, match="only with its rows"):
        result._frame.recipe.expressions["detrend(x)"].state(rows=False)


def test_loading_imports_only_what_the_formula_uses(tmp_path, monkeypatch):
    for module in ("used_helper", "unused_helper"):
        (tmp_path / f"{module}.py").write_text("def f(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    variables = {name: __import__(f"{name}_helper").f for name in ("used", "unused")}
    result = npreg.smooth("y ~ used(x)", DATA, eval_env=variables).fit()
    result._frame.recipe.expressions["used(x)"].constants["unused"] = variables["unused"]
    result.save(tmp_path / "fit")
    assert b"unused_helper" in (tmp_path / "fit").read_bytes()
    del sys.modules["used_helper"], sys.modules["unused_helper"]
    assert_close(npreg.load(tmp_path / "fit").predict(DATA), result.fittedvalues)
    assert "unused_helper" not in sys.modules
    del sys.modules["used_helper"]
    (tmp_path / "used_helper.py").unlink()
    with pytest.raises(ValueError, match="needs code that is not here"):
        npreg.load(tmp_path / "fit")


def test_a_wrong_bit_is_refused_or_harmless(tmp_path):
    path, data = tmp_path / "fit", sample(3000)
    fit("s(x, K=8)", data).save(path)
    whole, intact = path.read_bytes(), pickle.dumps(archive.pack(archive.read(path)))
    with zipfile.ZipFile(path) as file:
        largest = max(file.infolist(), key=lambda member: member.file_size).header_offset
        directory = file.start_dir
    places = [*range(largest, largest + 140), *range(directory, directory + 70), *range(-22, 0)]
    refused = 0
    for place in places:
        for bit in (1, 8, 128):
            damaged = bytearray(whole)
            damaged[place] ^= bit
            path.write_bytes(damaged)
            try:
                content = archive.read(path)
            except ValueError as error:
                refused += "damaged" in str(error)
            else:
                assert pickle.dumps(archive.pack(content)) == intact
    assert refused > len(places)
    with pytest.raises(FileNotFoundError):
        npreg.load(tmp_path / "absent")
