"""Ordinal and multinomial responses, against their definitions and statsmodels."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from samples import assert_close, fit, sample
from scipy import optimize, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import npreg
from npreg.data.chunk import Chunk
from npreg.likelihoods.likelihood import Information
from npreg.likelihoods.registry import resolve

KINDS = [("ordinal", "logit"), ("ordinal", "probit"), ("multinomial", "logit")]
both = pytest.mark.parametrize("family", ["ordinal", "multinomial"])


def levels(n=400, count=4, seed=0):
    data, random = sample(n, seed), np.random.default_rng(seed + 1)
    data["id"] = random.integers(0, n // 4, n)
    latent = data.y + random.logistic(size=n) + random.normal(0, 0.7, n // 4)[data.id]
    return data.assign(y=pd.qcut(latent, count, False), times=random.integers(1, 4, n))


def chances(family, link, etas):
    if family == "multinomial":
        return special.softmax(np.vstack([0 * etas[0], etas]), axis=0)
    below = {"logit": special.expit, "probit": special.ndtr}[link](etas[1:] - etas[0])
    return np.diff(below, axis=0, prepend=0, append=1)


@pytest.mark.parametrize(("family", "link"), KINDS)
def test_the_parts_add_up_to_the_derivatives(family, link):
    random, count = np.random.default_rng(0), 4 if family == "ordinal" else 3
    likelihood = replace(resolve(family, link), shares=(0.25,) * 4)
    etas = random.normal(0, 0.2, (count, 40)) + np.arange(count)[:, None] - 2 * (count == 4)
    etas[0] = random.normal(size=40)
    y, weights, rows = np.arange(40) % 4, random.uniform(0.5, 2, 40), np.arange(40)
    chunk, steps = Chunk({}, 1.0 * y, weights), 1e-5 * np.eye(count)[:, :, None]

    def slopes(function):
        return np.array([(function(etas + h) - function(etas - h)) / 2e-5 for h in steps])

    def density(at):
        return weights * np.log(chances(family, link, at)[y, rows])

    def working(at):
        return likelihood.linearise(chunk, [at], Information.OBSERVED).workings[0]

    def information(at):
        parts = working(at).parts
        return sum(part.weights * part.loads * part.loads[:, None] for part in parts)

    assert_close(likelihood.fitted(etas), chances(family, link, etas), 1e-12)
    deviance = likelihood.linearise(chunk, [etas], Information.STABLE).deviance
    assert deviance == pytest.approx(-2 * density(etas).sum(), rel=1e-12)
    assert_close(working(etas).pulls, slopes(density), 1e-8)
    assert_close(information(etas), -slopes(lambda at: working(at).pulls), 1e-7)
    for level in range(4):
        expected = slopes(lambda at, k=level: special.logit(chances(family, link, at)[k]))
        assert_close(likelihood.log_odds(etas, level)[1], expected, 1e-7)
    for k, part in enumerate(working(etas).parts):
        if part.weight_slopes is not None:
            expected = slopes(lambda at, k=k: working(at).parts[k].weights)
            assert_close(part.weight_slopes * part.loads, expected, 1e-7)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
def test_multinomial_is_statsmodels(cov_type):
    data = levels()
    groups = (
        {"groups": data.id.to_numpy(), "use_correction": False} if cov_type == "cluster" else None
    )
    ours = fit("x + z + g", data, family="multinomial", cov_type=cov_type, cov_kwds=groups)
    theirs = smf.mnlogit("y ~ x + z + g", data).fit(disp=0, cov_type=cov_type, cov_kwds=groups)
    names = [f"{name}[y={k}]" for k in (1, 2, 3) for name in theirs.params.index]
    assert_close(ours.params[names], theirs.params.to_numpy().T.ravel(), 1e-7)
    assert_close(ours.bse[names], theirs.bse.to_numpy().T.ravel(), 1e-6)
    assert_close(ours.predict(data[:9]), theirs.predict(data[:9]), 1e-7)
    for name in ("llf", "llnull", "aic", "bic"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-7)
    assert ours.rsquared == pytest.approx(theirs.prsquared, rel=1e-6)


def test_multinomial_margins_are_statsmodels():
    data = levels()
    ours = fit("x + z", data, family="multinomial").get_margeff()
    theirs = smf.mnlogit("y ~ x + z", data).fit(disp=0).get_margeff()
    assert_close(ours.margeff, theirs.margeff.T.ravel(), 1e-7)
    assert_close(ours.margeff_se, theirs.margeff_se.T.ravel(), 1e-6)
    assert "z[y=3]" in str(ours.summary())


def test_ordinal_is_statsmodels_with_an_offset():
    data = levels().assign(x=lambda table: table.x + 3)
    ours = fit("x + z", data, family="ordinal", offset="w")
    model = OrderedModel(data.y, data[["x", "z"]], offset=data.w.to_numpy(), distr="logit")
    theirs = model.fit(method="newton", disp=0)
    assert_close(ours.params[["x", "z"]], theirs.params[:2], 1e-5)
    assert_close(ours.family_params, model.transform_threshold_params(theirs.params)[1:-1], 1e-5)
    assert ours.llf == pytest.approx(theirs.llf, rel=1e-9)
    linear = data[["x", "z"]] @ ours.params[["x", "z"]]
    assert_close(ours.predict(which="linear"), linear + data.w)
    assert_close(ours.design_matrix() @ ours.coefficients, linear)


@pytest.mark.parametrize(("family", "link"), KINDS)
def test_a_penalised_fit_and_its_bands_are_the_textbook_ones(family, link):
    """By a general optimiser, and the delta method on a Hessian from differences."""
    data = levels(200, 3)
    result = fit("s(x, K=6, lam=0.002) + z", data, family=family, link=link)
    curve = next(iter(result.smooths.values()))
    X, Q = np.c_[curve.basis().toarray(), data.z], np.pad(curve.penalty_matrix.toarray(), (0, 1))

    def etas(b):
        if family == "multinomial":
            return b.reshape(2, 7) @ X.T
        return np.array([X @ b[:7], 0 * X[:, 0], np.exp(b[7]) + 0 * X[:, 0]])

    def loss(b):
        lines = b.reshape(2, 7) if family == "multinomial" else b[None, :7]
        own = chances(family, link, etas(b))[data.y, data.index]
        return 0.001 * np.vdot(lines, lines @ Q) - np.log(own).sum()

    def slopes(function, b):
        return np.array([(function(b + h) - function(b - h)) / 2e-4 for h in 1e-4 * np.eye(len(b))])

    start = np.zeros(14 if family == "multinomial" else 8)
    best = optimize.root(lambda b: slopes(loss, b), optimize.minimize(loss, start).x).x
    covariance = np.linalg.inv(slopes(lambda b: slopes(loss, b), best))
    gradients = slopes(lambda b: chances(family, link, etas(b)), best)
    errors = np.sqrt(np.einsum("aki,ab,bki->ik", gradients, covariance, gradients))
    found = result.get_prediction(data)
    assert_close(found.predicted_mean, chances(family, link, etas(best)).T, 1e-6)
    assert_close(found.se_mean, errors, 1e-4)


@both
@pytest.mark.parametrize("terms", ["s(x, K=8) + g", "s(x, K=8) + re(id)"])
def test_two_levels_are_binomial(family, terms):
    data = levels(count=2)
    ours, plain = (fit(terms, data, family=name) for name in (family, "binomial"))
    expected = plain.get_prediction().summary_frame().iloc[:, :4]
    tolerance = 1e-5 if family == "ordinal" else 0.05  # which holds the weights as lambda moves
    assert_close(ours.get_prediction().summary_frame()[1], expected, tolerance)


@both
def test_frequencies_weights_and_repeated_rows_agree(family):
    data, terms = levels(150), "s(x, K=8, lam=0.01) + g"
    repeated = fit(terms, data.loc[data.index.repeat(data.times)], family=family)
    for option in ("weights", "freq_weights"):
        found = fit(terms, data, family=family, **{option: "times"})
        assert_close(found.bse, repeated.bse, 1e-6)
        assert found.llf == pytest.approx(repeated.llf, rel=1e-9)
        assert_close(*(own.get_margeff().summary_frame() for own in (found, repeated)), 1e-5)


@both
def test_units_order_and_labels_change_nothing(family):
    data = levels()
    names = pd.Categorical.from_codes(data.y, ["none", "<b>", "a_b & 5%", "all"])
    other = data.assign(x=data.x * 1e9, z=data.z + 1e7, y=names).sample(frac=1, random_state=0)
    first, second = (fit("s(x) + z", own, family=family) for own in (data, other))
    assert_close(second.fittedvalues.sort_index(), first.fittedvalues, 1e-5)
    assert_close(second.get_prediction().se_mean.sort_index(), first.get_prediction().se_mean, 1e-5)
    assert list(second.predict(other[:2])) == list(names.categories)
    assert "<b>" not in second.summary().as_html()
    assert (second.endog.sort_index() == names).all()


@both
def test_slopes_contrasts_averages_and_draws(family):
    data = levels()
    result, new = fit("s(x, K=8) + z + re(id)", data, family=family), data[:6]
    above, below = new.assign(x=new.x + 1e-6), new.assign(x=new.x - 1e-6)
    slope, gap = result.get_prediction(new, {"x": 1}), result.contrast(above, below)
    assert_close(gap.predicted_mean, result.predict(above) - result.predict(below), 1e-7)
    assert_close(slope.predicted_mean, gap.predicted_mean / 2e-6, 1e-6)
    assert_close(slope.se_mean, gap.se_mean / 2e-6, 1e-4)
    average = result.get_prediction(average=True).predicted_mean
    assert_close(average.iloc[0], result.fittedvalues.mean())
    draws = result.sample(new, 3000, 0)
    assert_close(draws.groupby(level=1).sum(), np.ones((6, 3000)))
    band, ends = result.get_prediction(new).conf_int()[0], draws.loc[0].quantile([0.025, 0.975], 1)
    assert_close(ends.T, band, 0.1)
    shares = (result.simulate(new, 3000, 0) == 0).mean(axis=1)
    assert np.abs(shares - draws.loc[0].mean(axis=1)).max() < 0.03
    typical = result.predict(new.drop(columns="id"), exclude="re(id)")
    assert_close(typical, result.predict(new.assign(id=-1)))
    assert stats.kstest(result.resid_quantile, "norm").pvalue > 0.01
    assert result.pse(data) == pytest.approx((result.resid**2).sum(axis=1).mean())


@both
@pytest.mark.parametrize("data", [True, False])
def test_a_saved_fit_is_the_same(family, data, tmp_path):
    table = levels()
    result = fit("s(x) + g", table, family=family, cov_type="cluster", cov_kwds={"groups": "id"})
    result.save(tmp_path / "fit", data=data)
    for loaded in (npreg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(result))):
        assert str(loaded.summary()) == str(result.summary())
        found, expected = (
            own.get_prediction(table[:5]).summary_frame() for own in (loaded, result)
        )
        assert_close(found, expected)


@both
def test_anova_is_the_likelihood_ratio_test(family):
    small, large = (fit(terms, levels(), family=family) for terms in ("x", "x + g"))
    expected = stats.chi2.sf(2 * (large.llf - small.llf), 2 if family == "ordinal" else 6)
    assert npreg.anova(small, large).pvalue.iloc[1] == pytest.approx(expected, rel=1e-6)


@both
def test_a_level_that_a_group_alone_has_is_called_separation(family):
    data = levels()
    with pytest.warns(npreg.SeparationWarning, match="g = 'a'"):
        fit("x + g", data.assign(y=data.y.where(data.g != "a", 0)), family=family)


@pytest.mark.parametrize("seed", [0, 39])
def test_a_separated_fit_keeps_its_last_good_step(seed):
    """Rare values of c, d and e split off some levels. More terms can only lower the deviance."""
    random = np.random.default_rng(seed)
    x = np.maximum(random.standard_t(3, (70, 5)), [-9, -9, 0, 0.5, 1])
    y = (x @ random.normal(size=(5, 4)) * 2 + random.gumbel(size=(70, 4))).argmax(axis=1)
    data = pd.DataFrame(x, columns=list("abcde")).assign(y=y)
    with pytest.warns(npreg.SeparationWarning):
        found = fit("a + b + c + d + e", data, family="multinomial")
    assert found.deviance < fit("a", data, family="multinomial").deviance


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("g ~ x", {"family": "ordinal"}, "no order but the alphabet's: 'a', 'b', 'c'"),
        ("x ~ z", {"family": "multinomial"}, "2 to 50 levels; x has 400"),
        ("I(0 * y) ~ z", {"family": "ordinal"}, "2 to 50 levels"),
        ("C(g, levels=list('abcd')) ~ z", {"family": "ordinal"}, "no row has .* 'd'"),
        ("y ~ lo(x)", {"family": "ordinal"}, r"lo\(x\) is a local term"),
        ("y ~ s(x, select='cv')", {"family": "ordinal"}, "select='cv' is not for"),
        ("y ~ x", {"family": "multinomial", "offset": "z"}, "offset= is for one"),
        ("y ~ x", {"family": "multinomial", "link": "probit"}, "must be one of 'logit'"),
        ("g ~ x", {"family": "binomial"}, "use family='ordinal' or 'multinomial'"),
        ("y ~ x", {"family": "ocat"}, "write family='ordinal'"),
        ("y ~ x", {"family": "multinom(K=2)"}, "write family='multinomial'"),
        ("y ~ x", {"family": "betar"}, "write family='beta'"),
        ("y ~ x", {"family": "scat"}, "write family='t'"),
        ("y ~ x", {"family": "beta"}, r"in row \d+, but a Beta response must lie strictly"),
    ],
)
def test_errors(terms, options, message):
    with pytest.raises(ValueError, match=message):
        fit(terms, levels(), **options)
