"""Draw docs/steps.png, the README's picture, from the synthetic loans beside this script."""

from pathlib import Path

import pandas as pd

from gpustump import AdaBoostClassifier

HERE = Path(__file__).parent

loans = pd.read_csv(HERE / "loans.csv")
model = AdaBoostClassifier().fit(loans.drop(columns="outcome"), loans["outcome"])
model.plot().savefig(HERE.parent / "docs" / "steps.png", dpi=80)
