"""Choosing the smoothing: one criterion and one search, for lambdas, spans and bandwidths."""
