"""Penalised piecewise linear smoothing of the motorcycle data, in six steps.

They follow the questions of the APTS Statistical Computing assessment of 2014/15.
"""

import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse

import npreg

folder = Path("figures")
folder.mkdir(exist_ok=True)
mcycle = npreg.datasets.load("mcycle")
x, y, n = mcycle["times"], mcycle["accel"].to_numpy(), len(mcycle)

print("1. Without a penalty, more knots buy a smaller RSS with a much rougher curve.")
sizes, fits = [10, 20, 30, 40, 60], []
for K in sizes:
    fits.append(fit := npreg.smooth("accel ~ s(times, K=K, lam=0)", mcycle).fit())
    print(
        f"   K={K}: RSS {fit.ssr:.1f}, roughness {fit.penalty.iloc[0]:.1f}, aliased {fit.aliased}"
    )
figure = npreg.plot_fits(*fits[:4], labels=[f"K = {K}" for K in sizes[:4]])
figure.savefig(folder / "unpenalised.png")

print("2. The gradient of |y - Ab|^2 + lam b'Qb vanishes where (A'A + lam Q) b = A'y,")
print("   so the fit is Hy with H = A (A'A + lam Q)^-1 A'.")
knots = np.linspace(x.min(), x.max(), 40)
A = npreg.linear_basis(x, knots)
D, delta = npreg.derivative_matrix(knots, 2)
Q = D.T @ sparse.diags(delta) @ D
system = A.T @ A + 20 * Q
H = A @ np.linalg.solve(system.toarray(), A.T.toarray())
fit = npreg.smooth("accel ~ s(times, K=40, lam=20)", mcycle).fit()
print(f"   Largest gap between H and smoother_matrix(): {abs(H - fit.smoother_matrix()).max():.0e}")

print("3. Lambda trades fit for smoothness, and the Cholesky factor stays in a band.")
lams = [0.01, 20, 2000, 1e6]
fits = [npreg.smooth(f"accel ~ s(times, K=40, lam={lam})", mcycle).fit() for lam in lams]
npreg.plot_fits(*fits, labels=[f"lambda = {lam:g}" for lam in lams]).savefig(folder / "lambdas.png")
print(f"   The factor has {fit.smooths['s(times)'].cholesky_factor.nnz} entries for K = 40.")

print("4. Forming H densely costs O(K^3 + n K^2 + n^2 K). But tr H = tr((A'A + lam Q)^-1 A'A),")
print("   and A'A is tridiagonal, so a band of the inverse is enough: O(K + n) in all.")
trace = (npreg.qinv(system) * (A.T @ A)).sum()
print(f"   From qinv: {trace:.6f}. From H: {np.trace(H):.6f}.")
print(
    f"   GCV at lambda = 20: {n * ((y - H @ y) ** 2).sum() / (n - trace) ** 2:.4f} = {fit.gcv:.4f}"
)


def smooth_by_gcv(y, x, K):
    """The fitted values, and the log lambdas, scores and edfs of the search."""
    formula = "y ~ s(x, K=K, select='gcv', log_lam=np.linspace(-10, 10, 200))"
    fit = npreg.smooth(formula, {"x": x, "y": y}).fit()
    return fit.fittedvalues, *(fit.selection[name] for name in ("log_lam", "score", "edf"))


print("5. A smoother that picks lambda by GCV from 200 values, in time linear in K + n.")
fitted, log_lams, scores, edfs = smooth_by_gcv(y, x, 40)
best = scores.idxmin()
print(f"   log lambda {log_lams[best]:.6f}, GCV {scores[best]:.6f}, edf {edfs[best]:.6f}")
random = np.random.default_rng(0)
for size in (2000, 20_000):
    points = random.uniform(0, 60, size)
    start = time.perf_counter()
    smooth_by_gcv(np.sin(points) + random.normal(size=size), points, size)
    print(f"   K = n = {size}: {time.perf_counter() - start:.2f} s")

print("6. The chosen curve, beside GCV against the effective degrees of freedom.")
formula = "accel ~ s(times, K=40, select='gcv', log_lam=np.linspace(-10, 10, 200))"
fit = npreg.smooth(formula, mcycle).fit()
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
fit.plot(ax=left)
fit.plot_selection("edf", ax=right)
figure.savefig(folder / "gcv.png")
print(f"The figures are in {folder}/")
