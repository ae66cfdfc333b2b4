"""Fitted models, as plain host data."""
