"""An engineer with a spam filter: what if a spammer adds or removes two words?

The messages are generated. The matrix is sparse throughout. This writes spam.json in the current folder.
"""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import rhobust
from rhobust import RobustLinearClassifier, Threat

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

vectorizer = CountVectorizer(binary=True)
X_train, X_test, y_train, y_test = train_test_split(vectorizer.fit_transform(messages), y, random_state=0)
threat = Threat(flips=2, attackers=["spam"])

usual = rhobust.evaluate(LogisticRegression().fit(X_train, y_train), X_test, y_test, threat)
model = RobustLinearClassifier(threat, random_state=0).fit(X_train, y_train)
robust = rhobust.evaluate(model, X_test, y_test)
for name, report in (("Logistic regression", usual), ("rhobust", robust)):
    print(name, *report.headline(), f"Robust error at 0 to 4 flips: {report.curve(range(5))}\n", sep="\n  ")

words, row = vectorizer.get_feature_names_out(), np.flatnonzero(usual.breaking_radius == 2)[0]
edits = [("add " if after else "remove ") + words[j] for j, (_, after) in usual.breaking_change(row).items()]
print("One spam message passes logistic regression if you", " and ".join(edits))
rhobust.save_model(model, "spam.json")
