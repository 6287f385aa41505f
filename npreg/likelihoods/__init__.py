"""The distributions of a response: a file a family, and a line each in `registry`."""
