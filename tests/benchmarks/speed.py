"""Times npreg beside its peers, and prints the tables of docs/speed.md. Needs R and the extra
"benchmark". Arguments, if any, are the numbers of the rows to run.

    env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python tests/benchmarks/speed.py
"""

import compileall
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import best_time, duration, print_header, print_row, simulated

import npreg

sys.path.insert(0, str(Path(__file__).parents[1]))
import textbook


def lowess(robust):
    def work(d):
        import fastlowess

        model = fastlowess.Lowess(fraction=0.3, iterations=robust, boundary_policy="noboundary")
        return model.fit(d.x.to_numpy(), d.y.to_numpy()).y

    return work


def loess_2d(d):
    import fastloess

    model = fastloess.Loess(
        0.3,
        iterations=0,
        boundary_policy="noboundary",
        degree="quadratic",
        dimensions=2,
        boundary_degree_fallback=False,
    )
    return model.fit(d[["x1", "x2"]].to_numpy().ravel(), d.y.to_numpy()).y


def kernel_reg(d):
    from statsmodels.nonparametric.kernel_regression import KernelReg

    return KernelReg(d.y, d.x, "c").fit()[0]


def gamfit(formula):
    def work(d):
        import gamfit

        return gamfit.fit(d, formula).predict(d)

    return work


def pygam(d):
    import pygam

    return (
        pygam.LinearGAM(pygam.s(0, n_splines=40))
        .gridsearch(d[["x"]], d.y, progress=False)
        .predict(d[["x"]])
    )


def whittaker(d):
    from whittaker_eilers import WhittakerSmoother

    means = d.groupby("x").y.agg(["mean", "size"])
    weights = (means["size"] / means["size"].max()).tolist()
    smoother = WhittakerSmoother(1, 2, len(means), means.index.tolist(), weights)
    smoothed = smoother.smooth_optimal(means["mean"].tolist(), False).get_optimal().get_smoothed()
    return np.interp(d.x, means.index, smoothed)


class Row(NamedTuple):
    terms: str
    n: int
    target: int
    peers: dict  # R code or a Python function, by name; the first sets the target
    predictors: int = 1
    family: str = "gaussian"


def bam(terms, options=""):
    return f"fitted(bam(y ~ {terms}, data = d, discrete = TRUE, nthreads = 2{options}))"


FOUR = " + ".join(f"s(x{i}, K=20)" for i in range(1, 5))
FOUR_IN_R = FOUR.replace("K=20", "k=20, bs='cr'")
LOCPOLY = "with(locpoly(d$x, d$y, degree = 1, bandwidth = {}), approx(x, y, d$x))$y"
LOESS = "fitted(loess(y ~ x1 + x2, d, span = 0.3, degree = 2{}))"
ROWS = [
    Row(
        "s(x, K=40, select='gcv')",
        10**6,
        50,
        {"mgcv bam": bam("s(x, k=40, bs='cr')"), "gamfit": gamfit("y ~ s(x, k=40)")},
    ),
    Row(
        "s(x, K=100000, select='gcv')",
        10**5,
        2,
        {"smooth.spline": "fitted(smooth.spline(d$x, d$y, all.knots = TRUE))"},
    ),
    Row(
        "s(x, K=40, select='gcv')",
        133,
        5,
        {
            "mgcv gam": "fitted(gam(y ~ s(x, k=40, bs='cr'), data = d))",
            "whittaker-eilers": whittaker,
            "pyGAM": pygam,
        },
    ),
    Row("kern(x, h=0.02)", 10**6, 2, {"locpoly + approx": LOCPOLY.format(0.02)}),
    Row("kern(x)", 10**6, 4, {"dpill + locpoly": LOCPOLY.format("dpill(d$x, d$y)")}),
    Row("kern(x)", 1000, 100, {"statsmodels KernelReg": kernel_reg}),
    Row(
        "lo(x, span=0.3)",
        10**6,
        3,
        {"R lowess": "lowess(d$x, d$y, f = 0.3, iter = 0)$y", "fastlowess": lowess(0)},
    ),
    Row(
        "lo(x, span=0.3, robust=3)",
        10**6,
        3,
        {"R lowess": "lowess(d$x, d$y, f = 0.3, iter = 3)$y", "fastlowess": lowess(3)},
    ),
    Row(
        "lo(x1, x2, span=0.3, degree=2)",
        10**4,
        3,
        {"R loess": LOESS.format(""), "fastloess": loess_2d},
        2,
    ),
    Row(
        "lo(x1, x2, span=0.3, degree=2)",
        10**6,
        20,
        {"R loess": LOESS.format(", statistics = 'none'"), "fastloess": loess_2d},
        2,
    ),
    Row(FOUR, 10**6, 20, {"mgcv bam": bam(FOUR_IN_R)}, 4),
    Row(FOUR, 10**6, 10, {"mgcv bam": bam(FOUR_IN_R, ", family = binomial")}, 4, "binomial"),
]


def time_peer(peer, data):
    if callable(peer):
        return best_time(lambda: np.asarray(peer(data)))
    with tempfile.TemporaryDirectory() as folder:
        for name, column in data.items():
            column.to_numpy(float).tofile(f"{folder}/{name}.column")
        subprocess.run(["Rscript", Path(__file__).with_name("peers.R"), folder, peer], check=True)
        answer = np.fromfile(f"{folder}/answer")
    # R's lowess answers in order of x.
    return answer[0], answer[1:][np.argsort(np.argsort(data.x))] if "lowess" in peer else answer[1:]


def exact_fit(result, data):
    """The dense textbook fit at 60 rows, the extremes among them; None for splines."""
    if result.span.empty and result.bandwidth.empty:
        return None
    X, weights = result.predictors.to_numpy(), result.robustness_weights.to_numpy()
    rows = np.r_[
        X.argmin(axis=0), X.argmax(axis=0), X.sum(axis=1).argmin(), X.sum(axis=1).argmax(), :54
    ]
    degree = next(iter(result.smooths.values())).degree
    values = []
    for point in X[rows, None]:
        if result.span.empty:
            row = textbook.kernel_smoother(
                X, point, result.bandwidth.to_numpy(), ["gaussian"], degree
            )
        else:
            row = textbook.loess_smoother(X, point, result.span.iloc[0], degree, weights=weights)
        values.append(row[0] @ data.y.to_numpy())
    return rows, np.array(values)


def error(fitted, exact, data):
    if exact is None:
        return "-"
    return f"{100 * np.abs(np.asarray(fitted)[exact[0]] - exact[1]).max() / data.y.std():.2g}%"


def run(row):
    data = simulated(row.n, row.predictors, row.family == "binomial")
    if row.n == 133:
        data = npreg.datasets.load("mcycle").set_axis(["x", "y"], axis=1)

    def ours():
        result = npreg.smooth(f"y ~ {row.terms}", data, family=row.family).fit()
        return result, result.fittedvalues, result.edf

    seconds, (result, fitted, _) = best_time(ours)
    exact = exact_fit(result, data)
    name = (
        "four `s(K=20)`" + ", binomial" * (row.family == "binomial")
        if row.terms == FOUR
        else f"`{row.terms}`"
    )
    cells = [name, f"{row.n:,}", duration(seconds), error(fitted, exact, data)]
    for place, (peer, work) in enumerate(row.peers.items()):
        peer_seconds, values = time_peer(work, data)
        peer_error = "-" if peer.startswith("dpill") else error(values, exact, data)
        ratio = f"{peer_seconds / seconds:.1f}x"
        print_row(
            *cells,
            peer,
            duration(peer_seconds),
            peer_error,
            ratio,
            "" if place else f"{row.target}x",
        )
        cells = [""] * 4


def whole_scripts():
    compileall.compile_dir(Path(npreg.__file__).parent, quiet=1)  # as pip does on installing
    data = Path(__file__).parents[2] / "datasets" / "mcycle.csv"
    ours = (
        "import npreg; data = npreg.datasets.load('mcycle');"
        "print(npreg.smooth('accel ~ s(times)', data).fit().summary())"
    )
    theirs = (
        f"import pandas, statsmodels.formula.api as smf; data = pandas.read_csv({str(data)!r});"
        "print(smf.ols('accel ~ times', data).fit().summary())"
    )

    def script(code, **variables):
        return subprocess.run(
            [sys.executable, "-c", code],
            check=True,
            capture_output=True,
            env=os.environ | variables,
        )

    def first_script():
        with tempfile.TemporaryDirectory() as folder:
            script(ours, NUMBA_CACHE_DIR=folder)

    warm, peer = (best_time(lambda code=code: script(code), 8)[0] for code in (ours, theirs))
    print_row(
        "a whole script",
        133,
        duration(warm),
        "-",
        "statsmodels ols",
        duration(peer),
        "-",
        f"{peer / warm:.1f}x",
        "1x",
    )
    print(
        "\nThe first script, which compiles, takes "
        f"{duration(best_time(first_script)[0] - warm)} more."
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header("work", "n", "npreg", "error", "peer", "its time", "its error", "ratio", "target")
    for number in list(map(int, sys.argv[1:])) or range(len(ROWS) + 1):
        run(ROWS[number]) if number < len(ROWS) else whole_scripts()
