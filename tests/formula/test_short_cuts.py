"""What is remembered between models, or read without pandas, gives the answers of the long way."""

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, fit, sample

import npreg
from npreg.formula.table import Table

DATA = sample()


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16", "uint8", ">f8"])
@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_plain_numbers_are_a_copy_of_the_column(container, dtype):
    data = container({"a": np.zeros(5), "x": np.arange(5).astype(dtype)})
    numbers = Table(data).plain_numbers("x")
    assert numbers.dtype == float and numbers.tolist() == [0, 1, 2, 3, 4]
    assert not np.shares_memory(numbers, np.asarray(data["x"]))


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame(np.ones((3, 2)), columns=["x", "x"]),
        pd.DataFrame({"x": pd.array([1, None], "Int64")}),
        pd.DataFrame({"x": [True, False]}),
        pd.DataFrame({"x": pd.to_timedelta([1, 2], "D")}),
        pd.DataFrame({"a": [1.0]}),
        {"x": np.ma.masked_equal([1.0, 2.0], 2)},
        {"x": np.ones((3, 2))},
        {"a": np.ones(3), "x": np.ones(2)},
    ],
)
def test_other_columns_are_not_plain_numbers(data):
    assert Table(data).plain_numbers("x") is None


def test_an_option_follows_its_variable():
    for size in (8, 12):
        result = npreg.smooth("y ~ s(x, K=size)", DATA, eval_env={"size": size}).fit()
        assert len(result.smooths["s(x)"].coefficients) == size
    npreg.smooth("y ~ s(x, degree=1)", DATA)
    with pytest.raises(ValueError, match="degree must be a whole number"):
        npreg.smooth("y ~ s(x, degree=True)", DATA)


def test_equal_levels_of_other_types_keep_their_own_names():
    for kind, name in [(int, "1"), (float, "1.0"), (bool, "True")]:
        data = DATA.assign(g=pd.Categorical((np.arange(len(DATA)) % 2).astype(kind)))
        assert list(fit("g", data).params.index) == ["Intercept", f"g[T.{name}]"]


def test_models_of_one_formula_keep_their_own_centres():
    first = fit("x", DATA)
    expected = first.predict({"x": [0.5]})
    fit("x", DATA.assign(x=DATA.x + 100))
    assert_close(first.predict({"x": [0.5]}), expected)
