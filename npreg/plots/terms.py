"""Which panels a fit has, and what draws each."""

import warnings
from dataclasses import replace
from typing import Any

from npreg.errors import NpregWarning
from npreg.plots import factors, marks, text
from npreg.plots.curves import draw_curve, draw_levels
from npreg.plots.levels import draw_curves, draw_effects
from npreg.plots.options import Options, has_levels
from npreg.plots.panels import make_room, panels
from npreg.plots.surfaces import Surface
from npreg.plots.term import Term

_MOST_PANELS = 12  # for the levels of one term, beyond which their curves share a panel
_DRAW = {"curve": draw_curve, "levels": draw_levels, "curves": draw_curves, "effects": draw_effects}


def plot_terms(results: Any, chosen: str | None, options: Options, ax: Any) -> Any:
    if chosen is None and _matching(results, options.label):
        chosen, options = options.label, replace(options, label=None)
    is_single = chosen is None and results.predictors.shape[1] == 1 and not options.exponentiate
    if is_single and has_levels(results.family) and not (options.residuals or options.obs):
        asked = {
            k: getattr(options, k) for k in ("deriv", "alpha", "simultaneous", "color", "label")
        }
        return results.plot_effect(results.predictors.columns[0], ax=ax, **asked)
    labels = _labels(results, chosen)
    crowds = _crowds(results, labels)
    shared = {term.label: name for name, terms in crowds.items() for term in terms}
    labels = list(dict.fromkeys(shared.get(name, name) for name in labels))
    data, is_only = results.predictors, chosen is None and len(labels) == 1
    terms = [Term(results, data, name, crowds.get(name), is_only, options) for name in labels]
    terms = _drawable(terms, options)
    count = len(terms) + options.se * sum(term.kind == "surface" for term in terms)
    levels = (term.x.nunique() for term in terms if term.kind == "levels")
    height = max((factors.height_for(n, count == 1) for n in levels), default=0)
    figure, axes = panels(count, ax, height)
    free, drawn = iter(axes), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NpregWarning)  # gaps in a curve speak for themselves
        for term in terms:
            if term.kind == "surface":
                surface = Surface(term)
                surface.draw(next(free))
                if options.se:
                    surface.draw_errors(next(free))
                continue
            drawn.append(axis := _DRAW[term.kind](term, next(free)))
            if not term.is_whole or options.deriv:
                axis.mark_zero()
            axis.name(term.quantity)
            if options.label is not None:
                text.legend(axis.ax)
    if options.sharey:
        marks.share(drawn)
    if ax is None:
        make_room(figure, axes)
    return figure


def _matching(results: Any, label: str | None) -> list[str]:
    labels = [*results.smooths, *results.parametric_terms]
    return [name for name in labels if name == label or name.startswith(f"{label}[")]


def _labels(results: Any, chosen: str | None) -> list[str]:
    labels = [*results.smooths, *results.parametric_terms]
    if chosen is not None and not _matching(results, chosen):
        raise ValueError(
            f"there is no panel for {chosen!r}; there are {', '.join(map(repr, labels))}"
        )
    if not labels:
        raise ValueError("the model has no term of a single predictor to draw; see plot_effect()")
    return labels if chosen is None else _matching(results, chosen)


def _crowds(results: Any, labels: list[str]) -> dict[str, list[Any]]:
    curves: dict[str, list[Any]] = {}
    for term in filter(None, map(results.smooths.get, labels)):
        if len(term.predictors) == 1:
            curves.setdefault(term.term_label, []).append(term)
    return {name: terms for name, terms in curves.items() if len(terms) > _MOST_PANELS}


def _drawable(terms: list[Term], options: Options) -> list[Term]:
    if options.deriv and not (terms := [t for t in terms if t.kind in ("curve", "curves")]):
        raise ValueError("deriv= needs a curve of one number; see plot_effect(x, deriv=1)")
    if options.se and not any(term.kind == "surface" for term in terms):
        raise ValueError("se=True maps the standard error of a surface, and there is none to draw")
    if options.obs and not (terms[0].is_whole and terms[0].kind in ("curve", "levels")):
        raise ValueError(
            "obs=True needs the whole fit of one predictor, with no offset; "
            "get_prediction(newdata).summary_frame() has the band for any model"
        )
    return terms
