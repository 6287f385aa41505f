"""What the engine asks of a term."""

from typing import Protocol

from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Block
from npreg.terms.query import PartialDerivative, Query


class Term(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def size(self) -> int:
        """The number of its columns in the design."""

    @property
    def slots(self) -> int:
        """The most entries that one row has."""

    def rows(self, query: Query, derivative: PartialDerivative) -> Rows | None:
        """Its columns, or a derivative of them, at the points; None if they are all 0."""

    def blocks(self, start: int) -> list[Block]:
        """Its penalties and constraints, if its columns begin at `start`."""
