"""Four smooths and a factor, from Parquet, on two workers that are held to 1.5 GB each.

    python tests/benchmarks/beyond_memory.py FOLDER [MILLIONS ...]

The files are written once. A million rows take about 40 MB. Before each pass they
are dropped from Linux's cache, which could not hold data that are beyond memory.
"""

import os
import pickle
import resource
import sys
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client
from scipy.special import expit
from timing import print_header, print_row

import npreg
from npreg.formula.partitions import Partitions, Task

PARTITION_ROWS, PREDICTORS = 1_000_000, ["x1", "x2", "x3", "x4", "g"]
TERMS = {
    "K=20": "s(x1, K=20) + s(x2, K=20) + s(x3, K=20) + s(x4, K=20) + g",
    "default": "s(x1) + s(x2) + s(x3) + s(x4) + g",
}


def simulated(seed, n=PARTITION_ROWS):
    random = np.random.default_rng(seed)
    x1, x2, x3, x4 = random.random(n), random.beta(2, 5, n), *random.normal(size=(2, n))
    g = pd.Categorical.from_codes(random.integers(0, 5, n), list("abcde"))
    eta = np.sin(7 * x1) + 3 * x2**2 + np.tanh(x3) + 0.2 * x4 + 0.1 * g.codes - 0.8
    y, event = eta + random.normal(size=n), random.random(n) < expit(eta)
    table = pd.DataFrame({"x1": x1, "x2": x2, "x3": x3, "x4": x4, "g": g, "y": y, "event": event})
    return table, eta


def write(path):
    simulated(int(path.stem))[0].to_parquet(path)


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def uncache(paths):
    for path in paths:
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def record_passes(paths):
    """Of each: the seconds, the bytes sent to a worker, and those of a summary."""
    passes, reduce = [], Partitions.reduce

    def recorded(self, summarise):
        uncache(paths)
        start = time.perf_counter()
        summary = reduce(self, summarise)
        seconds = time.perf_counter() - start
        passes.append((seconds, len(Task(summarise).packed), len(pickle.dumps(summary))))
        return summary

    Partitions.reduce = recorded
    return passes


def main(folder, sizes):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{k}.parquet" for k in range(max(sizes))]
    passes, (new, truth) = record_passes(paths), simulated(10**6, 10_000)
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    with Client(n_workers=2, threads_per_worker=1, memory_limit="1.5GB") as client:
        client.gather(client.map(write, [path for path in paths if not path.exists()]))
        os.sync()
        print_header(
            *"rows,family,bases,reading,passes,fit,worker,client,out,back,error".split(",")  # noqa: SIM905
        )
        for size in [2, *sizes]:  # the first loads the compiled code
            data = dd.read_parquet(paths[:size])
            for y, family in [("y", "gaussian"), ("event", "binomial")]:
                Partitions(data[[*PREDICTORS, y]]).reduce(lambda table, number: len(table))
                reading = passes[-1][0]
                for bases, terms in TERMS.items():
                    passes.clear()
                    start = time.perf_counter()
                    fit = npreg.smooth(f"{y} ~ {terms}", data, family=family).fit()
                    total = time.perf_counter() - start
                    seconds, out, back = np.transpose(passes)
                    errors = fit.predict(new, which="linear") - truth
                    print_row(
                        f"{size}e6",
                        family,
                        bases,
                        f"{reading:.1f} s",
                        " ".join(f"{own:.1f}" for own in seconds),
                        f"{total:.0f} s",
                        f"{max(client.run(peak_gigabytes).values()):.2f} GB",
                        f"{peak_gigabytes():.2f} GB",
                        f"{out.max() / 1e3:.0f} kB",
                        f"{back[0] / 1e6:.1f} MB, then {back[1:].max() / 1e3:.0f} kB",
                        f"{np.sqrt(np.mean(errors**2)):.4f}",
                    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), [int(size) for size in sys.argv[2:]] or [20, 200])
