"""Fitting the additive estimators: losses, stumps, pairs and bags."""
