"""The methods that explain and export an additive model."""

from gpustump.base import Classifier
from gpustump.model.ensemble import Ensemble


class AdditiveClassifier(Classifier):
    """A classifier whose score is a sum of one step function per feature."""

    def _model(self) -> Ensemble:
        return self._fitted()
