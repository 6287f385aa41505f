"""What the engine relies on in every kind of term."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, quietly, sample
from scipy.linalg import null_space

import npreg
from npreg.fitting.penalised import penalised_term
from npreg.terms.knots import place_knots
from npreg.terms.local import LocalTerm
from npreg.terms.query import PartialDerivative, Query
from npreg.terms.shrinkage import with_shrinkage

DATA = sample(200).assign(o=lambda data: pd.Categorical(data.g, ordered=True))

#: The last term of each is tested. With it, the number of its columns, and of the unpenalised
#: directions of one curve.
TERMS = {
    "1": (1, 1),
    "x": (1, 1),
    "g": (3, 2),
    "x + z + x:z": (1, 1),
    "g + x + g:x": (3, 2),
    "s(x, K=9)": (9, 2),
    "s(x, K=9, p=0)": (9, 0),
    "s(x, K=9, p=3, knots='quantile')": (9, 3),
    "s(x, K=9, degree=2, p=1)": (9, 1),
    "s(x, K=9, degree=3)": (9, 2),
    "s(x, K=9, degree=3, p=3, knots='quantile')": (9, 3),
    "s(x, K=9, period=1)": (9, 1),
    "s(x, K=9, degree=3, period=0.7)": (9, 1),
    "g + s(x, K=6, degree=3, by=g)": (18, 2),
    "s(x, K=6, degree=3, by=z)": (6, 2),
    "s(x, K=6, degree=3, by=x)": (6, 2),
    "o + s(x, K=6) + s(x, K=6, degree=3, by=o)": (12, 2),
    "te(x, z, K=[5, 6])": (30, 4),
    "te(x, z, K=5, degree=[1, 3], period=[None, 1])": (25, 2),
    "te(x, z, w, K=4)": (64, 8),
    "g + te(x, z, K=4, by=g)": (48, 4),
    "s(x) + te(x, z, K=5)": (25, 4),
    "s(x) + s(z) + te(x, z, K=5)": (25, 4),
    "ti(x, z, K=5)": (25, 4),
    "g + ti(x, z, K=4, by=g)": (48, 4),
    "ti(x, z, w, K=4)": (64, 8),
    "tp(x, K=6)": (6, 2),
    "tp(x, z, K=9)": (9, 3),
    "tp(x, z, w, K=14)": (14, 10),
    "g + tp(x, z, K=9, by=g)": (27, 3),
    "tp(x, z, K=9, by=x)": (9, 3),
    "shrunk s(x, K=9, degree=3)": (9, 1),
    "shrunk s(x, K=9, p=3)": (9, 1),
    "shrunk s(x, K=9, period=1)": (9, 1),
    "shrunk s(x, K=9, period=1, by=z)": (9, 0),
    "shrunk s(x, K=6, degree=3, by=z)": (6, 0),
    "shrunk g + s(x, K=6, degree=3, by=g)": (18, 1),
    "shrunk te(x, z, K=[5, 6])": (30, 1),
    "shrunk te(x, z, w, K=4)": (64, 1),
    "shrunk tp(x, z, K=9)": (9, 1),
    "shrunk tp(x, z, K=9, by=w)": (9, 0),
    "re(g)": (4, 0),
    "re(g, x)": (4, 0),
    "re(g, within=x > 0.5)": (7, 0),
    "fs(x, g, K=6)": (24, 0),
    "lo(x)": (2, 2),
    "lo(x, z, degree=2)": (6, 6),
    "kern(x, degree=0)": (1, 1),
    "kern(x, degree=3)": (4, 4),
    "kern(x, z)": (3, 3),
}


@cache
def built(terms):
    with quietly():
        problem = npreg.smooth(f"y ~ {terms.removeprefix('shrunk ')}", DATA)._problem
    problem = replace(problem, smooths=with_shrinkage(problem.smooths, "shrunk" in terms))
    rows = problem.rows
    found = [
        *problem.parametric.terms,
        *(penalised_term(place_knots(term, rows)) for term in problem.penalised),
        *(LocalTerm(term, rows) for term in problem.locals),
    ]
    return found[-1], rows.whole.columns


def matrix(term, columns, orders=None, factor=None):
    rows = term.rows(Query(columns, len(DATA)), PartialDerivative(orders or {}, factor))
    if rows is None:
        return np.zeros((len(DATA), term.size))
    assert rows.columns.shape == rows.values.shape and rows.values.shape[1] == len(DATA)
    assert len(rows.values) <= term.slots and rows.columns.max() < term.size
    return rows.to_dense(term.size)


every_term = pytest.mark.parametrize("terms", TERMS)


@every_term
def test_size_and_slots(terms):
    term, columns = built(terms)
    assert term.size == TERMS[terms][0]
    assert np.count_nonzero(matrix(term, columns), axis=1).max() == term.slots


@pytest.mark.parametrize(
    ("terms", "lower"),
    # A plate in two dimensions offers slopes alone: higher derivatives have a pole at each centre.
    [(terms, lower) for terms in TERMS for lower in ({}, {"x": 1}, {"z": 1})]
    + [(terms, {"x": 2}) for terms in TERMS if "tp(x, z, K" not in terms],
    ids=str,
)
def test_derivatives_against_differences(terms, lower):
    """Beyond the data too. No point is within a step of a knot, where a derivative may jump."""
    (term, columns), step = built(terms), 1e-6
    keys = [key for key in ("x", "z", "w") if key in columns]
    columns = columns | {key: 1.3 * columns[key] - 0.1512 for key in keys}
    for key in keys:
        up, down = (matrix(term, columns | {key: columns[key] + h}, lower) for h in (step, -step))
        found, expected = matrix(term, columns, lower | {key: lower.get(key, 0) + 1}), up - down
        noise = 1e-8 * max(np.abs(up).max(), 1)
        np.testing.assert_allclose(found, expected / (2 * step), rtol=1e-6, atol=noise)


@every_term
def test_a_factor_scales_the_rows_and_other_columns_have_no_slope(terms):
    (term, columns), factor = built(terms), DATA.w.to_numpy()
    for orders in ({}, {"x": 1}):
        expected = factor[:, None] * matrix(term, columns, orders)
        assert_close(matrix(term, columns, orders, factor), expected, 1e-14)
    assert not matrix(term, columns, {"y": 1}).any()


@every_term
def test_a_row_does_not_depend_on_the_others(terms):
    (term, columns), some = built(terms), np.array([7, 3, 150])
    rows = term.rows(Query(columns, len(DATA)).take(some), PartialDerivative({}))
    assert_close(rows.to_dense(term.size), matrix(term, columns)[some], 1e-15)


@every_term
def test_blocks_cover_the_columns(terms):
    term, _ = built(terms)
    blocks = term.blocks(7)
    assert np.r_[*(block.place for block in blocks)].tolist() == list(range(7, 7 + term.size))
    assert len({block.label for block in blocks}) == len(blocks)
    for block in blocks:
        assert block.copies * len(block.space.null_space) == block.place.stop - block.place.start
        assert len(block.lambdas) == len(block.space.roots) == len(block.space.softest)


@every_term
def test_the_null_space_is_all_that_has_no_penalty(terms):
    term, columns = built(terms)
    for block in term.blocks(0):
        free = block.space.null_space
        assert (free.shape[1] if block.kept is None else len(block.kept)) == TERMS[terms][1]
        assert not free.size or np.linalg.matrix_rank(free) == free.shape[1]
        if roots := [root.to_dense(len(free)) for root in block.space.roots]:
            stacked = np.vstack([root / np.abs(root).max() for root in roots])
            assert np.abs(stacked @ free).max(initial=0) < 1e-12
            assert null_space(stacked, 1e-10).shape == free.shape
        if block.space.constant is not None:
            own = matrix(term, columns)[:, block.place]
            assert_close(own @ block.space.constant, own.any(axis=1), 1e-13)


@every_term
def test_a_row_uses_only_the_columns_of_its_own_level(terms):
    term, columns = built(terms)
    assert (term.grouping is not None) == bool({"g", "o"} & set(columns))
    if grouping := term.grouping:
        levels = grouping.levels.repeat(term.size // len(grouping.levels))
        assert not matrix(term, columns)[grouping.at(columns)[:, None] != levels].any()


@pytest.mark.parametrize(
    "terms",
    [terms for terms in TERMS if "K=" in terms]
    + ["shrunk ti(x, z, K=5)", "shrunk s(x) + te(x, z, K=5)", "shrunk ti(x, z, w, K=4)"],
)
def test_the_eigenbasis_carries_the_penalties(terms):
    term, columns = built(terms)
    block = term.blocks(0)[0]
    basis = block.space.eigenbasis(matrix(term, columns)[:, block.place].sum(axis=0))
    for root, diagonal, loadings in zip(block.space.roots, basis.diagonals, basis.loadings):
        R = root.to_dense(len(basis.vectors)) @ basis.vectors
        assert_close(np.diag(diagonal) + (basis.root.T * loadings) @ basis.root, R.T @ R, 1e-10)


@pytest.mark.parametrize(
    ("terms", "averaged", "size"),
    [
        ("s(x) + te(x, z, K=5)", "z", 20),
        ("s(x) + s(z) + te(x, z, K=5)", "xz", 16),
        ("ti(x, z, K=5)", "xz", 16),
        ("shrunk ti(x, z, K=5)", "xz", 16),
    ],
)
def test_a_surface_leaves_out_main_effects_that_other_terms_have(terms, averaged, size):
    term, columns = built(terms)
    vectors = term.blocks(0)[0].space.eigenbasis(matrix(term, columns).sum(axis=0)).vectors
    assert np.linalg.matrix_rank(vectors) == vectors.shape[1] == size
    for key in averaged:
        for value in (0.1, 0.5, 0.8):
            line = columns | {"z" if key == "x" else "x": np.full(len(DATA), value)}
            assert np.abs(matrix(term, line).mean(axis=0) @ vectors).max() < 1e-12


@pytest.mark.parametrize(
    ("terms", "levels"),
    [("g + s(x, K=6, degree=3, by=g)", "abc"), ("o + s(x, K=6) + s(x, K=6, degree=3, by=o)", "bc")],
)
def test_each_level_has_its_own_rows(terms, levels):
    term, columns = built(terms)
    found = [matrix(term, columns)[:, block.place].any(axis=1) for block in term.blocks(0)]
    np.testing.assert_array_equal(found, [DATA.g == level for level in levels])
