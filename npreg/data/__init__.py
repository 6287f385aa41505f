"""The rows of a model as arrays, and the one way to reach them."""
