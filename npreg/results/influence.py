"""Influence measures, with statsmodels' columns and the edf for the number of parameters."""

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.fitting.smoother import Noise
from npreg.results.coefficients import Coefficients

_MOST_DFBETAS = 50_000_000


class Influence(pd.DataFrame):
    """The influence frame. It also answers to the names of statsmodels' influence objects."""

    def summary_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self)

    @property
    def hat_matrix_diag(self) -> Array:
        return self["hat_diag"].to_numpy()

    @property
    def resid_studentized_internal(self) -> Array:
        return self["standard_resid"].to_numpy()

    @property
    def resid_studentized_external(self) -> Array:
        return self["student_resid"].to_numpy()


def influence(results: Coefficients) -> Influence:
    leverage, df = results._smoother.leverage, results.df_resid
    with np.errstate(all="ignore"):
        spare = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
        standard = results._pearson / np.sqrt(results.scale * spare)
        student = standard * np.sqrt((df - 1) / (df - standard**2)) if results.use_t else standard
        odds = np.maximum(leverage, 0) / spare
        columns = _dfbetas(results, student / np.sqrt(spare)) | {
            "cooks_d": standard**2 * odds / results.edf,
            "standard_resid": standard,
            "hat_diag": leverage,
            "dffits_internal": standard * np.sqrt(odds),
            "student_resid": student,
            "dffits": student * np.sqrt(odds),
        }
    return Influence(columns, index=results._frame.index)


def _dfbetas(results: Coefficients, pulls: Array) -> dict[str, Array]:
    block, rows = results._smoother.block, np.nan_to_num(results._parameter_map)
    if block is None or not 0 < len(rows) * results.nobs <= _MOST_DFBETAS:
        return {}
    errors = np.sqrt(block.coefficient_covariance(rows, Noise()).diagonal())
    directions = np.ascontiguousarray(block.posterior.times(rows.T).T)
    design, whiten = block.design, block.working.whiten
    return {
        f"dfb_{name}": whiten(design.times(design.training, direction)) * pulls / error
        for name, direction, error in zip(results._names, directions, errors)
    }
