"""Labels and legends, in which the user's text stays literal and long text crowds nothing out."""

import textwrap
from collections.abc import Iterable
from typing import Any

import pandas as pd

#: The characters in a line of an axis' label, and in the name of a level.
_LINE, _NAME = 38, 26


def literal(text: Any) -> str:
    """A pair of dollar signs would otherwise be set as mathematics."""
    return str(text).replace("$", r"\$")


def _cut(text: str, most: int, tail: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1 - tail]}…{text[len(text) - tail :]}"


def wrapped(text: Any) -> str:
    parts = (_cut(part, 3 * _LINE - 10, _LINE) for part in str(text).split("\n"))
    lines = (textwrap.wrap(part, _LINE) if len(part) > _LINE else [part] for part in parts)
    return literal("\n".join(line for part in lines for line in part))


def shortened(levels: Iterable[Any], most: int = _NAME, escape: bool = True) -> list[str]:
    """Cut where they stay distinct: in the middle, at either end, or else after a number."""
    names = ["/".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in levels]
    for tail in (most // 3, 0, most - 1):
        if len(set(short := [_cut(name, most, tail) for name in names])) == len(set(names)):
            break
    else:
        short = [_cut(f"{i + 1}: {name}", most, most // 3) for i, name in enumerate(names)]
    return list(map(literal, short)) if escape else short


def stacked(levels: Iterable[Any], lines: int) -> list[str]:
    """`shortened`, but on up to so many lines."""
    names = shortened(levels, _NAME + (lines - 1) * (_NAME - 6), escape=False)
    return [literal(textwrap.fill(name, _NAME) if len(name) > _NAME else name) for name in names]


def axis_name(values: pd.Series) -> str:
    return f"{values.name} (days)" if values.dtype.kind == "m" else str(values.name)


def label_axes(ax: Any, x: Any, y: Any) -> None:
    ax.set_xlabel(wrapped(x))
    ax.set_ylabel(wrapped(y))


def title(ax: Any, text: Any) -> None:
    ax.set_title(wrapped(text), fontsize="medium")


def entry(label: Any) -> str | None:
    """For a legend, which would drop a label that begins with an underscore."""
    if label is None:
        return None
    return literal(f"\u200b{label}" if str(label).startswith("_") else label)


def legend(ax: Any, **options: Any) -> None:
    if options.get("handles") or ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small", title_fontsize="small", **options)


def slope_name(quantity: str, x: pd.Series, deriv: int) -> str:
    if not deriv:
        return quantity
    name = "slope" if deriv == 1 else f"derivative {deriv}"
    return f"{name} of {quantity}" + ", per day" * (x.dtype.kind in "mM")


def value(given: Any) -> str:
    """A number without its rounding, and a date without its midnight."""
    return f"{given:.6g}" if isinstance(given, float) else str(given).removesuffix(" 00:00:00")
