"""The columns that a formula leaves out, and that could name groups of its rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from npreg.formula.frame import Frame
from npreg.formula.table import Table
from npreg.inference.likeness import Labels

#: To keep the summary quick, so many of the first rows and columns are looked at, and of those
#: columns, so many that could be labels.
_MOST_ROWS, _MOST_COLUMNS, _MOST_FACTORS = 100_000, 500, 40


def unused_factors(frame: Frame, table: Table) -> Iterator[Labels]:
    recipe, found = frame.recipe, 0
    used = {name for expression in recipe.expressions.values() for name in expression.columns}
    used |= {recipe.weights_column, recipe.offset_column, recipe.exposure_column}
    rows = slice(_MOST_ROWS) if frame.positions is None else frame.positions[:_MOST_ROWS]
    for name in table.names[:_MOST_COLUMNS]:
        if name in used or found == _MOST_FACTORS:
            continue
        try:
            column = table[name].iloc[rows]
            if column.dtype.kind == "f" and np.modf(column.dropna().to_numpy(float))[0].any():
                continue
            codes, _ = pd.factorize(column, sort=column.dtype.kind in "iufmM")
        except (ValueError, TypeError, AttributeError):  # the model had no need to read it
            continue
        found += 1
        spelling = name if str(name).isidentifier() else f"Q({name!r})"
        yield Labels(spelling, np.asarray(codes), column.dtype.kind in "iufmM")
