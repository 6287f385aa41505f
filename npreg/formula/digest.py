"""Some rows that stand for all those of a Dask DataFrame: a seeded uniform sample, and witnesses
of every level and of the ends of every range. A formula that is learned on them holds for all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from npreg import limits
from npreg.arrays import Array
from npreg.formula.values import Values

#: A partition offers this many times its even share of the sample, and at least a fifth of it.
_SPARE, _LEAST_SHARE = 8, 0.2

_SEED, _PARTITION_BITS = 20_270_104, 40


@dataclass(frozen=True, eq=False)
class Digest:
    """A row's identity is its partition's number and then its place there."""

    rows: pd.DataFrame
    identities: Array  # of those, in order
    tickets: Array  # a uniform draw for each; infinite for a mere witness
    limit: float  # every row of the data that has a lower ticket is here
    witnesses: pd.DataFrame  # for each `fact`, the `identity` of the row with the least `rank`

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        used: Array,
        number: int,
        partitions: int,
        ranges: Sequence[Values],
        levels: Sequence[Sequence[Values]],
    ) -> Digest:
        """The values are those of the `used` rows. Each set of `levels` is witnessed in every
        combination that occurs."""
        random, count, size = np.random.default_rng([_SEED, number]), len(used), limits.SAMPLE_ROWS
        offered = min(count, size, int(size * max(_SPARE / partitions, _LEAST_SHARE)))
        # The least of `count` uniform draws are sums of exponential gaps (Renyi 1953).
        least = np.cumsum(random.standard_exponential(offered) / (count - np.arange(offered)))
        drawn = random.choice(count, offered, replace=False)
        facts = [*_ends(ranges), *_firsts(levels)]
        places, labels, ranks = (np.concatenate(own) for own in zip(*facts))
        kinds = np.repeat(np.arange(len(facts), dtype=np.uint64), [len(own[0]) for own in facts])
        kept, first = np.union1d(drawn, places), number << _PARTITION_BITS
        tickets = np.full(len(kept), np.inf)
        tickets[kept.searchsorted(drawn)] = least
        witnesses = pd.DataFrame(
            {"fact": labels + kinds, "rank": ranks, "identity": first + places}
        )
        limit = least[-1] if offered < count else np.finfo(float).max
        return cls(table.take(used[kept]), first + kept, tickets, limit, witnesses)

    def __radd__(self, nothing: int) -> Digest:
        return self

    def __add__(self, other: Digest | int) -> Digest:
        if isinstance(other, int):  # a partition with no usable row
            return self
        witnesses = pd.concat([self.witnesses, other.witnesses])
        witnesses = witnesses.sort_values("rank", kind="stable").drop_duplicates("fact")
        identities, tickets = (
            np.r_[self.identities, other.identities],
            np.r_[self.tickets, other.tickets],
        )
        limit, size = min(self.limit, other.limit), limits.SAMPLE_ROWS
        if len(tickets) > size:
            limit = min(limit, np.partition(tickets, size - 1)[size - 1])
        is_kept = tickets <= limit
        is_kept[identities.searchsorted(witnesses["identity"])] = True
        rows = _stacked(self.rows, other.rows)
        return Digest(rows[is_kept], identities[is_kept], tickets[is_kept], limit, witnesses)


def _stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Categories keep their order if one side has them all. Otherwise each partition has only its
    own, and they are sorted, as pandas would have sorted them."""
    types = {}
    for name, mine in first.select_dtypes("category").dtypes.items():
        shorter, longer = sorted([mine.categories, second[name].cat.categories], key=len)
        levels = longer if shorter.isin(longer).all() else longer.union(shorter)
        types[name] = pd.CategoricalDtype(levels, mine.ordered)
    return pd.concat([first.astype(types), second.astype(types)])


def _ends(ranges: Sequence[Values]) -> Iterator[tuple[Array, Array, Array]]:
    """For each fact: its rows, their labels and their ranks."""
    for values in ranges:
        lines = [values.data]
        if values.kind == "date":  # the coding also asks whether all are midnights
            dates = values.data
            seconds = (dates - pd.Timestamp(0, tz=dates.tz and "UTC").as_unit("s")).total_seconds()
            lines = [np.asarray(seconds), 1.0 * (dates == dates.normalize())]
        for line in lines:
            for sign, place in ((1, line.argmin()), (-1, line.argmax())):
                yield np.array([place]), np.zeros(1, np.uint64), sign * line[[place]]


def _firsts(levels: Sequence[Sequence[Values]]) -> Iterator[tuple[Array, Array, Array]]:
    for factors in levels:
        codes = factors[0].data
        for values in factors[1:]:
            codes = pd.factorize(codes * len(values.levels) + values.data)[0]
        firsts = np.full(codes.max() + 1, -1)
        firsts[codes[::-1]] = np.arange(len(codes))[::-1]
        places = firsts[firsts >= 0]
        labels = pd.DataFrame(dict(enumerate(own.levels[own.data[places]] for own in factors)))
        yield places, pd.util.hash_pandas_object(labels, index=False).to_numpy(), 0.0 * places
