"""Fits under pandas labels and statsmodels' names: prediction, inference and summaries."""
