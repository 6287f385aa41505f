"""Limits on size. Each is checked before anything is allocated; docs/limits.md explains them."""

MAX_BANDED_COEFFICIENTS = 2_000_000
MAX_DENSE_COEFFICIENTS = 5_000
MAX_BLOCK_ENTRIES = 50_000_000
MAX_FACTOR_COEFFICIENTS = 1_000_000
MAX_LAMBDAS = 1_000
MAX_RANDOM_CURVE_SIZE = 200
MAX_SHAPED_SIZE = 200
MAX_THIN_PLATE_SIZE = 2_000
MAX_MATRIX_ENTRIES = 250_000_000
MAX_LOCAL_PREDICTORS = 6
MAX_PENALTY_ORDER = 6
MAX_GRID_POINTS = 10_000
MAX_RESPONSE = 1e60

#: A column with a smaller sum of squares has a coefficient whose variance can overflow.
LEAST_SQUARES = 1e-290

#: With AR(1) errors a lone spline stays banded while rows that follow each other lie at most this
#: many knots apart. Its cost grows with the cube of that.
MAX_BAND_REACH = 16

#: Local fits on more rows than this are approximated, unless the term says ``exact=True``.
EXACT_LOCAL_ROWS = 5_000

#: Backfitted models have exact edf and standard errors up to this many rows with one or two local
#: terms, and up to 1/m of it with m of three or more. Beyond, both are approximate.
EXACT_BACKFIT_ROWS = 3_000

#: Each row's information is a matrix over the levels of a categorical response.
MAX_RESPONSE_LEVELS = 50

#: Of a Dask DataFrame, a seeded sample of so many rows is kept in memory.
SAMPLE_ROWS = 100_000

#: Quantile knots and a thin plate's centres are exact on one up to so many values or rows.
MOST_GATHERED = 2**20
