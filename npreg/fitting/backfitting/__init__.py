"""Local terms beside other terms."""
