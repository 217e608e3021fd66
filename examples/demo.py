"""An ordinary boosted model, how little of it survives an attack, and a robust model beside it.

The table is the Wisconsin breast cancer data (Wolberg, Street and Mangasarian), which scikit-learn bundles.
This writes report.html and model.json in the folder that it is given, or in the current one.
"""

import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import rhobust
from rhobust import Threat

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
data = load_breast_cancer(as_frame=True)
labels = data.target_names[data.target]
X, X_test, y, y_test = train_test_split(data.data, labels, test_size=0.4, stratify=labels, random_state=0)
threat = Threat(0.05, scale="range")

ordinary = HistGradientBoostingClassifier(random_state=0).fit(X, y)
attacked = rhobust.evaluate(ordinary, X_test, y_test, threat.resolve(X))
print(f"1. Ordinary gradient boosting is right on {1 - attacked.clean_error:.1%} of {len(y_test)} new rows.")
print(
    f"2. Let each measurement be off by 5% of its range, and {1 - attacked.robust_error:.1%} are still right."
)

result = rhobust.compare(X, y, threat, test=(X_test, y_test), baseline=ordinary)
robust = result.report
print(
    f"3. rhobust's model is right on {1 - robust.clean_error:.1%}, and provably on {1 - robust.robust_error:.1%} "
    "under the same attack.\n"
)
print(result)

rhobust.write_report(result, folder / "report.html", title="breast cancer")
rhobust.save_model(result.model, folder / "model.json")
print(f"\nThe page for whoever signs is {folder / 'report.html'}.")
