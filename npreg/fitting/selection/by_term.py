"""The search for lambdas when dependent errors give each term a noise scale of its own."""

from collections.abc import Callable

import numpy as np

from npreg.arrays import Array
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.search import Choice, Objective, Search
from npreg.terms.options import Setting

#: The terms take turns until no edf moves by this much, or this often.
_SETTLED, _MOST_TURNS = 0.01, 6


def search_by_term(
    objective: Callable[[Criterion], Objective],
    criterion: Criterion,
    settings: list[Setting],
    start: Array | None,
) -> Choice:
    """No one criterion has all those scales, so each term is chosen with the others held."""
    terms = list(dict.fromkeys(s.term for s in settings if s.is_selected))
    scaled = [term for term in terms if term in criterion.noise_scales]
    if len(terms) == 1 or not scaled:
        own = criterion.for_term(scaled[0]) if scaled else criterion
        return Search(objective(own), settings).run(start)
    is_global = start is None
    if start is None:
        first = Search(objective(criterion.for_term(scaled[0])), settings).run()
        start = np.array([first.values[s.name] for s in settings])
    objectives, choices = {term: objective(criterion.for_term(term)) for term in terms}, {}
    for turn in range(_MOST_TURNS):
        moved = 0.0
        for term, own_objective in objectives.items():
            others = [
                s._replace(held=value, grid=None) if s.is_selected and s.term != term else s
                for s, value in zip(settings, start.tolist())
            ]
            search = Search(own_objective, others)
            choices[term] = choice = search.run(None if is_global and not turn else start)
            before, start = start, np.array([choice.values[s.name] for s in settings])
            curves = {s.curve for s in settings if s.term == term}
            with np.errstate(divide="ignore"):
                edfs = [
                    [own_objective.trace(p, c) for c in curves] for p in np.log([before, start])
                ]
            moved = max(moved, np.ptp(edfs, axis=0).max())
        if moved < _SETTLED:
            break
    return Choice(
        choice.values,
        lambda: [trace for own in choices.values() for trace in own.traces()],
        all(own.converged for own in choices.values()),
        tuple(label for own in choices.values() for label in own.rough),
        choice.objective,
    )
