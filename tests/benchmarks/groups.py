"""Times models with groups, and with many terms, beside lme4 and mgcv. Needs R with both.
Arguments, if any, are the numbers of the rows to run.

    env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python tests/benchmarks/groups.py
"""

import sys
from typing import NamedTuple

import numpy as np
from speed import bam, time_peer
from timing import best_time, duration, grouped, print_header, print_row

import npreg


class Row(NamedTuple):
    terms: str
    n: int
    levels: int
    peer: str
    code: str
    family: str = "gaussian"


def mixed(function, terms, options=""):
    formula = f"y ~ splines::ns(x, 10) + {terms}"
    return f"fitted(lme4::{function}({formula}, d{options}))"


def with_factor(code):
    return f"d$g <- factor(d$g); {code}"


FIFTY = " + ".join(f"s(x{i})" for i in range(50))
BY = with_factor(bam("g + s(x, by = g, bs = 'cr')"))
ROWS = [
    Row("s(x) + re(g)", 10**6, 10_000, "lmer", mixed("lmer", "(1 | g)")),
    Row("s(x) + re(g) + re(h)", 10**5, 1000, "lmer", mixed("lmer", "(1 | g) + (1 | h)")),
    Row(
        "s(x) + re(g)",
        10**5,
        1000,
        "glmer(nAGQ=0)",
        mixed("glmer", "(1 | g)", ", binomial, nAGQ = 0"),
        "binomial",
    ),
    Row(
        "s(x) + fs(x, g, K=8)",
        20_000,
        200,
        "bam",
        with_factor(bam("s(x) + s(x, g, bs = 'fs', k = 8)")),
    ),
    Row("C(g) + s(x, by=C(g))", 5000, 50, "bam", BY),
    Row("C(g) + s(x, by=C(g))", 20_000, 200, "bam", BY),
    Row(FIFTY, 2000, 0, "bam", bam(FIFTY.replace(")", ", bs = 'cr')"))),
]


def data_for(row):
    data = grouped(row.n, max(row.levels, 1), row.terms, row.family == "binomial")
    if row.terms == FIFTY:
        random = np.random.default_rng(1)
        for i in range(50):
            data[f"x{i}"] = x = random.beta(2, 5, row.n)
            data["y"] += np.sin((2 + i % 9) * x) * (i % 3 > 0)
    return data


def run(row):
    data = data_for(row)

    def work():
        fit = npreg.smooth(f"y ~ {row.terms}", data, family=row.family).fit()
        return fit.fittedvalues, fit.edf

    (ours, (fitted, _)), (theirs, other) = best_time(work), time_peer(row.code, data)
    name = "fifty `s()` terms" if row.terms == FIFTY else f"`{row.terms}`"
    name += ", binomial" * (row.family == "binomial")
    gap = np.sqrt(np.mean((fitted - other) ** 2)) / data.y.std()
    times = duration(ours), row.peer, duration(theirs), f"{theirs / ours:.0f}x"
    print_row(name, f"{row.n:,}", f"{row.levels:,}" if row.levels else "", *times, f"{gap:.1%}")


if __name__ == "__main__":
    print_header("terms", "n", "levels", "npreg", "peer", "its time", "ratio", "rms gap / sd(y)")
    for number in map(int, sys.argv[1:] or range(len(ROWS))):
        run(ROWS[number])
