"""Making a model short enough to sign."""
