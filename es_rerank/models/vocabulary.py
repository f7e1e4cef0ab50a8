"""Whether a model can read a text, judged by the words in its tokenizer."""

import re
from collections.abc import Collection, Sequence

_WORD = re.compile(r"[^\W\d_]+")
_NON_LATIN_LETTER = re.compile(r"[^\W\d_\u0000-\u024f\u0370-\u03ff]")
# Tokenizers mark the start of a word, or its continuation, with these.
_MARKERS = "Ġ▁#"

_SAMPLED_DOCUMENTS = 10
_SAMPLED_CHARS = 200
# An English vocabulary holds most words of English text, even medical text, and a third or fewer
# of those in other languages.
_MIN_KNOWN_SHARE = 0.5
_MIN_FOREIGN_SHARE = 0.05
# The commonest words of languages that can go for lines without an accented letter.
_FOREIGN_WORDS = frozenset(
    """al att auf aus av avec che com con da dan dans dari das de dei del della den dengan der des
    det di die du een ei ein eine el en er es est et het il ist ja je jest katika kwa la las le les
    los med met mga mit na ng nicht nie niet non och og op os ou para pas per por pour que se sie
    sur te tidak um un una und une untuk van ve von voor wird ya yang za zu""".split()
)


class Vocabulary:
    def __init__(self, tokens: Collection[str]) -> None:
        words = [token.lstrip(_MARKERS).lower() for token in tokens]
        self.is_english = sum(map(str.isascii, words)) > 0.9 * len(words) and {
            "which",
            "would",
        } <= set(words)
        self._words = frozenset(words if self.is_english else ())

    def can_read(self, query: str, documents: Sequence[str]) -> bool:
        """Only an English model is doubted: any other was chosen for the text at hand."""
        if not self.is_english:
            return True
        # Greek is not counted as foreign in a query, because English uses it for symbols.
        if _NON_LATIN_LETTER.search(query):
            return False
        sample = " ".join(text[:_SAMPLED_CHARS] for text in documents[:_SAMPLED_DOCUMENTS])
        words = _WORD.findall(sample.lower())
        long_words = [word for word in words if len(word) > 2 or not word.isascii()]
        known = sum(map(self._words.__contains__, long_words))
        if known >= _MIN_KNOWN_SHARE * len(long_words):
            return True
        # Brands and jargon are unknown too, so it takes a sign of another language.
        foreign = sum(word in _FOREIGN_WORDS or not word.isascii() for word in words)
        return foreign < _MIN_FOREIGN_SHARE * len(words)
