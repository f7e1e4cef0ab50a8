"""Embedding documents before a search asks for them: for `warm`, and after a write."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from es_rerank.models.kinds import Embedder
from es_rerank.models.shelf import Readers
from es_rerank.pipeline.models import Models

_SOME_FOREIGN, _MIXED, _MOSTLY_FOREIGN = 0.02, 0.2, 0.7
# Enough to keep every lane busy, and few enough for a progress bar to move.
_BATCHES_PER_STEP = 128


@dataclass(slots=True)
class Tally:
    embedded: int = 0
    already_stored: int = 0
    without_text: int = 0
    multilingual: int = 0

    @property
    def seen(self) -> int:
        return self.embedded + self.already_stored + self.without_text


async def fill(models: Models, texts: Sequence[str], tally: Tally) -> AsyncIterator[None]:
    """Yields whenever the tally has moved. Raises Problem if a model or the store fails."""
    tally.without_text += texts.count("")
    for embedder, share, counted in await _by_model(texts, models.shelf.embedders, tally):
        supply, readable = models.documents(embedder), [text for text in share if text]
        missing = await supply.missing(readable)
        counted.already_stored += len(readable) - len(missing)
        yield
        step = _BATCHES_PER_STEP * max(embedder.batch_tokens // 256, 1)
        for start in range(0, len(missing), step):
            await supply.fill(some := missing[start : start + step])
            counted.embedded += len(some)
            yield


async def _by_model(
    texts: Sequence[str], embedders: Readers[Embedder], tally: Tally
) -> list[tuple[Embedder, Sequence[str], Tally]]:
    """Which texts each model should embed, and the tally to count them in.

    A search picks one model for its whole window, so a text needs that of its neighbours.
    """
    main = await embedders.main.loaded()
    english = {text for text in texts if main.can_read("", [text])}
    own, foreign = [t for t in texts if t in english], [t for t in texts if t not in english]
    share = len(foreign) / max(len(texts), 1)
    if share < _SOME_FOREIGN or not embedders.multilingual:
        return [(main, texts, tally)]
    multilingual = await embedders.multilingual.loaded()
    if share > _MOSTLY_FOREIGN:
        own, foreign = [], list(texts)
    tally.multilingual += len(foreign)
    found_among_foreign = own if share > _MIXED else []
    return [
        (main, own, tally),
        (multilingual, foreign, tally),
        (multilingual, found_among_foreign, Tally()),
    ]
