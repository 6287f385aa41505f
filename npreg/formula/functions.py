"""The functions that a formula can call without importing them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from npreg.arrays import Array


class Factor(NamedTuple):
    """What C() returns. Patsy's own loops over the rows."""

    data: Any
    contrast: Any = None
    levels: Any = None


class _Standardize:
    """Patsy's standardize, without its loop over the rows."""

    def memorize_chunk(
        self, x: Array, center: bool = True, rescale: bool = True, ddof: int = 0
    ) -> None:
        self.mean = x.mean(axis=0) if center else 0.0
        self.spread = x.std(axis=0, ddof=ddof) if rescale else 1.0

    def memorize_finish(self) -> None:
        pass

    def transform(
        self, x: Array, center: bool = True, rescale: bool = True, ddof: int = 0
    ) -> Array:
        return (x - self.mean) / self.spread


def _combine(*values: Any) -> list[Any]:
    return list(values)


_standardize = patsy.stateful_transform(_Standardize)

PROVIDED: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{name: getattr(np, name) for name in "log log2 log10 log1p exp sqrt sin cos tan pi".split()},  # noqa: SIM905
    "C": Factor,
    "factor": Factor,
    "standardize": _standardize,
    "scale": _standardize,
    "np": np,
    "pd": pd,
    "c": _combine,
    "TRUE": True,
    "FALSE": False,
}

R_FUNCTIONS = {
    "offset": "pass offset= to npreg.smooth()",
    "cbind": "model the proportion of successes, with weights= the number of trials",
    "poly": "write x + I(x**2)",
    "ns": "write cr(x, df=4), or s(x)",
    "t2": "write te(x, z), or s(x) + s(z) + ti(x, z) for the effects apart",
    "loess": "write lo(x)",
    "seq": "write np.linspace(start, stop, count)",
    "ifelse": "write np.where(test, yes, no)",
}
