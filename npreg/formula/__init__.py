"""From a formula and a table to clean arrays. The only importer of patsy, and reader of dtypes."""
