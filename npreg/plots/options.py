"""What `plot` was asked for, checked."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

_COUNTS = ("Poisson", "NegativeBinomial")


@dataclass(frozen=True, kw_only=True)
class Options:
    alpha: float
    simultaneous: bool
    residuals: bool | None
    deriv: int
    obs: bool
    se: bool
    sharey: bool
    exponentiate: bool
    color: Any
    label: str | None

    def __post_init__(self) -> None:
        if not isinstance(self.deriv, Integral) or self.deriv < 0:
            raise ValueError(f"deriv must be a whole number, such as 1, not {self.deriv!r}")
        if self.obs and (self.deriv or self.exponentiate):
            raise ValueError("obs=True is for the response itself, not for a slope or a ratio")
        if self.exponentiate and self.deriv > 1:
            raise ValueError("exponentiate=True is for a term or its first derivative")


def family_name(family: Any) -> str:
    return getattr(family, "name", type(family).__name__)


def has_levels(family: Any) -> bool:
    return family_name(family) in ("ordinal", "multinomial")


def ratio_name(family: Any) -> str:
    """What the exponential of a term is."""
    link = "Identity" if family is None else type(family.link).__name__
    names = {"logit": "odds ratio", "cloglog": "hazard ratio"}
    names["log"] = "rate ratio" if type(family).__name__ in _COUNTS else "ratio of means"
    if link.lower() not in names:
        raise ValueError(
            f"exponentiate=True needs a log, logit or cloglog link, not {link.lower()}"
        )
    return names[link.lower()]
