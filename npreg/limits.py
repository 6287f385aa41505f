"""Limits on size. Each is checked before anything is allocated; docs/limits.md explains them."""

MAX_BANDED_COEFFICIENTS = 2_000_000
MAX_DENSE_COEFFICIENTS = 5_000
MAX_MATRIX_ENTRIES = 250_000_000
MAX_LOCAL_PREDICTORS = 6
MAX_PENALTY_ORDER = 6
MAX_GRID_POINTS = 10_000

#: Local fits on more rows than this are approximated, unless the term says ``exact=True``.
EXACT_LOCAL_ROWS = 5_000

#: Backfitted models on more rows than this get approximate edf and standard errors.
EXACT_BACKFIT_ROWS = 3_000
