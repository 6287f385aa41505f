"""scikit-learn, threads, processes, progress bars, and the shape of the package."""

import ast
import io
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from samples import assert_close, fit, sample
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import npreg
from npreg import parallel
from npreg.sklearn import SmoothClassifier, SmoothRegressor

ignore_our_warnings = pytest.mark.filterwarnings("ignore::npreg.NpregWarning")


@ignore_our_warnings
@parametrize_with_checks(
    [SmoothRegressor(), SmoothRegressor("s(x0)"), SmoothClassifier(), SmoothClassifier("s(x0)")]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@ignore_our_warnings
def test_pipeline_and_grid_search():
    data = sample(300)
    formulas = ["x0 + x1", "s(x0) + s(x1)", "lo(x0)"]
    pipeline = make_pipeline(StandardScaler(), SmoothRegressor())
    search = GridSearchCV(pipeline, {"smoothregressor__formula": formulas}).fit(
        data[["x", "z"]], data.y
    )
    assert search.best_params_["smoothregressor__formula"] == "s(x0) + s(x1)"
    assert_close(search.predict(data[["x", "z"]]), fit("s(x) + s(z)", data).fittedvalues, 1e-6)


def test_estimator_keeps_names_factors_and_weights():
    data = sample()
    estimator = SmoothRegressor("s(x) + g").fit(data[["x", "g"]], data.y, data.w)
    assert_close(
        estimator.predict(data[["x", "g"]]), fit("s(x) + g", data, weights="w").fittedvalues
    )


def large_fits(seed):
    data = sample(150_000, seed)
    return [
        fit(terms, data).ssr for terms in ("s(x, K=40)", "lo(x, span=0.3)", "s(x, K=9) + s(z, K=9)")
    ]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_workers_give_the_same_fits():
    expected = [large_fits(seed) for seed in range(2)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(large_fits, [0, 1, 0, 1])) == 2 * expected
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert_close(pool.map(large_fits, range(2)), expected, 1e-12)
    # joblib gives each of its workers one thread.
    assert_close(joblib.Parallel(2)(map(joblib.delayed(large_fits), range(2))), expected, 1e-12)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_in_a_terminal_only(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(parallel, "SECONDS_BEFORE_PROGRESS", 0)
    fit("lo(x)", sample())
    assert ("choosing lo(x)" in stream.getvalue()) == bool(stream.getvalue()) == is_terminal


def test_an_interrupt_cancels_the_remaining_chunks():
    started = []

    def work(item):
        started.append(sum(range(200_000)))
        if item == 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(parallel.map_threads(work, range(2000)))
    assert len(started) < 2000


def test_a_short_script_imports_nothing_heavy():
    script = (
        "import sys, npreg;"
        "str(npreg.smooth('accel ~ s(times)', npreg.datasets.load('mcycle')).fit().summary());"
        "print([m for m in ('scipy.stats', 'matplotlib', 'sklearn', 'tqdm') if m in sys.modules])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ)
    assert printed.strip() in ("[]", "['tqdm']")  # the first run compiles, which takes a while


PACKAGE = Path(npreg.__file__).parent
ARRAY_LAYERS = [
    "linalg",
    "splines",
    "local",
    "data",
    "likelihoods",
    "terms",
    "fitting",
    "inference",
]
LAYERS = [*ARRAY_LAYERS, "formula", "storage", "plots", "results", "model"]


def nodes(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def imports(path):
    """In full, so that `from npreg import results` is npreg.results."""
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_folder_is_a_layer():
    folders = {path.parent.name for path in PACKAGE.glob("*/*.py")}
    assert folders - {"_data"} == set(LAYERS) - {"model"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    banned = {f"npreg.{later}" for later in LAYERS[LAYERS.index(layer) + 1 :]}
    if layer != "formula":
        banned |= {"patsy"}
    if layer in ARRAY_LAYERS:
        banned |= {"pandas", "matplotlib"}
    if layer == "plots":
        banned |= {f"npreg.{other}" for other in LAYERS if other != "plots"}
    paths = [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]
    prefixes = tuple(f"{name}." for name in banned)
    assert paths
    assert not [(p, name) for p in paths for name in imports(p) if f"{name}.".startswith(prefixes)]


def test_no_object_reads_the_private_attributes_of_another():
    of_namedtuples = {"_replace", "_fields", "_asdict", "_make"}
    without_public_form = {"sys._getframe", "sys._current_frames"}
    without_public_form |= {"dispatcher._cache", "ffi.lib._lock"}  # numba's and llvmlite's
    reads = [
        f"{path.name}:{node.lineno} {ast.unparse(node)}"
        for path in PACKAGE.rglob("*.py")
        for node in nodes(path)
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and node.attr not in of_namedtuples
        and ast.unparse(node.value) not in ("self", "cls", "super()")
        and ast.unparse(node) not in without_public_form
    ]
    assert not reads


def test_public_names_are_documented():
    for name in npreg.__all__:
        value = getattr(npreg, name)
        needs_example = callable(value) and not (
            isinstance(value, type) and issubclass(value, Warning)
        )
        assert value.__doc__ and (">>>" in value.__doc__ or not needs_example), name
    for name in dir(npreg.SmoothResults):
        if not name.startswith("_") and name != "variance_model":
            assert getattr(npreg.SmoothResults, name).__doc__, name


@pytest.mark.parametrize("name", npreg.datasets.names())
def test_data_sets_state_their_columns_source_and_terms(name):
    text = npreg.datasets.describe(name)
    assert all(word in text for word in [*npreg.datasets.load(name), "Source:", "Terms:"])


@pytest.mark.parametrize("classes", [2, 3])
def test_the_classifier_is_the_logistic_model(classes):
    from sklearn.linear_model import LogisticRegression

    data = sample(300)
    X, y = data[["x", "z"]], pd.qcut(data.y, classes, list("cab")[:classes]).astype(str)
    ours, theirs = SmoothClassifier("x + z"), LogisticRegression(C=1e12, tol=1e-10, max_iter=1000)
    chances = [model.fit(X, y).predict_proba(X) for model in (ours, theirs)]
    np.testing.assert_allclose(*chances, atol=1e-5)
    assert (ours.classes_ == theirs.classes_).all() and (ours.predict(X) == theirs.predict(X)).all()


def test_the_classifier_averages_over_a_level_that_it_has_not_seen():
    data = sample(300)
    model = SmoothClassifier("x + g", "ignore").fit(data[["x", "g"]], pd.qcut(data.y, 3, False))
    chances = model.predict_proba(pd.DataFrame({"x": 0.5, "g": list("abcd")}))
    shares = data.g.value_counts(normalize=True).sort_index().to_numpy()
    np.testing.assert_allclose(chances[3], shares @ chances[:3])
