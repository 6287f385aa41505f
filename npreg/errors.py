"""The warnings and errors that npreg issues."""

import sys
import warnings
from pathlib import Path


class SingularError(ValueError):
    """The data cannot tell the terms of a model apart."""


class NpregWarning(UserWarning):
    """Base class of every npreg warning.

    Examples
    --------
    >>> import warnings
    >>> import npreg
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", npreg.NpregWarning)
    """


class ConvergenceWarning(NpregWarning):
    """An iteration stopped before it had converged."""


class SelectionWarning(NpregWarning):
    """The search for the smoothing ended at the rough end of its range."""


class RankWarning(NpregWarning):
    """The data do not identify a coefficient, or the degree of a local polynomial was lowered."""


class EmptyWindowWarning(NpregWarning):
    """A local fit has no data in its window, so that the estimate is NaN."""


class ExtrapolationWarning(NpregWarning):
    """A smooth term was evaluated outside the range of its data."""


class LevelWarning(NpregWarning):
    """Levels of a factor differ only in case, spacing or encoding, and are fitted apart."""


class LinkWarning(NpregWarning):
    """The link gives no valid mean at a prediction, which is NaN; or it reverses a shape."""


class SeparationWarning(NpregWarning):
    """Some outcomes are predicted perfectly, so that estimates run off to infinity."""


def warn(category: type[NpregWarning], messages: list[str]) -> None:
    """Issue the messages, if any, as one warning that points at the user's line."""
    if not messages:
        return
    package = str(Path(__file__).parent)
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and (
        frame.f_code.co_filename.startswith(package)
        or frame.f_globals.get("__name__") == "functools"
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(" ".join(dict.fromkeys(messages)), category, stacklevel=level)
