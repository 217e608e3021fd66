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

# Only those who would default have a motive. Age and late payments come from records, so they are frozen.
threat = Threat(
    budget={"income": 8000, "savings": 4000, "debt": 3000, "years_in_job": 2},
    bounds=(0, None),
    frozen=["age", "late_payments"],
    attackers=["default"],
    lies=1,
)
table = rhobust.read_table("loans.csv", target="outcome")

# The scorecard that is in use today. It is refitted on the training rows, and attacked in the raw units.
numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
steps = make_column_transformer((OneHotEncoder(), ["housing"]), remainder=numbers)
scorecard = make_pipeline(steps, LogisticRegression())

# The bank can afford to refuse one good applicant in ten. How many bad ones then get through?
result = rhobust.compare(table.X, table.y, threat, max_false_alarms=0.1, baseline=scorecard)
print(result, result.report, sep="\n\n")
rhobust.write_report(result, "credit.html", title="loans.csv")

applicants = table.X.iloc[result.test[:3]]
print("\nThe chance of default:", result.model.predict_proba(applicants)[:, 0].round(2))
print(rhobust.explain(result.model, applicants, most=2).drop(columns="word"))
