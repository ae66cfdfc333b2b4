"""The algorithm, written once for every backend."""
