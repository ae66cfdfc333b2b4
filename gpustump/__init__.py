"""AdaBoost over histogram-binned decision stumps, on CuPy, Numba or NumPy."""

from gpustump.adaboost import AdaBoostClassifier
from gpustump.backends.choice import available_backends

__version__ = "0.1.0"

__all__ = ["AdaBoostClassifier", "available_backends"]
