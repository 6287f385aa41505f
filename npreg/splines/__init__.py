"""Spline bases, penalties and penalised least-squares solvers: arrays in, arrays out."""
