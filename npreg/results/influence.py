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

    resid_studentized = resid_studentized_internal
    _metadata = ["edf", "df_resid"]  # noqa: RUF012

    @property
    def cooks_distance(self) -> tuple[Array, Array]:
        from scipy.special import fdtrc

        distances = self["cooks_d"].to_numpy()
        return distances, fdtrc(self.edf, self.df_resid, distances)

    def _with_threshold(self, column: str) -> tuple[Array, float]:
        return self[column].to_numpy(), 2 * (self.edf / len(self)) ** 0.5

    @property
    def dffits(self) -> tuple[Array, float]:
        return self._with_threshold("dffits")

    @property
    def dffits_internal(self) -> tuple[Array, float]:
        return self._with_threshold("dffits_internal")

    @property
    def dfbetas(self) -> Array:
        return self[[name for name in self if name.startswith("dfb_")]].to_numpy()

    @property
    def cov_ratio(self) -> Array:
        shrinkage = (self.resid_studentized_internal / self.resid_studentized_external) ** 2
        return shrinkage**self.edf / (1 - self.hat_matrix_diag)
