"""Format 1: a fit as plain data. The field names are spelled out, so that classes can change.

It holds the clean rows, the formula's learned state, the chosen smoothing, and the last weighted
least-squares problem. Loading solves that problem again; nothing is searched or iterated.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from npreg.fitting import families
from npreg.fitting.estimate import Fit, Report, assemble
from npreg.fitting.problem import Problem, Timeline
from npreg.fitting.search import Trace
from npreg.formula.coding import Coding
from npreg.formula.expression import Expression
from npreg.formula.frame import Frame
from npreg.formula.recipe import Recipe
from npreg.terms.options import LocalOptions, Smooth, SplineOptions
from npreg.terms.parametric import ParametricPart, ParametricTerm

_FIELDS = {
    Coding: "kind levels origin zone is_calendar is_ordered",
    ParametricTerm: "label names factors level_counts numerics coding centres",
    SplineOptions: "predictors K degree p knots period lam df select log_lam by",
    LocalOptions: "predictors nearest width degree kernels df select exact robust normalize",
    Report: "criterion converged search_converged separated rough distinct_rows requantiled",
    Trace: "label parameter criterion values edfs scores chosen",
    Timeline: "order steps name",
    Recipe: "formula response weights_column offset_column",
    Frame: "index rows_given positions columns y weights offset modelled_level",
}
_LINK_PARAMETERS = {"Power": "power", "NegativeBinomial": "alpha"}
_FAMILY_PARAMETERS = {"NegativeBinomial": "alpha", "Tweedie": "var_power"}


def _record(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in _FIELDS[type(value)].split()}


def to_plain(frame: Frame, fit: Fit, traces: Sequence[Trace]) -> dict[str, Any]:
    recipe, held, working = frame.recipe, fit.held, fit.smoother.working
    return {
        "frame": _record(frame),
        "recipe": _record(recipe),
        "expressions": {key: value.state() for key, value in recipe.expressions.items()},
        "codings": {key: _record(value) for key, value in recipe.codings.items()},
        "parametric": [_record(term) for term in frame.parametric.terms],
        "uncentre": frame.parametric.uncentre,
        "smooths": [_smooth(term) for term in fit.written.smooths],
        "held_smooths": [_smooth(term) for term in held.smooths],
        "family": _family(held.family),
        "estimates_alpha": fit.written.estimates_alpha,
        "timeline": held.timeline and _record(held.timeline),
        "rho": [fit.written.rho, held.rho],
        "weights": held.weights,
        "working": [working.weights, working.response],
        "traces": list(map(_record, traces)),
        "report": _record(fit.report),
    }


def from_plain(plain: dict[str, Any]) -> tuple[Frame, Fit]:
    recipe = Recipe(
        expressions={
            key: Expression.restore(key, *value) for key, value in plain["expressions"].items()
        },
        codings={key: Coding(**value) for key, value in plain["codings"].items()},
        **plain["recipe"],
    )
    parametric = ParametricPart(
        tuple(ParametricTerm(**t) for t in plain["parametric"]), plain["uncentre"]
    )
    smooths = tuple(map(_read_smooth, plain["smooths"]))
    frame = Frame(recipe=recipe, parametric=parametric, smooths=smooths, **plain["frame"])
    written = Problem(
        frame.columns,
        frame.y,
        plain["weights"],
        frame.offset,
        parametric,
        smooths,
        _read_family(plain["family"]),
        plain["estimates_alpha"],
        plain["timeline"] and Timeline(**plain["timeline"]),
        plain["rho"][0],
    )
    held_smooths = tuple(map(_read_smooth, plain["held_smooths"]))
    held = replace(written, smooths=held_smooths, estimates_alpha=False, rho=plain["rho"][1])
    traces = [Trace(**trace) for trace in plain["traces"]]
    smoother = assemble(held, held.working(*plain["working"]))
    return frame, Fit(written, held, smoother, traces.copy, Report(**plain["report"]))


def _smooth(term: Smooth[Any]) -> dict[str, Any]:
    kind = "spline" if isinstance(term.options, SplineOptions) else "local"
    return {
        "label": term.label,
        "levels": term.levels,
        "written": term.written,
        kind: _record(term.options),
    }


def _read_smooth(plain: dict[str, Any]) -> Smooth[Any]:
    options: Any = (
        SplineOptions(**plain["spline"]) if "spline" in plain else LocalOptions(**plain["local"])
    )
    return Smooth(plain["label"], options, plain["levels"], plain["written"])


def _family(family: Any) -> Any:
    """By name if it is one of statsmodels' own; otherwise as it is, which only pickle can take."""
    if family is None or not all(
        type(x).__module__.startswith("statsmodels.") for x in (family, family.link)
    ):
        return family
    name, link = families.name(family), type(family.link).__name__
    if link == "CDFLink":
        return family
    return {
        "name": name,
        "options": {key: getattr(family, key) for key in _FAMILY_PARAMETERS.get(name, "").split()},
        "link": link,
        "link_options": {
            key: getattr(family.link, key) for key in _LINK_PARAMETERS.get(link, "").split()
        },
    }


def _read_family(plain: Any) -> Any:
    if not isinstance(plain, dict):
        return plain
    from statsmodels.genmod import families as library

    link = getattr(library.links, plain["link"])(**plain["link_options"])
    return getattr(library, plain["name"])(link=link, **plain["options"])
