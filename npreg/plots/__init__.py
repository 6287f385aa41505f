"""Figures, drawn from the public tables of the results. matplotlib is imported on first use."""
