"""A model outside Python: its file, and SQL."""
