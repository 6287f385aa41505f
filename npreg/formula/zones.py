"""Time zones by name, and which cycles keep to their clocks."""

import datetime
import math
import re
from contextlib import suppress
from typing import Any

import pandas as pd

#: In days. The hour by which clocks change is lost in a longer cycle, and leaves a shorter alone.
_SHORTEST_CYCLE, _LONGEST_CYCLE = 1 / 24, 28


def zone_name(zone: Any) -> str | None:
    """A name that pandas reads as this zone, whichever library made it, if there is one."""
    text = getattr(zone, "key", None) or str(zone)
    if (offset := zone.utcoffset(None)) is not None:
        # The zone's own label, such as "PDT" or "CET", may be unknown or stand for other rules.
        text = str(datetime.timezone(offset))
    return readable_zone(text)


def readable_zone(text: str) -> str | None:
    """The same for the text of a zone, as format 1 stored it."""
    if match := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)", text):
        text = str(datetime.timezone(datetime.timedelta(seconds=int(match[1]))))
    name = re.sub(r"^tzfile\('(.*zoneinfo/)?(.*)'\)$", r"\2", text).replace("tzutc()", "UTC")
    with suppress(KeyError, ValueError, OSError):
        pd.Timestamp(0, tz=name)
        return name
    return None


def feels_clock_changes(period: float) -> bool:
    return _SHORTEST_CYCLE < period <= _LONGEST_CYCLE


def follows_the_clock(period: float) -> bool:
    """Whether a cycle of so many days is one of civil life, such as a shift, a day or a week."""
    ratio = max(period, 1 / period)
    return feels_clock_changes(period) and math.isclose(ratio, round(ratio))
