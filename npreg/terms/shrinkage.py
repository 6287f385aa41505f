"""What lets a smooth vanish: one more penalty, on all that its own leave free but the constant
(Marra and Wood 2011, CSDA 55)."""

from dataclasses import replace
from typing import Any

from npreg.terms.options import LocalOptions, Smooth


def with_shrinkage(smooths: tuple[Smooth[Any], ...], shrink: bool) -> tuple[Smooth[Any], ...]:
    """Random effects have no free part, and stay as they are."""
    for term in (term for term in smooths if shrink and not term.groups):
        if isinstance(term.options, LocalOptions):
            raise ValueError(
                f"shrink=True works on a penalty, and the local term {term.label} has none; write "
                f"{'s' if len(term.options.predictors) == 1 else 'te'}() in its place"
            )
        for name in ("lam", "df", "log_lam"):
            if getattr(term.options, name) is not None:
                raise ValueError(
                    f"shrink=True lets every smooth vanish, but {name}= holds the smoothing of "
                    f"{term.label}; give only one"
                )
    return tuple(
        t if t.groups or t.shrinks == shrink else replace(t, shrinks=shrink) for t in smooths
    )
