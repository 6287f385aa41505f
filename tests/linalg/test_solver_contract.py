"""Every solver, on every arrangement of penalties that it takes, against dense textbook algebra."""

from functools import cache

import numpy as np
import pytest
from samples import assert_close
from scipy.linalg import block_diag, null_space, orth

from npreg.linalg.banded import BandedSolver
from npreg.linalg.block import BlockSolver
from npreg.linalg.covariance import Tied, sandwich
from npreg.linalg.dense import DenseSolver
from npreg.linalg.grouped import Layout
from npreg.linalg.rows import Rows
from npreg.linalg.solver import Measures, Wanted
from npreg.linalg.spaces import Block, Space

N, K, SLOTS, CENTRE = 90, 12, 3, 1.7

#: For each block, its penalties: the order of the differences, and the name of the lambda.
ONE_BLOCK = {
    "one": [[(2, "a")]],
    "ridge": [[(0, "a")]],
    "two overlap": [[(2, "a"), (3, "b")]],
    "three overlap": [[(2, "a"), (1, "b"), (3, "c")]],
    "two share": [[(2, "a"), (3, "a")]],
    "two of three share": [[(2, "a"), (1, "b"), (3, "a")]],
}
DENSE_ONLY = {
    "blocks": [[(2, "a")], [(1, "b")]],
    "blocks share": [[(2, "a")], [(2, "a")]],
    "blocks share and overlap": [[(2, "a"), (1, "b"), (3, "c")], [(2, "b"), (3, "a")]],
    "constrained": [[(2, "a")]],
    "constrained two": [[(2, "a"), (3, "b")]],
    "constrained three": [[(3, "a"), (2, "b"), (3, "c")]],
}
#: The first three blocks are levels, of which a row has one.
GROUPED = {
    "levels": [[(2, "a")], [(2, "b")], [(2, "c")]],
    "levels share": [[(2, "a"), (3, "b")]] * 3 + [[(2, "c")]],
    "levels beside an overlap": [[(0, "a")]] * 3 + [[(2, "a"), (1, "b"), (3, "c")]],
}
CASES = [(BandedSolver, name) for name in ONE_BLOCK]
CASES += [(DenseSolver, name) for name in ONE_BLOCK | DENSE_ONLY]
CASES += [(BlockSolver, name) for name in GROUPED]


def band_rows(random, count):
    first = random.integers(0, K - SLOTS + 1, count)
    values = random.dirichlet(np.ones(SLOTS), count).T
    return Rows.dense(values).shifted(first)


def differences(random, order):
    """Unevenly weighted, so that no two penalties commute."""
    stencil = np.diff(np.eye(order + 1), order, axis=0).T
    return Rows.dense(stencil * random.uniform(0.3, 3, K - order)).shifted(np.arange(K - order))


def as_matrix(rows, width):
    matrix = np.zeros((rows.values.shape[1], width))
    for columns, values in zip(*rows):
        matrix[np.arange(len(matrix)), columns] += values
    return matrix


class Case:
    def __init__(self, kind, name):
        random, layout = np.random.default_rng(1), (ONE_BLOCK | DENSE_ONLY | GROUPED)[name]
        self.levels = 3 if name in GROUPED else 1
        self.size, self.blocks, self.penalties = K * len(layout), [], {}
        constraints = random.normal(size=(name.startswith("constrained") * 1, K))
        for j, penalties in enumerate(layout):
            orders, names = zip(*penalties)
            roots = tuple(differences(random, order) for order in orders)
            space = Space(
                np.vander(np.linspace(-1, 1, K), min(orders), increasing=True),
                roots,
                tuple((np.pi / K) ** (2 * order) for order in orders),
                np.ones(K) if name in ONE_BLOCK and min(orders) else None,
                constraints=(lambda sums: constraints) if len(constraints) else None,
            )
            space = self.blocks[0].space if 0 < j < self.levels else space
            self.blocks.append(Block(f"f{j}", slice(j * K, j * K + K), space, names))
            for root, lam in zip(space.roots, names):
                R = as_matrix(root.shifted(j * K), self.size)
                self.penalties[lam] = self.penalties.get(lam, 0) + R.T @ R
        self.rows = self.new_rows(random, N)
        self.X, self.w = as_matrix(self.rows, self.size), random.uniform(0.5, 2, N)
        self.y = self.X @ np.sin(np.arange(self.size) / 2) + random.normal(2, 0.3, N)
        self.G = self.X.T @ (self.w[:, None] * self.X)
        free = null_space(constraints) if len(constraints) else np.eye(K)
        self.Z = block_diag(*[free] * len(layout))
        self.solver = DenseSolver(self.blocks, 0.0)
        if kind is BandedSolver:
            self.solver = BandedSolver(self.blocks, CENTRE, SLOTS, 0, True)
        if kind is BlockSolver:
            self.solver = BlockSolver(self.blocks, 0.0, Layout(3, K, np.arange(self.size)))
        self.system = self.solver.system(self.solver.summarise(self.rows, self.w, self.y))
        self.lams = np.array([0.7, 3.0, 0.05])[: len(self.penalties)]
        self.wanted = Wanted(linear=random.normal(size=self.size))

    def new_rows(self, random, count):
        """Later blocks are varying coefficients, so that all are identified."""
        parts = [band_rows(random, count).shifted(block.place.start) for block in self.blocks]
        first, rest = parts[0].shifted(np.arange(count) % self.levels * K), parts[self.levels :]
        return Rows.add([first] + [part.scaled(random.normal(size=count)) for part in rest])

    def textbook(self, lams):
        """The penalty, the inverse of the penalised Hessian, and the coefficients."""
        S, Z = sum(lam * S for lam, S in zip(lams, self.penalties.values())), self.Z
        V = Z @ np.linalg.inv(Z.T @ (self.G + S) @ Z) @ Z.T
        return S, V, V @ self.X.T @ (self.w * self.y)

    def measures(self, lams):
        (S, V, b), Z = self.textbook(lams), self.Z
        U = Z @ orth(Z.T @ sum(self.penalties.values()) @ Z, 1e-11)
        log_det = np.linalg.slogdet(Z.T @ (self.G + S) @ Z)[1] - np.linalg.slogdet(U.T @ S @ U)[1]
        if self.blocks[0].space.constant is not None:
            log_det += np.log(K)  # the flat prior is on the function 1, whose length is not 1
        rss = self.w @ (self.y - self.X @ b) ** 2
        edf = np.trace(V @ self.G)
        return np.array([rss, rss + b @ S @ b, edf, log_det, self.wanted.linear @ b])


built = cache(Case)


def over(cases):
    ids = [f"{kind.__name__}-{name}" for kind, name in cases]
    return pytest.fixture(params=cases, ids=ids)(lambda request: built(*request.param))


case = over(CASES)
diagonal_case = over([each for each in CASES if each[0] is not BandedSolver])


def assert_covariance(case, found, expected, tolerance=1e-9):
    rows = case.new_rows(np.random.default_rng(2), 40)
    X = as_matrix(rows, case.size)
    assert_close(found.of_rows(rows), np.diag(X @ expected @ X.T), tolerance)


def test_summaries_add_over_chunks(case):
    parts = np.split(np.random.default_rng(0).permutation(N), [1, 30])
    total = sum(case.solver.summarise(case.rows.take(p), case.w[p], case.y[p]) for p in parts)
    assert_close(case.solver.gram(total) @ np.eye(case.size), case.G, 1e-13)
    solution = case.solver.system(total).solve(case.lams)
    assert_close(solution.coefficients, case.textbook(case.lams)[2], 1e-10)


def test_measures(case):
    lams = case.lams * np.array([[1e-3], [1], [1e3]])
    lams = np.vstack([lams, case.lams * np.array([1e2, 1e-2, 1])[: len(case.lams)]])
    expected = np.array([case.measures(point) for point in lams]).T
    for name, found, wanted in zip(
        Measures._fields, case.system.measure(lams, case.wanted), expected
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-8, err_msg=name)


def test_solution(case):
    solution, (_, V, b) = case.system.solve(case.lams), case.textbook(case.lams)
    F = V @ case.G
    assert_close(solution.coefficients, b, 1e-10)
    assert_close(solution.posterior @ np.eye(case.size), V, 1e-10)
    assert_covariance(case, solution.posterior, V)
    assert solution.edf == pytest.approx(np.trace(F), rel=1e-10)
    assert solution.reference_df == pytest.approx(np.trace(2 * F - F @ F), rel=1e-5)
    for block in case.blocks:
        own = np.trace(F[block.place, block.place])
        constant = isinstance(case.solver, BandedSolver) and block.space.constant is not None
        assert case.system.trace(case.lams, block.label) == pytest.approx(own, rel=1e-10)
        assert solution.curves[block.label].edf == pytest.approx(own - constant, rel=1e-10)


def test_shrinkage(case):
    """The banded solver finds it by differences."""
    S, V, _ = case.textbook(case.lams)
    tolerance = 3e-5 if isinstance(case.solver, BandedSolver) else 1e-10
    assert_covariance(case, case.system.shrinkage(case.lams), V @ S @ V, tolerance)


def test_score(case):
    b = np.random.default_rng(0).normal(size=case.size)
    assert_close(case.system.score(b), case.X.T @ (case.w * (case.y - case.X @ b)), 1e-12)


def test_a_huge_lambda_leaves_the_null_space(case):
    free = case.Z @ null_space(case.Z.T @ sum(case.penalties.values()) @ case.Z, 1e-11)
    X, root = case.X @ free, np.sqrt(case.w)
    expected = X @ np.linalg.lstsq(root[:, None] * X, root * case.y)[0]
    solution = case.system.solve(case.lams * 1e20)
    assert case.system.unpenalised(case.lams == 0) == free.shape[1]
    assert solution.edf == pytest.approx(free.shape[1], abs=1e-8)
    np.testing.assert_allclose(case.X @ solution.coefficients, expected, atol=1e-8)


def test_line_equals_measure(case):
    values = np.geomspace(1e-3, 1e4, 6)
    for axis in range(len(case.lams)):
        points = np.tile(case.lams, (len(values), 1))
        points[:, axis] = values
        found = case.system.line(case.lams, axis, values, case.wanted)
        np.testing.assert_allclose(found, case.system.measure(points, case.wanted), rtol=1e-8)


def test_slopes_against_differences(diagonal_case):
    case, h = diagonal_case, 1e-3
    steps = h * np.eye(len(case.lams))

    def gradient(at):
        ends = ([case.measures(case.lams * np.exp(at + s * e)) for e in steps] for s in (1, -1))
        return np.subtract(*ends) / (2 * h)

    hessians = np.array([(gradient(e) - gradient(-e)) / (2 * h) for e in steps])
    for k, slopes in enumerate(case.system.slopes(case.lams, case.wanted)):
        assert_close(slopes.gradient, gradient(0)[:, k], 1e-5)
        assert_close(slopes.hessian, hessians[:, :, k], 1e-4)


@pytest.mark.parametrize("prior", [0.0, 0.4])
def test_sandwich_with_any_meat(case, prior):
    root = np.random.default_rng(3).normal(size=(case.size, 5))
    solution, (S, V, _), M = case.system.solve(case.lams), case.textbook(case.lams), root @ root.T
    found = sandwich(solution.posterior, solution.gram, np.zeros_like, prior, Tied(M))
    assert_close(found @ np.eye(case.size), V @ (M + prior * S) @ V, 1e-9)
    assert_covariance(case, found, V @ (M + prior * S) @ V)
