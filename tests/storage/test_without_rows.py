"""Format 2 holds the solution, so that loading solves nothing and the rows can be left out."""

import inspect
import pickle
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, fit, sample

import npreg

DATA = sample(150).assign(t=pd.date_range("2020-03-01", periods=150, tz="Europe/Paris"))
DATA["n"] = np.floor(np.exp(DATA.y + 1))
DATA.index = [f"patient{i}" for i in range(150)]
NEW = DATA[::7].assign(x=np.linspace(0.1, 0.9, 22), z=np.linspace(0.8, 0.2, 22))

MODELS = [
    ("s(x)", {}),
    ("s(x, K=400)", {"cov_type": "HC3", "weights": "w"}),
    ("g + s(x, by=g, K=6) + z", {"cov_type": "HC3"}),
    ("s(t)", {"ar1": True}),
    ("s(t) + x", {"ar1": True, "groups": "g", "variance": "z"}),
    ("s(x)", {"variance": "s(z, K=6) + g", "weights": "w"}),
    ("n ~ s(x) + g", {"family": "poisson", "exposure": "w", "cov_type": "HC3"}),
    ("n ~ s(x)", {"family": "negative_binomial", "offset": "z"}),
    ("n ~ s(x, K=6)", {"family": "tweedie"}),
    ("I(y > 0) ~ te(x, z, K=4)", {"family": "binomial"}),
    ("s(x, period=1) + bs(z, df=4) + standardize(w) * g", {"freq_weights": np.arange(150) % 3}),
    ("0 + x + I(z - z.mean())", {}),
]


def bare(result, folder):
    result.save(folder / "bare", data=False)
    return npreg.load(folder / "bare")


def stored_bytes(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def answers(result):
    yield result.get_prediction(NEW).summary_frame(simultaneous=True)
    yield result.cov_params()
    yield result.diagnostics()[["statistic", "pvalue"]]
    for label in [*result.smooths, *result.parametric_terms]:
        yield result.partial_values(label, NEW, centred=True).iloc[:, -4:]
    if "x" in result.sources:
        yield result.get_prediction(NEW, {"x": 1}).conf_int()


@pytest.mark.parametrize(("terms", "options"), MODELS)
def test_it_answers_as_the_whole_fit_does(terms, options, tmp_path):
    result = fit(terms, DATA, **options)
    loaded = bare(result, tmp_path)
    for other in (loaded, bare(pickle.loads(pickle.dumps(loaded)), tmp_path)):
        assert str(other.summary()) == str(result.summary())
        for found, expected in zip(answers(other), answers(result), strict=True):
            assert_close(found, expected)


@pytest.mark.parametrize(("terms", "options"), [model for model in MODELS if "400" not in model[0]])
def test_no_value_or_label_of_a_row_is_kept(terms, options, tmp_path):
    """But for the ends of a smoothed predictor, and if no basis function rests on one row."""
    result = fit(terms, DATA, **options)
    result.save(tmp_path / "bare", data=False)
    stored = stored_bytes(tmp_path / "bare")
    used = DATA.loc[result.resid.index]
    inner = [np.sort(used[name])[1:-1] for name in "xz"]
    for value in np.concatenate([*inner, DATA.y, DATA.w, result.resid]):
        assert value.tobytes() not in stored and repr(float(value)).encode() not in stored
    assert b"patient" not in stored.replace(b"\0", b"")


@pytest.mark.parametrize(
    ("terms", "options"),
    [("s(x, K=30)", {}), ("s(x, K=30) + g", {"cov_type": "HC3", "weights": "w"})],
)
def test_the_file_is_small_at_any_length(terms, options, tmp_path):
    data = sample(200_000).set_axis(np.arange(200_000) ** 2)
    fit(terms, data, **options).save(tmp_path / "bare", data=False)
    assert (tmp_path / "bare").stat().st_size < 100_000


def outcomes(owner, arguments):
    """The value of each public attribute or call, or the ValueError that it raises."""
    for name in dir(owner):
        if not name.startswith("_"):
            try:
                value = getattr(owner, name)
                yield name, value(*arguments.get(name, ())) if inspect.ismethod(value) else value
            except ValueError as error:
                yield name, error


@pytest.mark.parametrize(
    ("terms", "options"), [("s(x)", {}), ("s(x) + g", {"weights": "w", "variance": "z"})]
)
def test_whatever_needs_the_rows_says_so(terms, options, tmp_path):
    loaded = bare(fit(terms, DATA, **options), tmp_path)
    arguments = dict.fromkeys(["partial_values", "predict_term", "partial_residuals"], ("s(x)",))
    arguments |= {
        "forecast": [3],
        "contrast": [NEW, NEW],
        "get_effect": ["x"],
        "plot_effect": ["x"],
        "plot_contrast": ["x", "g", ("b", "a")],
        **dict.fromkeys(["t_test", "f_test", "wald_test"], ("Intercept = 1",)),
        "pse": [NEW],
        "bias_variance": [np.sin, 1, NEW],
        "smoother_matrix": [NEW],
    }
    arguments |= {"plot_weights": [{"x": 0.5, "g": "a"} if options else 0.5]}
    found = dict(outcomes(loaded, arguments | {"save": [tmp_path / "again", False]}))
    found = dict(outcomes(loaded.smooths["s(x)"], {})) | found
    found.pop("cholesky_factor")
    refused = {name: str(v) for name, v in found.items() if isinstance(v, ValueError)}
    assert {name: text for name, text in refused.items() if "data=False" not in text} == {}
    assert set(refused) == {
        *("endog", "predictors", "fittedvalues", "leverage", "robustness_weights", "cv"),
        *("resid", "resid_pearson", "resid_deviance", "resid_working", "resid_loo"),
        *("predict", "get_prediction", "partial_values", "predict_term", "partial_residuals"),
        *("bias_variance", "smoother_matrix", "smoother_operator", "get_influence"),
        *("plot", "plot_diagnostics", "plot_weights", "grid", "basis", "forecast"),
        *("resid_quantile", "resid_response", "design_matrix", "sample", "simulate", "get_margeff"),
        *("get_effect", "plot_effect", "plot_contrast", "llnull"),
    }
    with pytest.raises(ValueError, match="data=False"):
        npreg.anova(fit("x", DATA), loaded)
    with pytest.raises(ValueError, match="data=False"):
        loaded.model.fit()


def test_a_fit_without_rows_is_saved_as_it_stands(tmp_path):
    result = fit("s(x)", DATA)
    bare(result, tmp_path).save(tmp_path / "again")
    assert_close(npreg.load(tmp_path / "again").predict(NEW), result.predict(NEW))


@pytest.mark.parametrize(
    ("terms", "options"), [("lo(x)", {}), ("s(z) + kern(x)", {}), ("s(z)", {"variance": "lo(x)"})]
)
def test_a_local_term_cannot_do_without_its_rows(terms, options, tmp_path):
    with pytest.raises(ValueError, match=r"\(x\) is a local term.*data=False"):
        fit(terms, DATA, **options).save(tmp_path / "bare", data=False)
    assert not list(tmp_path.iterdir())


def calls_of(function):
    names, before = set(), sys.getprofile()
    sys.setprofile(lambda frame, event, _: names.add(frame.f_code.co_qualname))
    try:
        function()
    finally:
        sys.setprofile(before)
    return names


@pytest.mark.parametrize(("terms", "options"), [*MODELS[:8], ("lo(x) + s(z)", {})])
def test_loading_solves_and_searches_nothing(terms, options, tmp_path):
    def work(names):
        steps = (".run", ".solve", ".choose", ".reduce_working", ".sweep", ".backfit")
        return {name for name in names if name.endswith(steps)}

    assert len(work(calls_of(lambda: fit(terms, DATA, **options).save(tmp_path / "fit")))) > 1
    assert not work(calls_of(lambda: npreg.load(tmp_path / "fit")))
    if "lo(" not in terms:
        assert not work(calls_of(lambda: npreg.load(tmp_path / "fit").predict(NEW)))
