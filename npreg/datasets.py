"""The bundled data sets."""

from pathlib import Path

import pandas as pd

_INSTALLED = Path(__file__).parent / "_data"
_FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parent.parent / "datasets"


def names() -> list[str]:
    """The names of the bundled data sets.

    Examples
    --------
    >>> import npreg
    >>> npreg.datasets.names()
    ['airquality', 'co2', 'ethanol', 'kyphosis', 'mcycle']
    """
    return sorted(path.stem for path in _FOLDER.glob("*.csv"))


def load(name: str) -> pd.DataFrame:
    """A fresh copy of a bundled data set.

    Parameters
    ----------
    name : str
        One of `names`.

    Examples
    --------
    >>> import npreg
    >>> npreg.datasets.load("mcycle").shape
    (133, 2)
    """
    return pd.read_csv(_path(name, ".csv"), parse_dates=["date"] if name == "co2" else False)


def describe(name: str) -> str:
    """What a data set holds, in which units, from which source and on what terms.

    Parameters
    ----------
    name : str
        One of `names`.

    Examples
    --------
    >>> import npreg
    >>> print(npreg.datasets.describe("mcycle"))
    Head acceleration in a simulated motorcycle crash...
    """
    return _path(name, ".txt").read_text(encoding="utf-8")


def _path(name: str, suffix: str) -> Path:
    if name not in names():
        raise ValueError(f"there is no data set {name!r}; the choices are {', '.join(names())}")
    return _FOLDER / (name + suffix)
