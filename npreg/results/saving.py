"""A labelled fit as the content of a saved file, with its rows or with what it needs of them."""

from typing import Any

from npreg.fitting.smoother import Noise
from npreg.inference.likeness import Likeness
from npreg.inference.statistics import Statistics
from npreg.results.labelled import LabelledFit
from npreg.storage import fits, format1


def to_content(fit: LabelledFit, data: bool) -> dict[str, Any]:
    statistics, block = fit.statistics, fit.statistics.smoother.block
    data = data and fit.frame.has_rows
    if not data and statistics.problem.locals:
        raise ValueError(
            f"{statistics.problem.locals[0].label} is a local term, which predicts from the rows "
            "themselves, so it cannot be saved with data=False"
        )
    content = fits.to_plain(fit.frame, statistics.fit, fit.traces, data) | {
        "cov_type": statistics.cov_type,
        "variance_model": fit.variance and to_content(fit.variance, data),
        "reference": fit.reference,
        "likeness": fit.likeness and tuple(fit.likeness),
    }
    if not data:
        assert block is not None
        fit.variance_intervals(0.05)
        content["statistics"] = {name: getattr(statistics, name) for name in statistics.KEPT}
        content["noise"] = statistics.scale, fits.plain_matrix(block.meat(statistics.noise))
        content["findings"] = {name: getattr(fit, name) for name in fit.KEPT}
    return content


def from_content(content: dict[str, Any], version: int) -> LabelledFit:
    variance = content["variance_model"] and from_content(content["variance_model"], version)
    if version == 1:
        frame, fit = format1.from_plain(content)
        reference = float(variance.statistics.mean.mean()) if variance else 1.0
    else:
        frame, fit = fits.from_plain(content, fits.stored_smoother)
        reference = content["reference"]
    statistics = Statistics(fit, content["cov_type"], variance.statistics if variance else None)
    vars(statistics).update(content.get("statistics", {}))
    if "noise" in content:
        statistics.noise = Noise(content["noise"][0], meat=fits.read_matrix(content["noise"][1]))
    labelled = LabelledFit(frame, statistics, variance, reference)
    labelled.likeness = content.get("likeness") and Likeness(*content["likeness"])
    vars(labelled).update(content.get("findings", {}))
    return labelled
