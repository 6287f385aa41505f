"""Saved fits: versioned plain data, with no class of ours in it."""
