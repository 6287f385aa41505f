"""The levels of a categorical response."""

import numpy as np

from npreg.formula.coding import Coding
from npreg.formula.values import Values
from npreg.limits import MAX_RESPONSE_LEVELS

CATEGORICAL = ("ordinal", "multinomial")


def outcome_coding(key: str, values: Values, coding: Coding, is_ordered: bool) -> Coding:
    """Numbers are their own levels. Words have an order only if someone gave them one."""
    levels = coding.levels
    if coding.kind == "number":
        found = np.unique(values.data)
        levels = tuple((found if (found % 1).any() else found.astype(int)).tolist())
    elif coding.kind != "category":
        raise ValueError(f"the response {key} holds {coding.kind}s, and not levels")
    shown = ", ".join(map(repr, levels[:6])) + ", ..." * (len(levels) > 6)
    if not 2 <= len(levels) <= MAX_RESPONSE_LEVELS:
        raise ValueError(
            f"a categorical response needs 2 to {MAX_RESPONSE_LEVELS} levels; {key} has "
            f"{len(levels):,}: {shown}"
        )
    if coding.kind == "category" and len(np.unique(values.data)) < len(levels):
        unseen = next(k for k in levels if k not in values.levels[np.unique(values.data)])
        raise ValueError(f"no row has {key} at the level {unseen!r}; leave it out of levels=")
    is_given = coding.is_ordered or getattr(values.factor, "levels", None) is not None
    is_alphabetical = all(isinstance(k, str) for k in levels) and list(levels) == sorted(levels)
    if is_ordered and is_alphabetical and len(levels) > 2 and not is_given:
        raise ValueError(
            f"the levels of {key} have no order but the alphabet's: {shown}. Give it, from low to "
            "high, as in C(y, levels=['low', 'middle', 'high']), or in an ordered Categorical"
        )
    return Coding("category", levels, is_ordered=is_ordered or coding.is_ordered)
