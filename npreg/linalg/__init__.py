"""Sparse rows, and the penalised least-squares solvers: arrays in, arrays out."""
