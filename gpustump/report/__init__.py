"""Pictures of a model, and the page that reports on it."""
