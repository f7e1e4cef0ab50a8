"""Whether a model can read a text, judged by the words in its tokenizer."""

import re
import unicodedata
from collections.abc import Sequence

from tokenizers import Tokenizer

from es_rerank.ranking.terms import UNSPACED_RUN

_WORD = re.compile(r"[^\W\d_]+")
# Three letters, because English uses single Greek ones as symbols.
_NON_LATIN_WORD = re.compile(r"[^\W\d_\u0000-\u02ff\u1e00-\u1eff]{3}")
# Tokenizers mark the start of a word, or its continuation, with these.
_MARKERS = "Ġ▁#"

_SAMPLED_DOCUMENTS = 10
_SAMPLED_CHARS = 200
# An English vocabulary holds most words of English text, even medical text, and a third or fewer
# of those in other languages.
_MIN_KNOWN_SHARE = 0.5
_SOME_FOREIGN_SHARE = 0.05
_MANY_FOREIGN_SHARE = 0.25
_MAX_ENGLISH_SIZE = 100_000
# The commonest words of languages that can go for lines without an accented letter.
_FOREIGN_WORDS = frozenset(
    """al att auf aus av avec che com con da dan dans dari das de dei del della den dengan der des
    det di die du een ei ein eine el en er es est et het il ist ja je jest katika kwa la las le les
    los med met mga mit na ng nicht nie niet non och og op os ou para pas per por pour que se sie
    sur te tidak um un una und une untuk van ve von voor wird ya yang za zu""".split()
)
_FOREIGN_BYTES = frozenset(word.encode() for word in _FOREIGN_WORDS)
_LETTERS_ONLY = bytes(code if chr(code).isalpha() else ord(" ") for code in range(256))


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer) -> None:
        # Listing a multilingual vocabulary would hold the GIL for a third of a second.
        tokens = tokenizer.get_vocab() if tokenizer.get_vocab_size() < _MAX_ENGLISH_SIZE else ()
        words = [token.lstrip(_MARKERS).lower() for token in tokens]
        self._words = frozenset(words)
        is_mostly_ascii = sum(map(str.isascii, words)) > 0.9 * len(words)
        self._is_english = is_mostly_ascii and {"which", "would"} <= self._words

    def can_read(self, query: str, documents: Sequence[str]) -> bool:
        """Only an English model is doubted: any other was chosen for the text at hand."""
        if not self._is_english:
            return True
        query = unicodedata.normalize("NFKC", query)
        if UNSPACED_RUN.search(query) or _NON_LATIN_WORD.search(query):
            return False
        sample = " ".join(text[:_SAMPLED_CHARS] for text in documents[:_SAMPLED_DOCUMENTS]).lower()
        if _is_plainly_english(sample):
            return True
        if not sample.isascii():
            # Two characters of Chinese are about a word.
            sample = UNSPACED_RUN.sub(lambda run: " 文" * (len(run[0]) // 2), sample)
        words = _WORD.findall(sample)
        # Brands and jargon are unknown words too, so it takes a sign of another language.
        foreign = sum([word in _FOREIGN_WORDS or not word.isascii() for word in words])
        if foreign <= _SOME_FOREIGN_SHARE * len(words):
            return True
        long_words = [word for word in words if len(word) > 2]
        known = sum(map(self._words.__contains__, long_words))
        return foreign < _MANY_FOREIGN_SHARE * len(words) and known >= _MIN_KNOWN_SHARE * len(
            long_words
        )


def _is_plainly_english(sample: str) -> bool:
    """A quick look that settles most searches. It counts more as foreign than the full one."""
    plain = sample.encode("ascii", "ignore")
    words = plain.translate(_LETTERS_ONLY).split()
    foreign = len(sample) - len(plain) + sum(map(_FOREIGN_BYTES.__contains__, words))
    return foreign <= _SOME_FOREIGN_SHARE * len(words)
