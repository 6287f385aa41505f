"""Parsing a formula, and finding its smooth terms from the syntax alone."""

import ast
import difflib
import inspect
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from patsy import ModelDesc, Origin, PatsyError

from npreg.formula import spellings
from npreg.formula.names import parse_expression
from npreg.terms import constructors, random_constructors

CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "s": constructors.s,
    "te": constructors.te,
    "ti": constructors.ti,
    "tp": constructors.tp,
    "lo": constructors.lo,
    "kern": constructors.kern,
    "re": random_constructors.re,
    "fs": random_constructors.fs,
}

#: For the random effects: which argument holds the groups, how many there may be, and the usage.
_GROUPED = {"re": (0, (1, 2), "re(g), or re(g, x) for a slope"), "fs": (1, (2,), "fs(x, g)")}


class FormulaError(PatsyError, ValueError):
    """A fault in a formula or in the value of an option."""


class SmoothCall(NamedTuple):
    function: str
    arguments: tuple[str, ...]
    options: dict[str, str]  # the text of each, by= and within= included
    origin: Origin
    label: str = ""
    groups: tuple[str, ...] = ()  # the keys of a random effect's labels, the outer one first

    @property
    def predictors(self) -> tuple[str, ...]:
        place = _GROUPED[self.function][0] if self.groups else None
        return tuple(key for i, key in enumerate(self.arguments) if i != place)

    @property
    def keys(self) -> tuple[str, ...]:
        by = (self.options["by"],) if "by" in self.options else ()
        return self.predictors + by + self.groups


class Syntax(NamedTuple):
    response: str
    parametric: list[tuple[str, ...]]  # the factors of each term; the intercept has none
    smooths: list[SmoothCall]
    origins: dict[str, Origin]  # where each expression stands


def parse(formula: str) -> Syntax:
    if not isinstance(formula, str):
        raise FormulaError(f"the formula must be a string, such as 'y ~ s(x)', not {formula!r:.60}")
    return _parse(formula)


@lru_cache(maxsize=256)
def _parse(formula: str) -> Syntax:
    formula = re.sub(r"""("[^"]*"|'[^']*')|`([^`]+)`""", lambda m: m[1] or f"Q({m[2]!r})", formula)
    whole = Origin(formula, 0, len(formula))
    if re.search(r"(^|[^\w'\"])lambda\s*=", formula):
        raise FormulaError("lambda is a keyword in Python: write lam=", whole)
    _refuse_bars(formula)
    try:
        description = ModelDesc.from_formula(formula)
    except (SyntaxError, AssertionError, StopIteration) as error:
        raise FormulaError(f"this formula cannot be read: {error}", whole) from None
    left = description.lhs_termlist
    if len(left) != 1 or len(left[0].factors) != 1:
        raise FormulaError(
            "a formula needs one response before '~', as in 'y ~ s(x)'. For arithmetic write "
            "I(a + b); for counts of successes, model the proportion with weights=trials",
            whole,
        )
    response = left[0].factors[0]
    _check_expression(_tree(response), response.origin)
    origins = {response.code: response.origin}
    parametric, smooths = [], []
    for term in description.rhs_termlist:
        for factor in term.factors:
            tree = _tree(factor)
            if not isinstance(tree, ast.Call) or _smooth_name(tree) is None:
                _check_expression(tree, factor.origin)
                origins.setdefault(factor.code, factor.origin)
                continue
            if len(term.factors) > 1:
                raise FormulaError(
                    "a smooth term cannot enter an interaction: write s(x, by=g) for a curve in "
                    "each group, te(x, z) for a surface, or re(g, x) for a random slope",
                    factor.origin,
                )
            smooths.append(_smooth_call(tree, factor.origin))
            keys = smooths[-1].keys[: -len(smooths[-1].groups) or None]
            origins = dict.fromkeys(keys, factor.origin) | origins
            break
        else:
            parametric.append(tuple(factor.code for factor in term.factors))
    if not parametric and not smooths:
        raise FormulaError("the formula has no terms", whole)
    # A column that also serves elsewhere is read a second time, as labels, under another key.
    smooths = [
        call._replace(groups=tuple(f"({key})" if key in origins else key for key in call.groups))
        for call in smooths
    ]
    origins |= {key: call.origin for call in smooths for key in call.groups}
    return Syntax(response.code, parametric, _labelled(smooths), origins)


def _refuse_bars(formula: str) -> None:
    """lme4's (1 + x | g), which patsy would read as 1 and the bitwise or of x and g."""
    hidden = re.sub(r""""[^"]*"|'[^']*'""", lambda found: "_" * len(found[0]), formula)
    for found in re.finditer(r"[~+]\s*(\(([^()|]*)\|\|?([^()|]*)\))\s*(?=$|[+-])", hidden):
        if hidden.count("(", 0, found.start()) > hidden.count(")", 0, found.start()):
            continue
        effects, groups = (re.findall(r"-?\s*[\w.]+", part) for part in found.group(2, 3))
        effects, groups = ([name.replace(" ", "") for name in own] for own in (effects, groups))
        slopes = [f", {name}" for name in effects if name not in ("0", "1", "-1")]
        parts = [""] * {"0", "-1"}.isdisjoint(effects) + slopes
        nests = [(g, f", within={groups[i - 1]}" * bool(i)) for i, g in enumerate(groups)]
        nests = nests[-1:] if ":" in found[3] else nests
        spelling = " + ".join(f"re({g}{part}{within})" for g, within in nests for part in parts)
        apart = ", whose effects are independent" * (len(parts) > 1)
        raise FormulaError(
            f"a random effect is written {spelling or 're(g)'}{apart}; a logical or is I(a | b)",
            Origin(formula, *found.span(1)),
        )


def _tree(factor: Any) -> ast.expr:
    if factor.code == ".":
        raise FormulaError(
            "'.' is not expanded: name each term, as in 'y ~ s(a) + b'", factor.origin
        )
    if factor.code.replace(" ", "").startswith("as.factor("):
        raise FormulaError("a factor is written C(g)", factor.origin)
    try:
        return parse_expression(factor.code)
    except SyntaxError as error:
        raise FormulaError(
            f"this is not a Python expression ({error.msg}). A column whose name has spaces or "
            "signs is written Q('its name')",
            factor.origin,
        ) from None


def _smooth_name(call: ast.Call) -> str | None:
    name = ast.unparse(call.func).removeprefix("npreg.")
    return name if name in CONSTRUCTORS else None


def _check_expression(tree: ast.expr, origin: Origin) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            raise FormulaError("'^' is not a power in Python: write I(x**2)", origin)
        if isinstance(node, ast.Call) and _smooth_name(node):
            raise FormulaError("a smooth must be a term of its own, to the right of '~'", origin)


@cache
def _option_names(function: str) -> list[str]:
    parameters = inspect.signature(CONSTRUCTORS[function]).parameters.values()
    return [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]


def _smooth_call(call: ast.Call, origin: Origin) -> SmoothCall:
    function = str(_smooth_name(call))
    known = _option_names(function)
    predictors = tuple(map(ast.unparse, call.args))
    for keyword in (keyword for keyword in call.keywords if keyword.arg == "bs"):
        hint = spellings.basis(getattr(keyword.value, "value", None), function, predictors)
        raise FormulaError(f"{function}() has no option bs=; {hint}", origin)
    for keyword in call.keywords:
        if keyword.arg not in known:
            close = difflib.get_close_matches(keyword.arg or "", known, 1)
            hint = f"did you mean {close[0]}=?" if close else f"it takes {', '.join(known)}"
            if function not in _GROUPED or keyword.arg in ("k", "sp"):
                hint = spellings.OPTIONS.get(keyword.arg or "", hint)
            if (function, keyword.arg) == ("kern", "k"):
                hint = "write h=, or lo(x, k=) for a count of neighbours"
            if (function, keyword.arg) == ("tp", "m"):
                hint = "it penalises second derivatives, or third ones with three predictors"
            raise FormulaError(f"{function}() has no option {keyword.arg}=; {hint}", origin)
    if any(isinstance(argument, ast.Constant | ast.Starred) for argument in call.args):
        raise FormulaError(
            f"{function}() takes predictors, unquoted, and then options by name, as in "
            f"{function}(x, {known[0]}=...). Write Q('a name') for a column with an odd name",
            origin,
        )
    if not predictors or len(set(predictors)) < len(predictors):
        raise FormulaError(f"{function}() needs its predictors, each once", origin)
    if function == "s" and len(predictors) > 1:
        shown = ", ".join(predictors)
        raise FormulaError(
            f"s() takes one predictor: write te({shown}), or tp({shown}) if they are in the same "
            "units, as on a map",
            origin,
        )
    for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
        _check_expression(argument, origin)
    options = {str(keyword.arg): ast.unparse(keyword.value) for keyword in call.keywords}
    options = {
        k: text for k, text in options.items() if text != "None" or k not in ("by", "within")
    }
    if function not in _GROUPED:
        return SmoothCall(function, predictors, options, origin)
    place, counts, usage = _GROUPED[function]
    if len(predictors) not in counts or options.get("within") in predictors:
        raise FormulaError(f"write {usage}; within=h nests g in h", origin)
    group, slope = call.args[place], call.args[-1] if function == "re" else None
    if isinstance(group, ast.BinOp) and isinstance(group.op, ast.Div):
        h, g = ast.unparse(group.left), ast.unparse(group.right)
        raise FormulaError(f"for nested groups write re({h}) + re({g}, within={h})", origin)
    if isinstance(slope, ast.BinOp) and re.match(r"[01] \+", ast.unparse(slope)):
        raise FormulaError(
            "re(g) is the intercept, and re(g, x) the slope; for a sum write I(1 + x)", origin
        )
    outer = (options["within"],) if "within" in options else ()
    return SmoothCall(function, predictors, options, origin, groups=(*outer, predictors[place]))


def _labelled(calls: list[SmoothCall]) -> list[SmoothCall]:
    """Labels leave the options out, except those needed to tell two terms apart."""

    def label(call: SmoothCall, shown: set[str]) -> str:
        options = [f"{name}={text}" for name, text in call.options.items() if name in shown]
        return f"{call.function}({', '.join([*call.arguments, *options])})"

    labelled = []
    for call in calls:
        twins = [other for other in calls if label(other, set()) == label(call, set())]
        names = {name for twin in twins for name in twin.options}
        differing = {name for name in names if len({t.options.get(name) for t in twins}) > 1}
        for shown in (differing & {"by", "period"}, differing):
            if len({label(twin, shown) for twin in twins}) == len(twins):
                labelled.append(call._replace(label=label(call, shown)))
                break
        else:
            raise FormulaError("this term appears twice", call.origin)
    return labelled
