"""An engineer with a spam filter: what if a spammer adds or removes two words?

The messages are generated. Both models take them as raw text. This writes spam.json in the current folder.
"""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import rhobust
from rhobust import RobustLinearClassifier, TableClassifier, Threat

random = np.random.default_rng(0)
common = [f"word{number}" for number in range(2000)]
topics = {
    "ham": ["lunch", "meeting", "tomorrow", "thanks", "mum", "later", "sorry", "home"],
    "spam": ["free", "prize", "winner", "claim", "urgent", "cash", "offer", "click", "loan", "bonus", "deal"],
}
y = random.choice(["ham", "spam"], 4000, p=[0.75, 0.25])
telling = {"ham": 2, "spam": 7}
messages = [
    " ".join([*random.choice(common, 10), *random.choice(topics[label], telling[label])]) for label in y
]

train, test, y_train, y_test = train_test_split(pd.DataFrame({"message": messages}), y, random_state=0)
threat = Threat(flips=2, attackers=["spam"])

in_use = make_pipeline(CountVectorizer(binary=True), LogisticRegression()).fit(train.message, y_train)
usual = rhobust.evaluate(in_use, test.message, y_test, threat)
model = TableClassifier(RobustLinearClassifier(threat, max_false_alarms=0.02, random_state=0))
robust = rhobust.evaluate(model.fit(train, y_train), test, y_test)
for name, report in (("Logistic regression", usual), ("rhobust", robust)):
    print(name, *report.headline(), f"Robust error at 0 to 4 flips: {report.curve(range(5))}\n", sep="\n  ")

row = np.flatnonzero((usual.status == "broken") & ~usual.wrong)[0]
[(before, after)] = usual.change(row).values()
print(f"Logistic regression stops\n  {before}\nand lets through\n  {after}")
rhobust.save_model(model, "spam.json")
