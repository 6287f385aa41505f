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
    "ti": "write te(x, z); overlap with s(x) is handled",
    "t2": "write te(x, z)",
    "loess": "write lo(x)",
    "seq": "write np.linspace(start, stop, count)",
    "ifelse": "write np.where(test, yes, no)",
}


class Transform:
    """A stateful transform, such as center(), that learns from the rows of the fit alone."""

    def __init__(self, function: Any) -> None:
        self._factory = function.__patsy_stateful_transform__
        self.learn_from: Array | None = None
        self.lesson: tuple[Array, list[Any], dict[str, Any]] | None = None

    def learn(self, x: Array, args: list[Any], options: dict[str, Any]) -> None:
        self.lesson = x, args, options
        self._state = self._factory()
        self._state.memorize_chunk(x, *args, **options)
        self._state.memorize_finish()

    def __call__(self, values: Any, /, *args: Any, **options: Any) -> Array:
        x = np.asarray(values, dtype=float)
        usable = np.isfinite(x).reshape(len(x), -1).all(axis=1)
        if self.learn_from is not None:
            usable &= self.learn_from
            self.learn(x[usable], list(args), options)
        assert self.lesson is not None
        sample = x[usable] if usable.any() else self.lesson[0][:1]
        transformed = np.asarray(self._state.transform(sample, *args, **options))
        result = np.full((len(x), *transformed.shape[1:]), np.nan)
        result[usable] = transformed
        return result
