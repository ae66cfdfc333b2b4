"""Draw docs/report.png, the top of a report on the synthetic loans. It needs Chromium."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from PIL import Image

from gpustump import AdditiveClassifier

HERE = Path(__file__).resolve().parent
PICTURE = HERE.parent / "docs" / "report.png"

loans = pd.read_csv(HERE / "loans.csv")
past, recent = loans[:1500], loans[1500:]
X = past.drop(columns=["outcome", "age"])
card = AdditiveClassifier().fit(X, past["outcome"]).simplify(X, past["outcome"], max_lines=20)

with TemporaryDirectory() as folder:
    page = Path(folder) / "report.html"
    card.report(recent, recent["outcome"], segments=["age"], points=(600, 50, 20)).save(page)
    options = ["--headless", "--hide-scrollbars", "--window-size=1000,1700"]
    options.append("--disable-background-networking")
    if os.geteuid() == 0:  # Chromium's sandbox does not run as root.
        options.append("--no-sandbox")
    subprocess.run(["chromium", *options, f"--screenshot={PICTURE}", page], check=True)
Image.open(PICTURE).crop((0, 0, 1000, 1110)).quantize(128).save(PICTURE, optimize=True)
