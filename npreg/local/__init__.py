"""Local polynomial regression: arrays in, arrays out. Points are columns of a (d, n) array."""
