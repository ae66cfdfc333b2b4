"""Choosing each column's bin edges, or its groups of categories."""
