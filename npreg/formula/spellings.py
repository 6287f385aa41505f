"""How the options of R's smooth terms, in mgcv, scam and loess, are written here."""

from collections.abc import Sequence

OPTIONS = {
    "k": "write K=",
    "sp": "write lam=",
    "m": "write degree= for the basis and p= for the penalty",
    "fx": "write lam=0 for an unpenalised fit",
    "d": "a margin has one predictor, and tp(x, z) is an isotropic surface",
    "id": "the curves of fs(x, g) share their smoothing",
    "mc": "ti() leaves out every main effect, and te() those that other terms have",
    "method": "write select=",
    "shrink": "write fit(shrink=True), which holds for every smooth",
    "family": "write robust=3 for R's family='symmetric'",
    "surface": "write exact=True",
    "f": "write span=",
    "frac": "write span=",
    "iter": "write robust=",
    "bw": "write h=",
    "bandwidth": "write h=",
}

_SHRUNK = ", and fit(shrink=True) to let it vanish"

#: By the value of bs=. {all} stands for the arguments, {x} for the first, {spline} for s or te.
_BASES = {
    "re": "write re({all})",
    "fs": "write fs({all})",
    "sz": "write s(x) + s(x, by=g) for each level's departure from a common curve, or fs(x, g)",
    "tp": "write tp({all}) for a thin plate, or {spline}({all})",
    "ts": "write tp({all}) or {spline}({all})" + _SHRUNK,
    "cs": "write {spline}({all})" + _SHRUNK,
    "ad": "write s({x}, adaptive=True), which takes one predictor",
    "sos": "write tp() of the three Cartesian coordinates of the points on the sphere",
    "mrf": "there is no Markov random field; write tp() of the regions' coordinates, or re({x})",
    **dict.fromkeys(["ds", "gp", "so"], "the isotropic smooth here is tp({all})"),
    **dict.fromkeys(["cc", "cp"], "write {spline}({all}, period=...) for a cyclic spline"),
    **dict.fromkeys(
        ["cr", "ps", "bs"], "write {spline}({all}), or with degree=3 for a plain cubic"
    ),
}

_SHAPES = {"mpi": "increasing", "mpd": "decreasing", "cx": "convex", "cv": "concave"}
_BASES |= {name: f"write s({{x}}, shape={shape!r})" for name, shape in _SHAPES.items()}
_BASES |= {
    f"m{trend[-1]}{bend}": f"write s({{x}}, shape={[_SHAPES[trend], _SHAPES[bend]]})"
    for trend in ("mpi", "mpd")
    for bend in ("cx", "cv")
}
_BASES |= {f"{name}By": f"{hint[:-1]}, by=...)" for name, hint in _BASES.items() if "shape" in hint}


def basis(name: object, function: str, arguments: Sequence[str]) -> str:
    """What to write for mgcv's or scam's bs=."""
    spline = function if function in ("te", "ti") else "te" if len(arguments) > 1 else "s"
    other = "write degree=3 for a cubic spline, period= for a cyclic one, or tp() for a thin plate"
    if name in ("tp", "ts") and function in ("te", "ti"):  # of the margins, not of the surface
        name = "cs" if name == "ts" else "cr"
    if isinstance(name, str) and name.startswith(("ted", "tes", "tec", "tis")):
        return "only a curve can have a shape, as in s(x, shape='increasing')"
    shown = list(arguments) or ["x"]
    return _BASES.get(str(name), other).format(all=", ".join(shown), x=shown[0], spline=spline)
