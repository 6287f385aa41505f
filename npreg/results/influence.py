"""The influence frame, which also answers to the names of statsmodels' influence objects."""

import pandas as pd

from npreg.arrays import Array


class Influence(pd.DataFrame):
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
