"""Selected entries of the inverse of a sparse positive definite matrix."""

from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.parallel import chunks, compiled

_WIDEST_BAND = 16


@compiled
def inverse_band(factor: Array) -> Array:
    """The upper band of (U'DU)^-1, by the recursion of Takahashi, Fagan and Chen (1973).

    ``factor[row, 0, lane]`` is D and ``factor[row, k, lane]`` is U[row, row + k]. The trailing
    block is carried as L diag(spread) L' (Thornton and Bierman's weighted Gram-Schmidt): its
    entries are nearly equal under heavy smoothing, and the plain recursion lives on their
    differences.
    """
    size, width, lanes = factor.shape
    last = width - 1
    inverse = np.zeros(factor.shape)
    lower, work = np.zeros((width, width, lanes)), np.zeros((width, width, lanes))
    spread, norms = np.zeros((width, lanes)), np.zeros((width, lanes))
    product = np.empty(lanes)
    for row in range(size - 1, -1, -1):
        j = np.uint64(row)
        for c in range(last):
            for lane in range(lanes):
                work[0, c, lane] = 0.0
            for k in range(last):
                for lane in range(lanes):
                    work[0, c, lane] -= factor[j, k + 1, lane] * lower[k, c, lane]
                    work[k + 1, c, lane] = lower[k, c, lane]
        for lane in range(lanes):
            work[0, last, lane], spread[last, lane] = 1.0, 1 / factor[j, 0, lane]
        for a in range(1, width):
            for lane in range(lanes):
                work[a, last, lane] = 0.0
        for a in range(last):
            for b in range(a, width if a == 0 else last):
                for lane in range(lanes):
                    product[lane] = 0.0
                for c in range(width):
                    for lane in range(lanes):
                        product[lane] += work[a, c, lane] * spread[c, lane] * work[b, c, lane]
                if a == 0:
                    for lane in range(lanes):
                        inverse[j, b, lane] = product[lane]
                if b == a:
                    for lane in range(lanes):
                        norms[a, lane], lower[a, a, lane] = product[lane], 1.0
                elif b < last:
                    for lane in range(lanes):
                        norm = norms[a, lane]
                        lower[b, a, lane] = product[lane] / norm if norm > 0 else 0.0
                    for c in range(width):
                        for lane in range(lanes):
                            work[b, c, lane] -= lower[b, a, lane] * work[a, c, lane]
        spread, norms = norms, spread
    return inverse


def qinv(Q: Any) -> Any:
    """The entries of the inverse of `Q` where `Q` itself is not zero.

    A banded matrix of order K costs O(K), by the recursion that gives the fits their edf. Any
    other pattern costs a sparse solve for each column.

    Parameters
    ----------
    Q : sparse matrix or array_like
        Symmetric and positive definite.

    Returns
    -------
    scipy.sparse.csr_array
        The inverse, on the pattern of `Q`.

    Examples
    --------
    >>> import npreg
    >>> npreg.qinv([[2, -1, 0], [-1, 2, -1], [0, -1, 2]]).toarray()
    array([[0.75, 0.5 , 0.  ],
           [0.5 , 1.  , 0.5 ],
           [0.  , 0.5 , 0.75]])
    """
    from scipy import sparse

    matrix = sparse.csr_array(Q if sparse.issparse(Q) else np.asarray(Q), dtype=float, copy=True)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"Q must be a square matrix, not of shape {matrix.shape}")
    if not np.isfinite(matrix.data).all():
        raise ValueError("Q has entries that are not finite")
    if abs(matrix - matrix.T).max() > 1e-10 * abs(matrix).max():
        raise ValueError("Q must be symmetric")
    matrix.sum_duplicates()
    entries = matrix.tocoo()
    rows, offsets = np.minimum(entries.row, entries.col), np.abs(entries.row - entries.col)
    width = max(2, offsets.max(initial=0) + 1)
    try:
        if width > _WIDEST_BAND:
            matrix.data = _solve_for_entries(matrix, entries.row, entries.col)
        else:
            band = np.zeros((matrix.shape[0], width))
            band[rows, offsets] = entries.data
            matrix.data = _invert_band(band)[rows, offsets]
    except (np.linalg.LinAlgError, RuntimeError):
        raise ValueError("Q must be positive definite") from None
    return matrix


def _invert_band(band: Array) -> Array:
    from scipy.linalg import cholesky_banded

    root = cholesky_banded(band.T, lower=True).T
    factor = np.ascontiguousarray(root / root[:, :1])
    factor[:, 0] = root[:, 0] ** 2
    return inverse_band(factor[:, :, None].copy())[:, :, 0]


def _solve_for_entries(matrix: Any, rows: Array, columns: Array) -> Array:
    from scipy.sparse.linalg import splu

    lu = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    if (lu.U.diagonal() <= 0).any() or (lu.perm_r != lu.perm_c).any():
        raise np.linalg.LinAlgError
    values = np.empty(len(rows))
    for block in chunks(matrix.shape[0], 64):
        wanted = slice(matrix.indptr[block.start], matrix.indptr[block.stop])
        solved = lu.solve(np.eye(matrix.shape[0], block.stop - block.start, -block.start))
        values[wanted] = solved[columns[wanted], rows[wanted] - block.start]
    return values
