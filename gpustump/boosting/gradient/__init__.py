"""Gradient-boosted stumps over columns and pairs, in bags. docs/additive.md has the method."""
