"""Ways to put matrices together: dense ones, or sparse ones where a factor has many levels."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array


class Matrices(NamedTuple):
    of: Callable[..., Any]
    eye: Callable[[int], Any]
    kron: Callable[[Any, Any], Any]
    hstack: Callable[[list[Any]], Any]
    block_diag: Callable[[list[Any]], Any]


def matrices(is_sparse: bool) -> Matrices:
    if not is_sparse:
        return Matrices(np.asarray, np.eye, np.kron, np.hstack, block_diag)
    from scipy import sparse

    makers = sparse.identity, partial(sparse.kron, format="csr"), sparse.hstack, sparse.block_diag
    return Matrices(
        sparse.csr_array, *(lambda *a, make=make: sparse.csr_array(make(*a)) for make in makers)
    )


def block_diag(parts: list[Array]) -> Array:
    """scipy's takes as long as a small solve."""
    ends = np.cumsum([part.shape for part in parts], axis=0).tolist()
    whole = np.zeros(ends[-1])
    for part, (row, column) in zip(parts, ends):
        whole[row - part.shape[0] : row, column - part.shape[1] : column] = part
    return whole


def dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
