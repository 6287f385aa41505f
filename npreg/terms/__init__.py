"""The terms of a model: validated options, and the rows of the design that they become."""
