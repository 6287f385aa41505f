"""Whether an expression will mean on new data what it meant in the fit, found by trying it.

zscore(x) or x.rank() gives a row another value among other rows, and a function of the user's may
change after the fit. Either would move predictions without a sign.
"""

import hashlib
import zlib
from contextlib import suppress
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.expression import Expression, Reader
from npreg.formula.table import Table, spread_rows, take_rows
from npreg.formula.values import Values, evaluate, read
from npreg.formula.variables import data_size

_TOLERANCE = 1e-6  # of the spread of the values; it allows for single precision
_ROUNDING = 1e-12  # of a value itself
_TRIMS = (0.025, 0.05, 0.075, 0.1)  # of the rows, from each end, to see how far a lag reaches
_UNTOUCHED = 0.2  # of the rows, in one run, must then keep their values
_LIBRARIES = {"builtins", "math", "numpy", "pandas", "patsy", "scipy"}  # their functions hold still
_PLAIN_OBJECTS = {"string", "boolean", "date", "datetime", "timedelta"}


def learn_checks(
    expression: Expression, column: Reader, table: Table, values: Values, used: Array | None
) -> None:
    """`values` are the expression's on the whole table, and `used` is a mask of the fit's rows."""
    trial = _Trial(expression, column, table, values, used)
    if trial.depends_on_the_sample():
        expression.fingerprint = table.count, ""
        with suppress(Exception):
            values = evaluate(expression, column, table)
            expression.fingerprint = table.count, _digest(expression, column, table, values)
    elif expression.columns and any(map(_may_change, expression.constants.values())):
        inputs = expression.inputs(lambda name: take_rows(trial.columns[name], trial.few))
        if all(map(_can_be_kept, inputs.values())):
            probe = {name: _without_other_labels(rows) for name, rows in inputs.items()}
            with suppress(Exception):
                expression.probe = probe, _on_probe(expression, probe)


def is_row_by_row(expression: Expression, table: Table) -> bool:
    """Whether each row has the same value among other rows, and in another order."""
    if expression.is_column:
        return True
    values = evaluate(expression, table.__getitem__, table)
    trial = _Trial(expression, table.__getitem__, table, values, None)
    found = (trial.compare(rows)[0] for rows in (trial.few[::-1], trial.few[1::3]) if len(rows))
    return all(len(same) and same.all() for same in found)


def check_new_data(expression: Expression, column: Reader, table: Table, values: Values) -> None:
    code = expression.code
    if expression.fingerprint is not None:
        count, digest = expression.fingerprint
        if table.count < count or digest != _digest(expression, column, table, values, count):
            raise ValueError(
                f"{code} gives each row a value that depends on the other rows, so on new data it "
                "would not mean what it meant in the fit. Compute it as a column first, or write "
                "it with center(), standardize() or a summary such as x.mean() or "
                "g.map(x.groupby(g).mean()), which keep their values from the fit"
            )
    if expression.probe is not None:
        probe, expected = expression.probe
        again = _on_probe(expression, probe)
        if again.shape != expected.shape or not _agree(again, expected, _spread(expected)).all():
            raise ValueError(
                f"{code} no longer gives the values that it gave in the fit: a function in it, or "
                "something that the function reads, has changed. Undo the change, or fit again"
            )


class _Trial:
    """Evaluates an expression on some of the rows, to compare with its values among them all."""

    def __init__(
        self,
        expression: Expression,
        column: Reader,
        table: Table,
        values: Values,
        used: Array | None,
    ) -> None:
        self.expression, self.table, self.values, self.used = expression, table, values, used
        self.columns = {name: column(name) for name in expression.columns}
        self.few = self._telling_rows()
        numbers = _numbers(values.take(self.few))
        self.spread, self.highest = _spread(numbers), self.few[np.argmax(numbers[0])]

    def _telling_rows(self) -> Array:
        """Rows from all over the fit, with the ends and a gap of each numeric column."""
        used = np.arange(self.table.count) if self.used is None else np.flatnonzero(self.used)
        chosen = list(spread_rows(len(used)))
        for column in self.columns.values():
            if isinstance(column, pd.Series) and column.dtype.kind in "iuf":
                x = column.to_numpy(float, na_value=np.nan)
                x = x if self.used is None else x[used]
                ends = x == np.fmin.reduce(x), x == np.fmax.reduce(x)
                chosen += [np.argmax(flags) for flags in (*ends, np.isnan(x))]
        return used[np.unique(chosen)]

    def compare(self, rows: Array) -> tuple[Array, Array]:
        """For each of the rows, whether its value is the same, and whether it is missing."""
        wanted = _numbers(self.values.take(rows))
        try:
            columns = {name: take_rows(column, rows) for name, column in self.columns.items()}
            table = Table(pd.DataFrame(index=self.table.index[rows]))
            mask = None if self.used is None else self.used[rows]
            found = _numbers(evaluate(self.expression, columns.__getitem__, table, mask))
        except Exception:
            found = np.empty(0)
        if found.shape != wanted.shape:
            return np.empty(0, bool), np.empty(0, bool)
        return _agree(found, wanted, self.spread), np.asarray(np.isnan(found).any(axis=0))

    def depends_on_the_sample(self) -> bool:
        few, count = self.few, self.table.count
        # Thirds split up most groups, and one row alone has no rank, range or first level.
        samples = few, few[1::3], np.array([self.highest])
        small = [self.compare(rows) for rows in samples if len(rows)]
        if all(len(same) and same.all() for same, _ in small):
            return False
        shuffled = np.random.default_rng(0).permutation(count)
        # A value that is right or else missing does no harm.
        if all((same | missing).all() for same, missing in small):
            same, missing = self.compare(np.sort(shuffled[: count // 2 + 1]))
            if len(same) and (same | missing).all():
                return False
        return not self._is_lag(shuffled)

    def _is_lag(self, shuffled: Array) -> bool:
        """A lag depends on the order of the rows, but not on rows that are far away."""
        same, _ = self.compare(shuffled)
        if len(same) and same.all():
            return False
        return all(map(self._survives, np.unique(np.ceil(np.multiply(_TRIMS, len(shuffled))))))

    def _survives(self, trimmed: float) -> bool:
        """Whether a long run of rows keeps its values when so many are cut from each end."""
        same, missing = self.compare(np.arange(trimmed, self.table.count - trimmed, dtype=np.intp))
        breaks = np.flatnonzero(np.r_[True, ~same[~missing], True])
        return len(same) > 0 and np.diff(breaks).max() - 1 >= _UNTOUCHED * (~missing).sum()


def _numbers(values: Values) -> Array:
    """Any kind of values as a matrix to compare, with the rows on its last axis."""
    data = values.data
    if values.kind == "date":
        data = (data - pd.Timestamp(0, tz=data.tz and "UTC").as_unit("s")) / pd.Timedelta(days=1)
    elif values.kind == "category":
        codes, places = np.unique(data, return_inverse=True)
        levels = values.levels[codes[codes >= 0]].tolist()
        texts = [str(float(level) if isinstance(level, Real) else level) for level in levels]
        hashes = [zlib.crc32(text.encode(errors="replace")) for text in texts]
        data = np.array([np.nan] * (len(codes) - len(texts)) + hashes)[places]
    return np.atleast_2d(np.asarray(data, dtype=float))


def _spread(numbers: Array) -> float:
    finite = numbers[np.isfinite(numbers)]
    return float(np.median(np.abs(finite - np.median(finite)))) if len(finite) else 0.0


def _agree(found: Array, wanted: Array, spread: float) -> Array:
    close = np.isclose(found, wanted, _ROUNDING, _TOLERANCE * spread, equal_nan=True)
    return np.asarray(close.all(axis=0))


def _digest(
    expression: Expression, column: Reader, table: Table, values: Values, count: int | None = None
) -> str:
    """Of the first rows' inputs and values: new data that begin with the fit's rows are safe."""
    inputs = [column(name) for name in expression.columns]
    parts = [values, *(read(x, expression.code, table) for x in inputs if x.ndim == 1)]
    numbers = np.nan_to_num(np.vstack([_numbers(part)[:, :count] for part in parts]))
    return hashlib.sha256(numbers.tobytes()).hexdigest()


def _may_change(value: Any) -> bool:
    if isinstance(value, np.ufunc) or data_size(value) < np.inf:
        return False
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] not in _LIBRARIES
    return str(getattr(value, "__module__", "")).partition(".")[0] not in _LIBRARIES


def _can_be_kept(rows: Any) -> bool:
    """A table may have columns that the formula does not read, and odd objects cannot be saved."""
    return isinstance(rows, pd.Series) and (
        rows.dtype != object or pd.api.types.infer_dtype(rows) in _PLAIN_OBJECTS
    )


def _without_other_labels(rows: pd.Series) -> pd.Series:
    is_categorical = isinstance(rows.dtype, pd.CategoricalDtype)
    return rows.cat.remove_unused_categories() if is_categorical else rows


def _on_probe(expression: Expression, probe: dict[Any, pd.Series]) -> Array:
    return _numbers(evaluate(expression, probe.__getitem__, Table(probe)))
