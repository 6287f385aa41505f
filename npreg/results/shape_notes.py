"""What the summary says of curves with a shape."""

from __future__ import annotations

from collections.abc import Iterator

from npreg.inference.shape_checks import CLEAR
from npreg.inference.shaped_bands import link_direction
from npreg.inference.statistics import Statistics
from npreg.terms.shapes import signs

#: An edf this small is none.
_NO_EDF = 0.05


def is_held_by_shape(statistics: Statistics, label: str) -> bool:
    """Whether the shapes have taken any of the freedom that a curve's penalties left it."""
    binding = block.solution.binding if (block := statistics.smoother.block) else None
    return binding is not None and binding.lost.get(label, 0) > _NO_EDF


def notes(statistics: Statistics, contradicted: list[str]) -> Iterator[str]:
    for term in statistics.problem.shaped:
        shape, has_slope = " and ".join(term.options.shape), 1 not in signs(term.options.shape)
        for label in term.curves:
            edf, form = statistics.smoother.curves[label].edf, ("flat", "straight")[has_slope]
            is_plain = edf < has_slope + _NO_EDF and is_held_by_shape(statistics, label)
            if label in contradicted:
                yield (
                    f"The data contradict the shape of {label} (p < {CLEAR}). Held to be {shape}, "
                    f"it {f'is {form} and ' * is_plain}misses a clear pattern, so its bands and "
                    "test mislead. Compare it with the fit without shape=."
                )
            elif is_plain:
                yield f"{label} is {form}: no other curve that is {shape} fits the data better."


def link_messages(statistics: Statistics) -> list[str]:
    return [
        f"{term.label} is {term.options.shape[0]} on the scale of the "
        f"{statistics.likelihood.link_name} link, so the mean goes the other way. With link='log' "
        "they would agree."
        for term in statistics.problem.shaped
        if 1 in signs(term.options.shape) and link_direction(statistics.likelihood) < 0
    ]
