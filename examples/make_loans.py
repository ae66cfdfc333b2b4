"""Write loans.csv, a synthetic table of loans. No row describes a real person."""

import csv
from pathlib import Path

import numpy as np

N_LOANS = 2000
HOME_RISK = {"mortgage": -0.3, "own": -0.5, "rent": 0.4}
PURPOSE_RISK = {"business": 1.2, "car": -0.7, "debt": 0.2, "home": -0.4, "medical": 0.4}


def draw_applicants(random: np.random.Generator) -> dict[str, np.ndarray]:
    """What the lender knows, with NaN for what an applicant left out."""

    def with_gaps(values: np.ndarray, share: float) -> np.ndarray:
        return np.where(random.random(N_LOANS) < share, np.nan, values)

    age = random.triangular(19, 34, 78, N_LOANS).round()
    return {
        "credit_score": random.normal(680, 65, N_LOANS).clip(450, 850).round(),
        "income": with_gaps(random.lognormal(10.95, 0.5, N_LOANS).round(-2), 0.06),
        "debt_to_income": random.beta(3, 7, N_LOANS).round(3),
        "age": age,
        "years_employed": with_gaps(np.minimum(random.poisson(5, N_LOANS), age - 18), 0.08),
        "amount": random.lognormal(9.3, 0.6, N_LOANS).round(-2),
        "term": random.choice(["3 years", "5 years"], N_LOANS, p=[0.65, 0.35]),
        "home": random.choice(list(HOME_RISK), N_LOANS, p=[0.45, 0.15, 0.4]),
        "purpose": random.choice(list(PURPOSE_RISK), N_LOANS, p=[0.12, 0.2, 0.38, 0.2, 0.1]),
    }


def log_odds_of_default(loans: dict[str, np.ndarray]) -> np.ndarray:
    """One term per column. `amount` has none, so a model should find little in it."""
    income, years = loans["income"], loans["years_employed"]
    return (
        -2.7
        - 2.0 * np.tanh((loans["credit_score"] - 660) / 50)
        + np.where(np.isnan(income), 1.0, -1.3 * np.log(np.minimum(income, 90_000) / 55_000))
        + np.where(loans["debt_to_income"] > 0.4, 2.2, 0.0)
        + np.minimum(((loans["age"] - 45) / 14) ** 2, 2.5)
        + np.where(np.isnan(years) | (years < 2), 0.8, 0.0)
        + np.where(loans["term"] == "5 years", 0.7, 0.0)
        + np.array([HOME_RISK[home] for home in loans["home"]])
        + np.array([PURPOSE_RISK[purpose] for purpose in loans["purpose"]])
    )


def cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return "" if np.isnan(value) else f"{value:g}"


def main() -> None:
    random = np.random.default_rng(0)
    loans = draw_applicants(random)
    defaults = random.logistic(size=N_LOANS) < log_odds_of_default(loans)
    loans["outcome"] = np.where(defaults, "default", "repaid")
    with Path(__file__).with_name("loans.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(loans)
        writer.writerows(map(cell, row) for row in zip(*loans.values(), strict=True))


if __name__ == "__main__":
    main()
