"""Format 2: a fit as plain data. The field names are spelled out, so that classes can change.

It holds the formula's learned state, the chosen smoothing, and the solution: the coefficients and
their covariance. So loading solves nothing, and the rows are needed only for what concerns them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.data.series import Timeline
from npreg.data.source import InMemory, NoRows, RowSource, Survey
from npreg.fitting.backfitting.additive import Additive, BackfitSmoother
from npreg.fitting.binned import BinnedSmoother
from npreg.fitting.estimate import Fit, Report, estimate, fitter_for, settled
from npreg.fitting.penalised import design_and_solver, penalised_term
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.problem import Problem
from npreg.fitting.selection.search import Choice, Trace
from npreg.fitting.smoother import Smoother
from npreg.formula.coding import Coding
from npreg.formula.expression import Expression
from npreg.formula.frame import Frame
from npreg.formula.recipe import Recipe
from npreg.likelihoods.glm import Family
from npreg.likelihoods.likelihood import Likelihood
from npreg.likelihoods.registry import BY_KEY
from npreg.linalg.banded import banded_posterior
from npreg.linalg.covariance import Band, Covariance, Matrix
from npreg.linalg.grouped import Arrow, Layout, LowRank
from npreg.linalg.solver import Binding, Freedom, Solution, Solver
from npreg.terms.options import LocalOptions, RandomOptions, Smooth, SplineOptions
from npreg.terms.parametric import ParametricPart, ParametricTerm


@dataclass(frozen=True, eq=False)
class StoredSolution:
    coefficients: Array
    gram: Matrix
    posterior: Covariance
    band_factor: Array | None
    edf: float
    reference_df: float
    curves: dict[str, Freedom]
    means: Array | None
    dropped: dict[str, Array]
    aliased: list[str]
    concurvity: dict[str, float]
    binding: Binding | None


_FIELDS = {
    Coding: "kind levels origin zone is_calendar is_ordered is_open",
    ParametricTerm: "label names factors level_counts numerics coding centres predictor",
    Smooth: "label levels written has_reference main_effects by_origin predictor shrinks",
    SplineOptions: "predictors K degree p knots period lam df select log_lam by adaptive stiffness "
    "shape is_interaction is_isotropic plate",
    RandomOptions: "predictors K degree p knots period lam df select log_lam by "
    "groups counts cells",
    LocalOptions: "predictors nearest width degree kernels df select exact robust normalize "
    "by k grid",
    Report: "criterion converged search_converged separated rough distinct_rows "
    "requantiled separated_levels",
    Trace: "label parameter criterion values edfs scores chosen",
    Timeline: "order steps name",
    Recipe: "formula response weights_column offset_column exposure_column",
    Frame: "index rows_given positions columns y weights offset modelled_level "
    "log_exposure frequencies",
    Survey: "rows observations weight mean mean_offset has_offset y_bounds bounds",
    Arrow: "blocks cross corner positions",
    LowRank: "blocks left right positions",
    Working: "weights response",
    Chunk: "columns y weights frequencies",
    StoredSolution: "coefficients band_factor edf reference_df curves means dropped "
    "aliased concurvity",
}
_OPTIONS: dict[str, Any] = {"spline": SplineOptions, "random": RandomOptions, "local": LocalOptions}
_LINK_PARAMETERS = {"Power": "power", "NegativeBinomial": "alpha"}
_FAMILY_PARAMETERS = {"NegativeBinomial": "alpha", "Tweedie": "var_power eql"}


def _record(value: Any, kind: type | None = None) -> dict[str, Any]:
    return {name: getattr(value, name) for name in _FIELDS[kind or type(value)].split()}


def to_plain(frame: Frame, fit: Fit, traces: Sequence[Trace], data: bool) -> dict[str, Any]:
    recipe, held, smoother, block = frame.recipe, fit.held, fit.smoother, fit.smoother.block
    plain: dict[str, Any] = {
        "frame": _record(frame if data else frame.emptied()),
        "recipe": _record(recipe),
        "expressions": {key: value.state(data) for key, value in recipe.expressions.items()},
        "codings": {key: _record(value) for key, value in recipe.codings.items()},
        "parametric": list(map(_record, frame.parametric.terms)),
        "uncentre": frame.parametric.uncentre,
        "predictors": frame.parametric.predictors,
        "smooths": list(map(_smooth, fit.written.smooths)),
        "held_smooths": list(map(_smooth, held.smooths)),
        "likelihoods": [_likelihood(problem.likelihood) for problem in (fit.written, held)],
        "traces": list(map(_record, traces)),
        "report": _record(fit.report),
        "solution": block and _solution(block.solution) | _shape(block.solver),
    }
    if isinstance(smoother, BinnedSmoother):
        plain["cells"] = _record(smoother.cells.held.rows.whole)
    if not data:
        survey = held.rows.survey
        smoothed = {key: survey.bounds[key] for t in held.smooths for key in t.options.predictors}
        return plain | {"survey": _record(survey._replace(y_bounds=(0, 0), bounds=smoothed))}
    whole = held.rows.whole
    plain["timeline"] = whole.timeline and _record(whole.timeline)
    plain["weights"] = None if held.rows is fit.written.rows else whole.weights
    if held.locals:
        plain["working"] = _record(smoother.working)
    if isinstance(smoother, BackfitSmoother):
        plain["backfit"] = smoother.parts, smoother.converged
    return plain


def _shape(solver: Solver) -> dict[str, Any]:
    layout = getattr(solver, "layout", None)
    return {"reach": getattr(solver, "reach", None), "layout": layout and tuple(layout)}


def from_plain(
    plain: dict[str, Any], smoother_of: Callable[[dict[str, Any], Problem], Smoother]
) -> tuple[Frame, Fit]:
    expressions = {k: Expression.restore(k, *state) for k, state in plain["expressions"].items()}
    codings = {key: Coding(**value) for key, value in plain["codings"].items()}
    recipe = Recipe(expressions=expressions, codings=codings, **plain["recipe"])
    terms = tuple(ParametricTerm(**term) for term in plain["parametric"])
    parametric = ParametricPart(terms, plain["uncentre"], plain.get("predictors", 0))
    smooths = _read_smooths(plain["smooths"])
    frame = Frame(recipe=recipe, parametric=parametric, smooths=smooths, **plain["frame"])
    rows: RowSource
    if "survey" in plain:
        rows = NoRows(Survey(**plain["survey"]))
    else:
        rows = InMemory(frame.chunk(plain["timeline"] and Timeline(**plain["timeline"])))
    weighted = rows if plain.get("weights") is None else rows.replaced(weights=plain["weights"])
    likelihoods = list(map(_read_likelihood, plain["likelihoods"]))
    written = Problem(rows, parametric, smooths, likelihoods[0])
    held = Problem(weighted, parametric, _read_smooths(plain["held_smooths"]), likelihoods[1])
    traces = [Trace(**trace) for trace in plain["traces"]]
    smoother = settled(smoother_of(plain, held), held)
    return frame, Fit(written, held, smoother, traces.copy, Report(**plain["report"]))


def held_choice(held: Problem) -> Choice:
    return Choice.held([setting for term in held.smooths for setting in term.settings()])


def stored_smoother(plain: dict[str, Any], held: Problem) -> Smoother:
    if not held.locals:
        terms, shape = list(map(penalised_term, held.penalised)), plain["solution"]
        layout = shape.get("layout") and Layout(*shape["layout"])
        design, solver = design_and_solver(held, terms, shape["reach"], lambda *_: layout)
        return PenalisedSmoother(held, design, _read_solution(plain["solution"]), None, solver)  # type: ignore[arg-type]
    if "cells" in plain:
        return BinnedSmoother(held, estimate(replace(held, rows=InMemory(Chunk(**plain["cells"])))))
    fitter, working = fitter_for(held), Working(**plain["working"])
    if not isinstance(fitter, Additive):
        return fitter.plain_smoother(working, held_choice(held), None)  # type: ignore[attr-defined]
    parts, converged = plain["backfit"]
    rest = replace(working, response=working.response - parts.sum(axis=0))
    solution = _read_solution(plain["solution"])
    block = PenalisedSmoother(held, fitter.block.design, solution, rest.at, fitter.block.solver)
    smoother = BackfitSmoother(fitter, working, held_choice(held), block)
    smoother.parts, smoother.converged = parts, converged
    return smoother


def plain_matrix(matrix: Matrix | None) -> Any:
    if isinstance(matrix, Arrow | LowRank):
        record = _record(matrix)
        is_root = isinstance(matrix, LowRank) and matrix.left is matrix.right
        return record | {"right": None} if is_root else record
    return {"band": matrix.upper} if isinstance(matrix, Band) else matrix


def read_matrix(plain: Any) -> Any:
    if not isinstance(plain, dict):
        return plain
    if "left" in plain:
        return LowRank(**plain | {"right": plain["left" if plain["right"] is None else "right"]})
    return Band(plain["band"]) if "band" in plain else Arrow(**plain)


def _solution(solution: Solution) -> dict[str, Any]:
    matrices = {"gram": solution.gram, "posterior": solution.posterior.entries}
    record = _record(solution, StoredSolution) | {"binding": solution.binding}
    return record | {k: plain_matrix(m) for k, m in matrices.items()}


def _read_solution(plain: dict[str, Any]) -> StoredSolution:
    record, entries = {k: plain[k] for k in _FIELDS[StoredSolution].split()}, plain["posterior"]
    record["curves"] = {label: Freedom(*freedom) for label, freedom in plain["curves"].items()}
    record["binding"] = plain.get("binding") and Binding(*plain["binding"])
    posterior = Covariance(partial(read_matrix, entries))
    if plain["band_factor"] is not None:
        posterior = banded_posterior(entries["band"], plain["band_factor"])
    return StoredSolution(gram=read_matrix(plain["gram"]), posterior=posterior, **record)


def _smooth(term: Smooth[Any]) -> dict[str, Any]:
    kind = next(name for name, kind in _OPTIONS.items() if type(term.options) is kind)
    return _record(term) | {kind: _record(term.options)}


def _read_smooths(records: list[dict[str, Any]]) -> tuple[Smooth[Any], ...]:
    def read(**record: Any) -> Smooth[Any]:
        (kind,) = record.keys() & _OPTIONS.keys()
        options = _OPTIONS[kind](**record.pop(kind))
        return Smooth(options=options, **record)

    return tuple(read(**record) for record in records)


def _likelihood(likelihood: Likelihood) -> dict[str, Any]:
    """A family goes by name if it is one of statsmodels' own; otherwise only pickle can take it."""
    record, family = (
        {f.name: getattr(likelihood, f.name) for f in fields(likelihood)},
        likelihood.family,
    )
    name, link = type(family).__name__, type(getattr(family, "link", None))
    is_known = all(kind.__module__.startswith("statsmodels.") for kind in (type(family), link))
    if isinstance(family, Family):
        record["family"] = {"own": family.name, "link": link.__name__}
    elif is_known and link.__name__ != "CDFLink":
        link_options = _LINK_PARAMETERS.get(link.__name__, "").split()
        record["family"] = {
            "name": name,
            "options": {
                key: getattr(family, key) for key in _FAMILY_PARAMETERS.get(name, "").split()
            },
            "link": link.__name__,
            "link_options": {key: getattr(family.link, key) for key in link_options},
        }
    return record | {"key": likelihood.key}


def _read_likelihood(plain: Any) -> Likelihood:
    if isinstance(plain, Likelihood):  # a migration has made it
        return plain
    record = plain | {"family": read_family(plain["family"])}
    return BY_KEY[record.pop("key")](**record)


def read_family(plain: Any) -> Any:
    if not isinstance(plain, dict):
        return plain
    from statsmodels.genmod import families

    link = getattr(families.links, plain["link"])(**plain.get("link_options", {}))
    if "own" in plain:
        return Family(plain["own"], link)
    return getattr(families, plain["name"])(link=link, check_link=False, **plain["options"])
