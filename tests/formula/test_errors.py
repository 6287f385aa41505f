import pytest
from patsy import PatsyError
from samples import fit, sample

import npreg

DATA = sample()


@pytest.mark.parametrize(
    ("terms", "advice", "underlined"),
    [
        ("z + s(x, k=10)", "write K=", "s(x, k=10)"),
        ("s(x, bs='cr')", "degree=3", "s(x, bs='cr')"),
        ("lo(x, spam=0.3)", "did you mean span=", "lo(x, spam=0.3)"),
        ("s(x, z)", "te(x, z)", "s(x, z)"),
        ("s(x, 10)", "options by name", "s(x, 10)"),
        ("z + x^2", "I(x**2)", "x^2"),
        ("s(I(x^2))", "I(x**2)", "s(I(x^2))"),
        (".", "name each term", "."),
        ("s(x):g", "by=g", "s(x)"),
        ("np.exp(s(x))", "term of its own", "np.exp(s(x))"),
        ("s(X)", "did you mean 'x'", "s(X)"),
        ("s(x) + offset(z)", "offset=", "offset(z)"),
        ("s(x) + as.factor(g)", "C(g)", "as.factor(g)"),
        ("s(x, select=gcv)", "needs quotes", "s(x, select=gcv)"),
        ("s(x, K=2.5)", "whole number", "s(x, K=2.5)"),
        ("s(x, lam=-1)", "0 or more", "s(x, lam=-1)"),
        ("s(x, lam=1, df=4)", "only one", "s(x, lam=1, df=4)"),
        ("s(x, degree=2, p=3)", "lower p", "s(x, degree=2, p=3)"),
        ("s(x, knots=[1, 0, 2])", "increasing", "s(x, knots=[1, 0, 2])"),
        ("kern(x, h=0)", "above 0", "kern(x, h=0)"),
        ("kern(x, z, h=[1, 2, 3])", "one for each predictor", "kern(x, z, h=[1, 2, 3])"),
        ("kern(x, z, select='plugin')", "one predictor", "kern(x, z, select='plugin')"),
        ("lo(x, kernel='box')", "rectangular", "lo(x, kernel='box')"),
        ("lo(x, robust=True)", "R uses 3", "lo(x, robust=True)"),
    ],
)
def test_bad_formulas_are_underlined_with_the_right_spelling(terms, advice, underlined):
    with pytest.raises(PatsyError) as caught:
        fit(terms, DATA)
    assert advice in caught.value.message
    assert caught.value.origin.relevant_code() == underlined


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("s(x, select='gcv') + s(z, select='reml')", {}, "one criterion"),
        ("s(x, knots=[0.2, 0.5, 0.8])", {}, "must cover"),
        ("s(x, K=10, df=30)", {}, r"s\(x\): df=30 is out of reach"),
        ("lo(x, span=0.01)", {}, r"lo\(x\): span=0.01 holds 1 .* at least 3"),
        ("s(g)", {}, "g holds text"),
        ("s(x)", {"family": "logit"}, "binomial"),
        ("s(x)", {"family": "poisson"}, "y is -.* must be 0 or more"),
        ("g ~ s(x)", {"family": "binomial"}, "needs 2 levels"),
        ("w ~ lo(x, robust=1)", {"family": "gamma"}, "Gaussian"),
        ("s(x)", {"weights": "weight"}, "no column 'weight'"),
        ("s(x)", {"weights": [1, 2]}, "2 values"),
        ("s(x)", {"missing": "skip"}, "'drop', 'raise'"),
        ("s(x)", {"cov_type": "HC4"}, "HC3"),
        ("s(x)", {"ar1": 1}, "between -1 and 1"),
        ("lo(x)", {"ar1": True}, r"lo\(x\) is a local term"),
        ("s(x, lam=1)", {"validation": DATA}, "none is left"),
        ("s(x)", {"variance": DATA.w}, "weights="),
    ],
)
def test_what_cannot_be_fitted_says_why(terms, options, message):
    with pytest.raises(ValueError, match=message):
        fit(terms, DATA, **options)


def test_misspelt_arguments_are_errors():
    with pytest.raises(TypeError, match="weight"):
        npreg.smooth("y ~ s(x)", DATA, weight="w")
    with pytest.raises(TypeError, match="covtype"):
        npreg.smooth("y ~ s(x)", DATA).fit(covtype="HC3")


def test_an_offset_is_never_silently_dropped():
    result = fit("s(x)", DATA, offset=DATA.z.to_numpy())
    with pytest.raises(ValueError, match="offset="):
        result.predict(DATA)
    assert result.predict(DATA, offset=DATA.z).tolist() == pytest.approx(
        result.fittedvalues.tolist()
    )
