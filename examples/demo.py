"""The main job on a real table: the Wisconsin breast cancer data (Wolberg, Street and Mangasarian)."""

import subprocess
import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
data = load_breast_cancer(as_frame=True)
data.data.assign(diagnosis=data.target_names[data.target]).to_csv(folder / "cancer.csv", index=False)

command = "rhobust fit cancer.csv --target diagnosis --radius 5% --out model.json --report report.html"
print(f"In {folder}: {command}\n", flush=True)
subprocess.run([sys.executable, "-m", *command.split()], cwd=folder, check=True)
print("\nOn so few rows, either robust model may win. docs/benchmarks.md compares them on larger tables.")
