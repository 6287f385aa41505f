"""What the engine asks of a term."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol

from npreg.arrays import Array, Columns
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Block
from npreg.terms.query import PartialDerivative, Query


class Grouping(NamedTuple):
    """A term's columns are equal runs, and a row uses only the run of its own level."""

    key: Hashable  # the same for terms whose rows have the same levels
    levels: Array  # of each run
    at: Callable[[Columns], Array]  # the level of each row


class Term(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def size(self) -> int:
        """The number of its columns in the design."""

    @property
    def slots(self) -> int:
        """The most entries that one row has."""

    @property
    def grouping(self) -> Grouping | None: ...

    def rows(self, query: Query, derivative: PartialDerivative) -> Rows | None:
        """Its columns, or a derivative of them, at the points; None if they are all 0."""

    def blocks(self, start: int) -> list[Block]:
        """Its penalties and constraints, if its columns begin at `start`."""
