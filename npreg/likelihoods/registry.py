"""From what a user gives as family= and link= to a likelihood. statsmodels loads on first use."""

import copy
from collections.abc import Sequence
from typing import Any

from npreg.likelihoods.beta import Beta
from npreg.likelihoods.binomial import Binomial
from npreg.likelihoods.gamma import Gamma
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.glm import GLM, Family, LinkedGaussian, OwnFamily
from npreg.likelihoods.inverse_gaussian import InverseGaussian
from npreg.likelihoods.likelihood import Likelihood
from npreg.likelihoods.multinomial import Multinomial
from npreg.likelihoods.negative_binomial import NegativeBinomial
from npreg.likelihoods.ordinal import Ordinal
from npreg.likelihoods.poisson import Poisson
from npreg.likelihoods.quantile import Quantile
from npreg.likelihoods.scaled_t import ScaledT
from npreg.likelihoods.tweedie import Tweedie

#: By name: the likelihood, its own options, and those of statsmodels' family.
FAMILIES: dict[str, tuple[type[GLM], dict[str, Any], dict[str, Any]]] = {
    "gaussian": (LinkedGaussian, {}, {}),
    "binomial": (Binomial, {}, {}),
    "quasibinomial": (Binomial, {"quasi": True}, {}),
    "poisson": (Poisson, {}, {}),
    "quasipoisson": (Poisson, {"quasi": True}, {}),
    "negative_binomial": (NegativeBinomial, {"estimates": True}, {"alpha": 1.0}),
    "gamma": (Gamma, {}, {}),
    "inverse_gaussian": (InverseGaussian, {}, {}),
    "tweedie": (Tweedie, {"estimates": True}, {"var_power": 1.5}),
    "beta": (Beta, {"estimates": True}, {}),
    "ordinal": (Ordinal, {}, {}),
    "multinomial": (Multinomial, {}, {}),
    "quantile": (Quantile, {}, {}),
    "t": (ScaledT, {"estimates": True}, {}),
}
_KINDS: list[type[Likelihood]] = [Gaussian, GLM, *(entry[0] for entry in FAMILIES.values())]
BY_KEY = {kind.key: kind for kind in _KINDS}

_SYNONYMS = {"normal": "gaussian", "nb": "negative_binomial", "tw": "tweedie"}

#: Names from R's packages, for which the error shows ours.
_FROM_R = {
    "betar": "family='beta'",
    "scat": "family='t'",
    "ocat": "family='ordinal'",
    "polr": "family='ordinal'",
    "multinom": "family='multinomial'",
    "elf": "family='quantile', and fit(q=)",
    "qgam": "family='quantile', and fit(q=)",
    "gaulss": "fit(variance='s(x)')",
    "negbin": "family='negative_binomial'",
}
_BY_LETTERS = {k.replace("_", ""): FAMILIES[_SYNONYMS.get(k, k)] for k in [*FAMILIES, *_SYNONYMS]}

#: statsmodels' classes, by name.
LINKS = {
    "identity": "Identity",
    "log": "Log",
    "logit": "Logit",
    "probit": "Probit",
    "cloglog": "CLogLog",
    "loglog": "LogLog",
    "cauchit": "Cauchy",
    "sqrt": "Sqrt",
    "inverse": "InversePower",
    "inverse_squared": "InverseSquared",
}


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name.lower()))


def resolve(family: Any, link: Any = None) -> Likelihood:
    if isinstance(family, type) and family.__module__.startswith("statsmodels."):
        family = family.__name__
    if isinstance(family, Family) and link is None:  # as a fit's own is
        family, link = family
    if family is not None and not isinstance(family, str):
        if link is not None:
            raise ValueError("link= goes with a family's name; a family object has its own link")
        return of_family(copy.deepcopy(family))
    entry = _BY_LETTERS.get(_letters(family or "gaussian"))
    if entry is None:
        raise _unknown(family)
    kind, options, family_options = entry
    if kind is LinkedGaussian and link is None:
        return Gaussian()
    if issubclass(kind, OwnFamily):
        own = _link(kind.links[0] if link is None else link, kind.title, kind.links)
        return kind(family=Family(kind.key, own), **options)
    from statsmodels.genmod import families

    make = getattr(families, kind.family_class)
    bases = tuple(make.links)
    names = [k for k, title in LINKS.items() if issubclass(getattr(families.links, title), bases)]
    if link is not None and not isinstance(link, families.links.Link):
        link = _link(link, make.__name__, names)
    return of_family(make(link=link, **family_options), **options)


def _link(link: Any, family: str, allowed: Sequence[str]) -> Any:
    from statsmodels.genmod.families import links

    given = _letters(link if isinstance(link, str) else type(link).__name__)
    for name in allowed:
        if given in (_letters(name), _letters(LINKS[name])):
            return getattr(links, LINKS[name])()
    names = ", ".join(map(repr, allowed))
    raise ValueError(f"the link of the {family} family must be one of {names}; not {link!r}")


def of_family(family: Any, **options: Any) -> Likelihood:
    """A subclass of one of statsmodels' families is that family."""
    from statsmodels.genmod import families

    if not isinstance(family, families.Family):
        raise _unknown(family)
    kinds = (entry[0] for entry in FAMILIES.values() if entry[0].is_exponential)
    kind = next((k for k in kinds if isinstance(family, getattr(families, k.family_class))), GLM)
    if kind is LinkedGaussian and isinstance(family.link, families.links.Identity):
        return Gaussian()
    if kind is Binomial:
        family.n = 1  # a GLM that used this object may have left its own trials in it
    return kind(family=family, **options)


def _unknown(family: Any) -> ValueError:
    if ours := _FROM_R.get(_letters(str(family).partition("(")[0])):
        return ValueError(f"family={family!r} is R's spelling; write {ours}")
    names = ", ".join(map(repr, FAMILIES))
    return ValueError(f"family must be a statsmodels family or one of {names}; not {family!r}")
