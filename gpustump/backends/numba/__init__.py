"""Compiled loops on CPU threads."""
