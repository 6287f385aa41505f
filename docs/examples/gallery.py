"""Save the figures of the manual's gallery, from data that ship with npreg and statsmodels."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from statsmodels import datasets

import npreg


def bands():
    mcycle = npreg.datasets.load("mcycle")
    fit = npreg.smooth("accel ~ s(times)", mcycle).fit(variance="s(times)")
    fit.plot(obs=True)


def terms():
    air = npreg.datasets.load("airquality").rename(columns={"Solar.R": "Sun"})
    fit = npreg.smooth("Ozone ~ s(Temp) + s(Wind) + s(Sun)", air).fit()
    fit.plot(sharey=True)


def odds():
    voters = datasets.anes96.load_pandas().data
    fit = npreg.smooth("vote ~ s(selfLR) + s(income) + s(age)", voters, family="binomial").fit()
    fit.plot(exponentiate=True, sharey=True)


def slope():
    co2 = npreg.datasets.load("co2")
    co2["year"] = 1958 + (co2.date - pd.Timestamp("1958")).dt.days / 365.25
    model = npreg.smooth("co2 ~ s(year, degree=3, df=16) + s(year, period=1)", co2)
    fit = model.fit(ar1=True, time="date")
    fit.plot(fit.terms.index[0], deriv=1).axes[0].set_ylabel("growth of CO2, in ppm a year")


def levels():
    firms = datasets.grunfeld.load_pandas().data
    fit = npreg.smooth(
        "invest ~ firm + s(year) + s(value)", firms, family="gamma", link="log"
    ).fit()
    fit.plot("firm", exponentiate=True)


def groups():
    ethanol = npreg.datasets.load("ethanol").rename(columns={"C": "compression"})
    fit = npreg.smooth("NOx ~ te(E, compression)", ethanol).fit()
    fit.plot_effect("E", by="compression", at={"compression": [7.5, 12, 18]})


def contrast():
    co2 = npreg.datasets.load("co2").query("1960 <= date.dt.year < 2000").dropna()
    year = co2.date.dt.year
    co2["swing"] = npreg.smooth("co2 ~ s(date, df=8)", co2).fit().resid
    co2 = co2.assign(year=year, month=co2.date.dt.month, decade=(year // 10 * 10).astype(str) + "s")
    model = npreg.smooth("swing ~ decade + s(month, period=12, by=decade)", co2)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": "year"})
    _, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    fit.plot_effect("month", by="decade", at={"decade": ["1960s", "1990s"]}, ax=left)
    fit.plot_contrast("month", "decade", ("1990s", "1960s"), color="C2", ax=right)


def surface():
    air = npreg.datasets.load("airquality")
    fit = npreg.smooth("Ozone ~ te(Wind, Temp)", air, family="gamma", link="log").fit()
    fit.plot(se=True)


def fits():
    sea = datasets.elnino.load_pandas().data
    months = [sea.assign(temperature=sea[month], year=sea.YEAR) for month in ("MAR", "SEP")]
    fits = [npreg.smooth("temperature ~ lo(year, span=0.6)", month).fit() for month in months]
    npreg.plot_fits(*fits, labels=["March", "September"])


def weights():
    ethanol = npreg.datasets.load("ethanol")
    fit = npreg.smooth("NOx ~ lo(E, span=0.4, degree=2)", ethanol).fit()
    fit.plot_weights([0.65, 0.9, 1.15])


def counts():
    people = datasets.randhie.load_pandas().data.sample(2000, random_state=0)
    npreg.smooth("mdvis ~ s(disea)", people, family="poisson").fit().plot_diagnostics()


def calibration():
    voters = datasets.anes96.load_pandas().data
    fit = npreg.smooth("vote ~ s(selfLR) + s(income) + s(age)", voters, family="binomial").fit()
    fit.plot_diagnostics()


FIGURES = [bands, terms, odds, slope, levels, groups, contrast, surface, fits, weights]
FIGURES += [counts, calibration]

if __name__ == "__main__":
    folder = Path("figures")
    folder.mkdir(exist_ok=True)
    for draw in FIGURES:
        draw()
        plt.savefig(folder / f"{draw.__name__}.png")
        plt.close()
    print(f"The plots are in {folder}/")
