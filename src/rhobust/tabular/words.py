"""A column of messages as sparse 0/1 words, and changed words as messages again."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from rhobust._utils.arrays import Matrix
from rhobust._utils.frames import distinct

#: A word must be in this many training messages; one that is in a single message says nothing of new ones.
MIN_MESSAGES = 2
#: Only the commonest words are kept, which bounds the size of a model file.
MAX_WORDS = 20_000
Analyser = Callable[[str], Iterable[str]]

_WORD = re.compile(r"\w+|[$£€¥₹]")
_DIGIT = re.compile(r"\d")
_PIECE = re.compile(r"\w+|\W")


def words_in(message: str) -> list[str]:
    """The words and currency signs of a message, in lower case. Digits are 0, so numbers go by their shape.

    >>> words_in("WIN £500: call 0871")
    ['win', '£', '000', 'call', '0000']
    """
    return _WORD.findall(_DIGIT.sub("0", message.lower()))


@dataclass(frozen=True)
class Words:
    """A vocabulary, with one 0/1 column for each word: is it in the message? A missing message has none.

    Attributes:
        analyser: splits a message into words. Each word of the vocabulary must come out of it unchanged.
    """

    vocabulary: tuple[str, ...]
    analyser: Analyser = words_in

    @classmethod
    def learn(
        cls, messages: pd.Series, analyser: Analyser = words_in, min_messages: int = MIN_MESSAGES
    ) -> "Words":
        """The vocabulary of some messages."""
        counts = Counter(word for message in messages.dropna() for word in set(analyser(str(message))))
        common = sorted((-count, word) for word, count in counts.items() if count >= min_messages)
        return cls(tuple(sorted(word for _, word in common[:MAX_WORDS])), analyser)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {word: position for position, word in enumerate(self.vocabulary)}

    def _known(self, message: str) -> set[str]:
        return self._positions.keys() & self.analyser(message)

    def encode(self, messages: pd.Series) -> Matrix:
        """One sparse row for each message."""
        codes, texts = distinct(messages)
        rows = [sorted(self._positions[word] for word in self._known(str(text))) for text in texts]
        starts = np.cumsum([0, *map(len, rows), 0], dtype=np.int32)  # the last row is the missing message
        columns = np.fromiter((position for row in rows for position in row), np.int32)
        shape = (len(rows) + 1, len(self.vocabulary))
        return scipy.sparse.csr_array((np.ones(len(columns)), columns, starts), shape)[codes]

    def rewrite(self, message: str, positions: Iterable[int]) -> str:
        """``message`` edited to hold just these words of the vocabulary: some are cut out, some appended.

        >>> Words(("free", "hello", "prize")).rewrite("A FREE prize!", [1, 2])
        'A prize! hello'
        """
        wanted, held = {self.vocabulary[position] for position in positions}, self._known(message)
        for pieces, glue in ((_PIECE.findall(message), ""), (message.split(), " ")):
            kept = glue.join(piece for piece in pieces if self._known(piece) <= wanted)
            edited = " ".join([*kept.split(), *sorted(wanted - held)])
            if self._known(edited) == wanted:
                return edited
        return " ".join(sorted(wanted))
