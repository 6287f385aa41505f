"""Plain dense versions of the methods, which share no code with npreg."""

import itertools
import math

import numpy as np
from scipy.integrate import quad_vec
from scipy.interpolate import BSpline

KERNELS = {
    "rectangular": lambda u: 1.0 * (abs(u) < 1),
    "triangular": lambda u: np.maximum(1 - abs(u), 0),
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "biweight": lambda u: np.maximum(1 - u**2, 0) ** 2,
    "triweight": lambda u: np.maximum(1 - u**2, 0) ** 3,
    "tricube": lambda u: np.maximum(1 - abs(u) ** 3, 0) ** 3,
    "gaussian": lambda u: np.exp(-(u**2) / 2),
}


def hat_functions(x, knots):
    return np.column_stack([np.interp(x, knots, unit) for unit in np.eye(len(knots))])


def difference_penalty(knots, p):
    """D and Delta by repeated differences, which is right for p <= 2 and for even knots."""
    D, spacing = np.eye(len(knots)), np.diff(knots)
    if p == 0:
        return D, (np.r_[spacing, 0] + np.r_[0, spacing]) / 2
    for order in range(p):
        if order:
            spacing = (spacing[1:] + spacing[:-1]) / 2
        D = np.diff(D, axis=0) / spacing[:, None]
    return D, spacing * np.ptp(knots) / spacing.sum()


def basis_and_penalty(x, knots, degree=1, p=2):
    if degree == 1:
        D, delta = difference_penalty(knots, p)
        return hat_functions(x, knots), D.T @ (delta[:, None] * D)
    clamped = np.r_[[knots[0]] * degree, knots, [knots[-1]] * degree]
    splines = BSpline(clamped, np.eye(len(knots) + degree - 1), degree)
    pieces = [
        quad_vec(lambda t: np.outer(splines(t, p), splines(t, p)), a, b)[0]
        for a, b in itertools.pairwise(knots)
    ]
    return splines(x), sum(pieces)


def penalised_hat(A, penalty, precision=None):
    weighted = A.T if precision is None else A.T @ precision
    return A @ np.linalg.solve(weighted @ A + penalty, weighted)


def monomials(X, degree):
    """The constant, then the linear terms, and so on."""
    columns = range(X.shape[1])
    products = [
        c for d in range(degree + 1) for c in itertools.combinations_with_replacement(columns, d)
    ]
    return np.column_stack([X[:, list(product)].prod(axis=1) for product in products])


def local_row(X, at, weights, degree, deriv=0):
    """Derivatives are for one predictor."""
    root = np.sqrt(weights)
    return (
        math.factorial(deriv)
        * np.linalg.pinv(monomials(X - at, degree) * root[:, None])[deriv]
        * root
    )


def kernel_smoother(X, at, h, kernels, degree, weights=1.0, deriv=0):
    rows = []
    for point in at:
        factors = [KERNELS[k](u) for k, u in zip(kernels, ((X - point) / h).T)]
        rows.append(local_row(X, point, weights * np.prod(factors, axis=0), degree, deriv))
    return np.array(rows)


def loess_smoother(X, at, span, degree, kernel="tricube", weights=1.0):
    trim = math.ceil(len(X) / 10)
    scales = np.sort(X, axis=0)[trim:-trim].std(axis=0, ddof=1)
    rows = []
    for point in at:
        distances = np.linalg.norm((X - point) / scales, axis=1)
        radius = (
            np.sort(distances)[min(int(span * len(X) + 1e-5), len(X)) - 1] * max(span, 1) ** 0.5
        )
        rows.append(local_row(X, point, weights * KERNELS[kernel](distances / radius), degree))
    return np.array(rows)


def backfitted(smoothers):
    """The matrix of each term, from the whole system of estimating equations."""
    n, count = len(smoothers[0]), len(smoothers)
    system = np.block(
        [[np.eye(n) if j == k else S for k in range(count)] for j, S in enumerate(smoothers)]
    )
    return np.linalg.solve(system, np.vstack(smoothers)).reshape(count, n, n)
