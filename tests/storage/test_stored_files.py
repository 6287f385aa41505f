"""Files that earlier versions wrote, with what those versions predicted from them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import textbook
from reference import changed_fits, saved_fits
from samples import assert_close

import npreg

FOLDER = Path(saved_fits.__file__).parent
NEW_DATA = {
    "format1": saved_fits.data()[::12],
    "format1_changed": changed_fits.data()[::10],
    "format2": saved_fits.data()[::12],
}
STORED = [
    *(("format1", name) for name in saved_fits.MODELS),
    *(("format1_changed", name) for name in changed_fits.MODELS),
    *(("format2", name) for name in saved_fits.MODELS | saved_fits.WITHOUT_ROWS),
]


def assert_as_stored(result, folder, name):
    expected = json.loads((FOLDER / folder / "expected.json").read_text())[name]
    table = result.get_prediction(NEW_DATA[folder]).summary_frame()
    assert result.edf == pytest.approx(expected["edf"])
    assert_close(table, expected["prediction"], 1e-7)


@pytest.mark.parametrize(("folder", "name"), STORED)
def test_a_stored_file_opens_whole_and_can_be_saved_again(folder, name, tmp_path):
    result, has_rows = npreg.load(FOLDER / folder / f"{name}.npreg"), "bare" not in name
    result.save(tmp_path / "fit", data=has_rows)
    again = npreg.load(tmp_path / "fit")
    assert_as_stored(result, folder, name)
    assert_as_stored(again, folder, name)
    assert f"{result.nobs} of {result.nobs} rows" in str(result.summary())
    assert str(again.summary()) == str(result.summary())
    assert again.selection["chosen"].any() == ("span=" not in result.formula)


@pytest.mark.parametrize("name", ["by_alone", "te_beside_s", "guessed_order"])
def test_a_fit_of_format_1_can_be_drawn(name):
    result = npreg.load(FOLDER / "format1_changed" / f"{name}.npreg")
    assert all(
        axes.has_data() for axes in result.plot().axes[:1] + result.plot_selection().axes[:1]
    )


def test_a_pickle_of_format_1_opens():
    pickled = (FOLDER / "format1_changed" / "by_alone.pickle").read_bytes()
    assert_as_stored(pickle.loads(pickled), "format1_changed", "by_alone")


def test_a_released_local_fit_keeps_its_window_outside_the_data():
    result = npreg.load(FOLDER / "format1" / "local.npreg")
    x, span, weights = result.predictors.to_numpy(), result.span.iloc[0], result.robustness_weights
    far = np.array([[2 * x.max()]])
    rows = textbook.loess_smoother(x, far, span, 1, weights=weights.to_numpy() * x[:, 0])
    with pytest.warns(npreg.ExtrapolationWarning):
        assert_close(result.predict({"x": far[0]}), rows @ result.endog)
