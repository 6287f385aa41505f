"""Choosing the smoothing and fitting the model: arrays in, a linear smoother out."""
