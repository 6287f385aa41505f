"""Nonparametric regression with formulas: penalised splines, loess, kernels and additive models.

>>> import npreg
>>> fit = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit()
>>> round(fit.rsquared, 1)
0.8

``help(npreg.s)``, and likewise `te`, `ti`, `tp`, `lo`, `kern`, `re` and `fs`, describe the terms.
"""

import importlib
from typing import Any

from npreg import datasets, theory
from npreg.errors import (
    ConvergenceWarning,
    EmptyWindowWarning,
    ExtrapolationWarning,
    LevelWarning,
    LinkWarning,
    NpregWarning,
    RankWarning,
    SelectionWarning,
    SeparationWarning,
)
from npreg.linalg.inverse import qinv
from npreg.model import SmoothModel, load, smooth
from npreg.plots.fits import plot_fits
from npreg.results.anova import anova
from npreg.results.fitted_terms import FittedLocal, FittedRandom, FittedSpline
from npreg.results.margins import Margins
from npreg.results.prediction import Prediction
from npreg.results.quantiles import QuantileResults
from npreg.results.results import SmoothResults
from npreg.results.several import Predictions
from npreg.splines.basis import linear_basis
from npreg.splines.penalties import derivative_matrix
from npreg.terms.constructors import kern, lo, s, te, ti, tp
from npreg.terms.random_constructors import fs, re

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "EmptyWindowWarning",
    "ExtrapolationWarning",
    "FittedLocal",
    "FittedRandom",
    "FittedSpline",
    "LevelWarning",
    "LinkWarning",
    "Margins",
    "NpregWarning",
    "Prediction",
    "Predictions",
    "QuantileResults",
    "RankWarning",
    "SelectionWarning",
    "SeparationWarning",
    "SmoothModel",
    "SmoothResults",
    "anova",
    "datasets",
    "derivative_matrix",
    "fs",
    "kern",
    "linear_basis",
    "lo",
    "load",
    "plot_fits",
    "qinv",
    "re",
    "s",
    "smooth",
    "te",
    "theory",
    "ti",
    "tp",
]


def __getattr__(name: str) -> Any:
    # These are optional extras, so their modules load on first use.
    if name in ("sklearn", "seaborn"):
        return importlib.import_module(f"npreg.{name}")
    raise AttributeError(f"module 'npreg' has no attribute {name!r}")
