"""Spline bases and their roughness penalties: arrays in, arrays out."""
