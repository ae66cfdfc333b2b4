"""The model file, as docs/model-format.md describes it."""
