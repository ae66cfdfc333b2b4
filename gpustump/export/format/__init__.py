"""The model file, as docs/reference/model-format.md describes it."""
