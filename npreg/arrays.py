"""Type names for the arrays that pass between the layers."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

#: Clean values by the text of their expression: floats or level codes, with rows on the last axis.
Columns: TypeAlias = dict[str, Array]
