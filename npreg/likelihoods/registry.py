"""From what a user gives as family= and link= to a likelihood. statsmodels loads on first use."""

import copy
from typing import Any

from npreg.likelihoods.binomial import Binomial
from npreg.likelihoods.gamma import Gamma
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.glm import GLM, LinkedGaussian
from npreg.likelihoods.inverse_gaussian import InverseGaussian
from npreg.likelihoods.likelihood import Likelihood
from npreg.likelihoods.negative_binomial import NegativeBinomial
from npreg.likelihoods.poisson import Poisson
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
}
_KINDS: list[type[Likelihood]] = [Gaussian, GLM, *(entry[0] for entry in FAMILIES.values())]
BY_KEY = {kind.key: kind for kind in _KINDS}

_SYNONYMS = {"normal": "gaussian", "nb": "negative_binomial", "tw": "tweedie"}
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
    from statsmodels.genmod import families

    make = getattr(families, kind.family_class)
    return of_family(make(link=_link(link, make), **family_options), **options)


def _link(link: Any, family_class: Any) -> Any:
    from statsmodels.genmod.families import links

    if link is None or isinstance(link, links.Link):
        return link
    allowed = {
        name: getattr(links, title)
        for name, title in LINKS.items()
        if issubclass(getattr(links, title), tuple(family_class.links))
    }
    for name, make in allowed.items():
        if isinstance(link, str) and _letters(link) in (_letters(name), _letters(LINKS[name])):
            return make()
    raise ValueError(
        f"the link of a {family_class.__name__} model must be one of "
        f"{', '.join(map(repr, allowed))}; not {link!r}"
    )


def of_family(family: Any, **options: Any) -> Likelihood:
    """A subclass of one of statsmodels' families is that family."""
    from statsmodels.genmod import families

    if not isinstance(family, families.Family):
        raise _unknown(family)
    kinds = (entry[0] for entry in FAMILIES.values())
    kind = next((k for k in kinds if isinstance(family, getattr(families, k.family_class))), GLM)
    if kind is LinkedGaussian and isinstance(family.link, families.links.Identity):
        return Gaussian()
    if kind is Binomial:
        family.n = 1  # a GLM that used this object may have left its own trials in it
    return kind(family=family, **options)


def _unknown(family: Any) -> ValueError:
    names = ", ".join(map(repr, FAMILIES))
    return ValueError(f"family must be a statsmodels family or one of {names}; not {family!r}")
