import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from rhobust import RobustLinearClassifier, TableClassifier, Threat, evaluate, load_model, losses, save_model
from rhobust.tabular.encoder import holds_messages, identifier_like
from rhobust.tabular.words import Words, words_in

WORDS = np.array(["WIN", "free!", "£50", "prize,", "don't", "lunch", "Müller", "see", "you", "at", "10"])


def messages(rows=120):
    random = np.random.default_rng(0)
    y = np.arange(rows) % 2
    chances = np.where((np.arange(len(WORDS)) < 4) == y[:, None], 0.8, 0.15)
    return pd.Series([" ".join(random.permutation(WORDS[random.random(len(WORDS)) < p])) for p in chances]), y


def test_messages_are_told_from_names_labels_and_identifiers():
    text, _ = messages()
    table = pd.DataFrame(
        {
            "text": [f"{message} number {row}" for row, message in enumerate(text)],
            "name": [f"person {row}x" for row in range(120)],
            "method": ["bank transfer by standing order", "cash at the desk"] * 60,
        }
    )
    assert [holds_messages(cells) for _, cells in table.items()] == [True, False, False]
    assert not holds_messages(pd.Series([f"senior field engineer {grade}" for grade in range(300)] * 10))
    assert identifier_like(table) == ["name"]


@pytest.mark.parametrize(
    "analyser", [words_in, CountVectorizer(stop_words=["at"]).build_analyzer(), str.split]
)
def test_any_set_of_words_can_be_written_into_any_message(analyser):
    text, _ = messages(30)
    words = Words(tuple(sorted({word for message in text for word in analyser(message)})), analyser)
    wanted = np.random.default_rng(0).random((30, len(words.vocabulary))) < 0.4
    edited = [words.rewrite(message, np.flatnonzero(row)) for message, row in zip(text, wanted, strict=True)]
    np.testing.assert_array_equal(words.encode(pd.Series(edited)).toarray(), wanted)


@pytest.mark.parametrize("increase_only", [(), ["text"]])
def test_flips_against_every_edit_of_two_words(increase_only, tmp_path):
    text, y = messages()
    threat = Threat(flips=2, attackers=[1], increase_only=increase_only)
    fitted = TableClassifier(RobustLinearClassifier(threat.at(1), loss=losses.Logistic()))
    save_model(fitted.fit(text.to_frame("text"), y), tmp_path / "model.json")
    model = load_model(tmp_path / "model.json")
    held = [set(words_in(message)) for message in text]
    broken = model.predict(text.tolist()) != y
    for edit in map(set, itertools.combinations_with_replacement(sorted(set().union(*held)), 2)):
        edited = [" ".join(words | edit if increase_only else words ^ edit) for words in held]
        broken |= (model.predict(edited) != y) & (y == 1)
    report = evaluate(model, text.to_frame("text"), y, threat)
    assert (report.status == "broken").tolist() == broken.tolist() and 0 < broken.mean() < 0.5
    examples = report.adversarial_examples.text
    assert (model.predict(examples) != y).tolist() == broken.tolist()
    assert max(len(words ^ set(words_in(new))) for words, new in zip(held, examples, strict=True)) == 2
