"""Reading `cov_kwds`: the clusters of a model's rows, or their order in time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from npreg.data.dependence import Clustering, Dependence
from npreg.formula.frame import Frame
from npreg.formula.table import Table
from npreg.formula.timeline import are_names, labels, time_order
from npreg.terms.validation import flag, is_sequence, whole

_KEYWORDS = {
    "cluster": ("groups", "use_correction"),
    "HAC": ("maxlags", "time", "groups", "use_correction"),
}
_EXAMPLES = {"cluster": "{'groups': 'id'}", "HAC": "{'maxlags': 4}"}


def read_dependence(
    frame: Frame, table: Table | None, cov_type: str, cov_kwds: Any, **beside: Any
) -> Dependence | None:
    """`beside` are fit()'s own groups= and time=, which may stand in for those keywords."""
    if cov_kwds is not None and not isinstance(cov_kwds, Mapping):
        raise ValueError(f"cov_kwds must be a dict, such as {_EXAMPLES['cluster']}")
    if cov_type not in _KEYWORDS:
        if cov_kwds:
            raise ValueError(f"cov_kwds is for cov_type='cluster' or 'HAC', not {cov_type!r}")
        return None
    given, known = {k: v for k, v in beside.items() if v is not None}, _KEYWORDS[cov_type]
    for key, value in (cov_kwds or {}).items():
        if given.setdefault(key, value) is not value:
            raise ValueError(f"{key} is given twice, in cov_kwds and as {key}=")
    if unknown := [key for key in given if key not in known]:
        raise ValueError(f"cov_type={cov_type!r} takes {', '.join(known)}; not {unknown[0]!r}")
    if given.get(known[0]) is None:
        raise ValueError(
            f"cov_type={cov_type!r} needs {known[0]}, as in cov_kwds={_EXAMPLES[cov_type]}"
        )
    is_corrected = flag("use_correction", given.get("use_correction", cov_type == "cluster"))
    if cov_type == "cluster":
        return Dependence(*_clusters(frame, table, given["groups"]), is_corrected)
    if frame.frequencies is not None:
        raise ValueError(
            "cov_type='HAC' needs rows in time, and with freq_weights= they are counts"
        )
    timeline = time_order(frame, table, given.get("time"), given.get("groups"), "cov_type='HAC'")
    longest = np.diff(np.flatnonzero(np.r_[True, np.isinf(timeline.steps), True])).max()
    lags = whole(f"maxlags, in a series of {longest} rows,", given["maxlags"], 0, longest - 1)
    return Dependence((Clustering.along(timeline, lags),), timeline.name, is_corrected, timeline)


def cluster_columns(cov_type: str, cov_kwds: Any, groups: Any) -> list[str]:
    """For a Dask DataFrame, whose clusters can only be named."""
    groups = cov_kwds.get("groups", groups) if isinstance(cov_kwds, Mapping) else groups
    if cov_type != "cluster" or groups is None:
        return []
    names = list(groups) if isinstance(groups, list | tuple) else [groups]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("with a Dask DataFrame, groups must be the names of one or two columns")
    return list(dict.fromkeys(names))


def _clusters(frame: Frame, table: Table | None, groups: Any) -> tuple[tuple[Clustering, ...], str]:
    parts = [groups]
    if isinstance(groups, pd.DataFrame) or hasattr(groups, "get_column"):
        parts = [groups[name] for name in groups.columns]
    elif isinstance(groups, np.ndarray) and groups.ndim == 2:
        parts = list(groups.T)
    elif are_names(groups, frame) or (
        isinstance(groups, list | tuple)
        and len(groups) != frame.rows_given
        and all(isinstance(part, str) or is_sequence(part) for part in groups)
    ):
        parts = list(groups)
    if len(parts) not in (1, 2):
        raise ValueError(f"clusters go one way or two, but groups has {len(parts)} columns")
    names = [p if isinstance(p, str) else str(getattr(p, "name", "") or "groups") for p in parts]
    ways = tuple(Clustering.of(labels(frame, table, part)) for part in parts)
    for name, way in zip(names, ways):
        if way.units < 2:
            raise ValueError(
                f"{name} puts all the model's rows in one cluster, and clustered errors are "
                "estimated from the differences between clusters"
            )
    if Clustering.of(*(way.codes for way in ways)).units == max(way.units for way in ways):
        outer = int(np.argmin([way.units for way in ways]))  # nested clusters add nothing to it
        return (ways[outer],), names[outer]
    return ways, ", ".join(dict.fromkeys(names))
