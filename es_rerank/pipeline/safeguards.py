"""Cases in which the engine knows better than a language model.

A model sees `AB-1234` and `AB-1243` as nearly the same, makes nothing of half a word, and does
not know that a merchant has boosted a hit. Such searches are left alone, or fenced so that hits
only trade places with their own kind.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

import numpy as np

from es_rerank.protocol.outcome import skipped
from es_rerank.protocol.query_text import QueryText
from es_rerank.ranking.arrays import Floats, Indices

# In a longer query, the other words carry the meaning when one is broken.
_SHORT_QUERY_WORDS = 4
# Crude stemming: a word counts as present if a word in the hit begins like it.
_STEM_LENGTH = 4
_JUDGED_HITS = 5
# Text scores hardly ever fall by this factor from one hit to the next. Boosts make them.
_CLIFF = 3.0
# Elasticsearch scores pinned hits at about 1.7e38, each just below the one before.
_PINNED_SCORE = 1e37

_PUNCTUATION = "\"'()[]{}<>.,;:!?"
_CODE_LIKE = re.compile(r"[\d_@]|\w\w[.:/]+\w\w")
# Within a sentence one digit is not enough: "type 2", "vitamin B6" and "3D" are just words.
_IDENTIFIER = re.compile(r"\d\D*\d|[_@]|[a-z]{2}\.[a-z]{2}")


def check_query(query: QueryText) -> None:
    if not query.supplied and all(map(_CODE_LIKE.search, query.text.split())):
        raise skipped("identifier")


def check_hits(query: QueryText, texts: Sequence[str]) -> None:
    """Skip if the engine matched something other than the words that the model would read."""
    if not any(texts):
        raise skipped("no_document_text")
    words = re.findall(r"\w+", query.text.lower())
    if query.supplied or len(words) > _SHORT_QUERY_WORDS or not query.text.isascii():
        return
    lowered = [text.lower() for text in texts]

    def is_whole(word: str) -> bool:
        return _occurs(word, lowered, rf"(?:s|es|d|{word[-1]}?(?:ed|er|ers|ing))?(?![a-z])")

    if _occurs(words[-1], lowered) and not is_whole(words[-1]):
        raise skipped("prefix_query")
    if query.fuzzy and not all(is_whole(word.removesuffix("s") or word) for word in words):
        raise skipped("misspelt_query")
    if not any(_occurs(word[:_STEM_LENGTH], lowered) for word in words):
        raise skipped("unmatched_text")


def check_matched_fields(query: QueryText, main_texts: Iterable[str | None]) -> None:
    """Skip if the best hits owe their match to a side field, as in a search for an author.

    A model judges a document by its bulk, and would put one about John Smith above his own.
    """
    best = list(islice(main_texts, _JUDGED_HITS))
    if query.supplied or not any(best) or not query.text.isascii():
        return
    stems = [word[:_STEM_LENGTH] for word in re.findall(r"\w+", query.text.lower())]
    aside = sum(not any(_occurs(s, [text.lower()]) for s in stems) for text in best if text)
    if aside > len(best) / 2:
        raise skipped("side_field")


def _occurs(beginning: str, texts: Iterable[str], ending: str = "") -> bool:
    """Whether a word of these lower-case texts begins so."""
    # A pattern that starts with its literal is searched many times faster than `\bword`.
    return any(map(re.compile(f"{beginning}(?<![a-z0-9]{beginning}){ending}").search, texts))


def tiers(query: str, texts: Sequence[str], scores: Floats) -> list[Indices]:
    """Runs of positions, top down, that must not mix."""
    above, below = scores[:-1], scores[1:]
    fences = set((np.flatnonzero((above > _CLIFF * below) | (above > _PINNED_SCORE)) + 1).tolist())
    fences.add(_leading_exact_matches(query, texts))
    return [np.arange(*ends) for ends in pairwise(sorted(fences | {0, len(scores)}))]


def _leading_exact_matches(query: str, texts: Sequence[str]) -> int:
    """How many of the engine's first hits contain every identifier in the query."""
    words = {word.strip(_PUNCTUATION) for word in query.lower().split()}
    literals = [re.escape(word) for word in words if _IDENTIFIER.search(word)]
    patterns = [re.compile(rf"{word}(?<!\w{word})(?![\w]|-\w)") for word in literals]
    if not patterns:
        return 0
    exact = (all(pattern.search(text) for pattern in patterns) for text in map(str.lower, texts))
    return next((position for position, match in enumerate(exact) if not match), len(texts))
