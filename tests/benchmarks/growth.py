"""Time and peak memory as the rows and knots grow. Each size runs in a process of its own.

python tests/benchmarks/growth.py
"""

import io
import itertools
import multiprocessing
import resource

from timing import best_time, duration, grouped, print_header, print_row, simulated

import npreg


def splines(count):
    return " + ".join(f"s(x{i + 1})" for i in range(count))


ROWS = [10**5, 10**6, 10**7]
CASES = {
    "`s(x)`": ("s(x)", 1, ROWS),
    "`s(x, K=n, select='gcv')`": ("s(x, K=n, select='gcv')", 1, [10**4, 10**5, 10**6]),
    "`kern(x)`": ("kern(x)", 1, ROWS),
    "`lo(x, span=0.3)`": ("lo(x, span=0.3)", 1, ROWS),
    "`lo(x1, x2, span=0.3, degree=2)`": ("lo(x1, x2, span=0.3, degree=2)", 2, ROWS),
    "ten `s()` terms": (splines(10), 10, [10**4, 10**5, 10**6]),
    "`s(x) + re(g)`, n / 10 levels": ("s(x) + re(g)", 1, [10**4, 10**5, 10**6]),
    "`s(x) + C(g)`, n / 10 levels": ("s(x) + C(g)", 1, [10**4, 10**5, 10**6]),
    "`s(x) + fs(x, g)`, n / 10 levels": ("s(x) + fs(x, g)", 1, [10**3, 10**4, 10**5]),
}


def measure(terms, predictors, n):
    """The time of the fit, and the peak of the process through a summary, a band and the plots."""
    data = grouped(n, n // 10, terms) if "g)" in terms else simulated(n, predictors)

    def work():
        fit = npreg.smooth(f"y ~ {terms}", data, eval_env={"n": n}).fit()
        return fit.fittedvalues is not None and fit.edf

    seconds = best_time(work, 5)[0]
    fit = npreg.smooth(f"y ~ {terms}", data, eval_env={"n": n}).fit()
    fit.summary()
    fit.get_prediction(data[:200]).summary_frame()
    for figure in (fit.plot(), fit.plot_diagnostics()):
        figure.savefig(io.BytesIO())
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    print_header("terms", "n", "time", "times the row above", "peak memory")
    for name, (terms, predictors, sizes) in CASES.items():
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            found = pool.starmap(measure, [(terms, predictors, n) for n in sizes], chunksize=1)
        ratios = ["", *(f"{b[0] / a[0]:.1f}" for a, b in itertools.pairwise(found))]
        for n, (seconds, peak), ratio in zip(sizes, found, ratios):
            print_row(name * (not ratio), f"{n:,}", duration(seconds), ratio, f"{peak:.2f} GB")
