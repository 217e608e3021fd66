"""An analyst with a credit table: how well do the models hold when bad applicants shade the truth?

The applicants are generated. This writes loans.csv and credit.html in the current folder.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import rhobust
from rhobust import Threat

random, rows = np.random.default_rng(0), 8000
bad = random.random(rows) < 0.3
loans = pd.DataFrame(
    {
        "income": random.lognormal(10.8 - 0.45 * bad, 0.3).round(-2),
        "savings": random.lognormal(8.6 - 1.1 * bad, 0.7).round(-1),
        "debt": random.lognormal(8.8 + 0.5 * bad, 0.6).round(-1),
        "years_in_job": random.poisson(6 - 2.5 * bad).astype(float),
        "late_payments": random.poisson(0.5 + 1.6 * bad),
        "age": random.integers(21, 70, rows),
        "housing": np.where(random.random(rows) < 0.65 - 0.35 * bad, "owns", "rents"),
        "outcome": np.where(bad, "default", "repaid"),
    }
)
loans.loc[random.random(rows) < 0.03, "years_in_job"] = np.nan
loans.to_csv("loans.csv", index=False)

# Only those who would default have a motive. Age and late payments come from records, so they have no budget.
threat = Threat(
    budget={"income": 8000, "savings": 4000, "debt": 3000, "years_in_job": 2},
    bounds=(0, None),
    attackers=["default"],
    lies=1,
)
table = rhobust.read_table("loans.csv", target="outcome")
result = rhobust.compare(table.X, table.y, threat)
print(*result.verdict, result.report, sep="\n")
rhobust.write_report(result, "credit.html", title="loans.csv")

# The scorecard that is already in use, judged on the same rows and in the same raw units.
numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
steps = make_column_transformer((OneHotEncoder(), ["housing"]), remainder=numbers)
scorecard = make_pipeline(steps, LogisticRegression()).fit(table.X.iloc[result.train], table.y[result.train])
report = rhobust.evaluate(scorecard, table.X.iloc[result.test], table.y[result.test], threat)
print("\nThe existing scorecard:", report, sep="\n")

row = np.flatnonzero((report.status == "broken") & (report.breaking_radius > 0))[0]
print(f"\nOne applicant gets through with {report.breaking_radius[row]:.0%} of the budgets:")
for feature, (before, after) in report.breaking_change(row).items():
    print(f"  {feature}: {before} → {after if isinstance(after, str) else round(after, 1)}")
