"""Getting the vectors of a window's pictures: from the hits, the store, or the model in time."""

import asyncio
import statistics
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from es_rerank.models.picture_encoder import PictureEncoder
from es_rerank.pipeline.models import Models, loaded_in_time
from es_rerank.pipeline.window import Window
from es_rerank.protocol.body import as_list
from es_rerank.protocol.values import as_vector
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.vectors import DocumentVectors, unit

BLANK = "."
"""It stands in for the text of a hit that has none, which can still be ranked by its picture."""


async def with_pictures(
    models: Models, window: Window, field: str, needs_query: bool, left: Callable[[], float]
) -> tuple[Window, bool]:
    """The window with its pictures, and whether none is missing for lack of time."""
    values = window.fields[field]
    vectors = [as_vector(value) if _is_numbers(value) else None for value in values]
    firsts = [next(iter(as_list(value)), None) for value in values]
    is_whole, has_files = True, any(isinstance(first, str) for first in firsts)
    if has_files or needs_query:
        encoder = await loaded_in_time(models.shelf.pictures, left())
        asking = (
            needs_query and encoder.reads_text and models.queries(encoder).request(window.query)
        )
        if has_files:
            made, is_whole = await _embedded(models, encoder, firsts, left)
            vectors = [
                own if own is not None else new for own, new in zip(vectors, made, strict=True)
            ]
            window = replace(window, picture_model=encoder.name)
        if asking:
            if not (answers := await asking.wait(left())):
                return window, False
            window = replace(window, picture_query=answers[window.query].pooled)
    return replace(window, pictures=stacked(vectors)), is_whole


async def fill_pictures(models: Models, values: Sequence[object]) -> int:
    """Ahead of searches. Returns how many were new. One that cannot be had is passed over."""
    firsts = [next(iter(as_list(value)), None) for value in values]
    if not any(isinstance(first, str) for first in firsts):
        return 0
    encoder = await models.shelf.pictures.loaded()
    supply = models.documents(encoder)

    async def missing() -> list[str]:
        references = await asyncio.to_thread(encoder.references, firsts)
        return await supply.missing([each for each in references if each])

    made = await supply.batcher.submit(await missing(), is_background=True).wait(None)
    # Those that were unreachable have now dropped out, so any that are left have failed.
    await supply.fill(failed := await missing())
    return len(made) + len(failed)


def stacked(vectors: Sequence[Floats | None]) -> Floats:
    """(n, d) of unit length, with zeros for a hit that has none, or one of an odd length."""
    size = statistics.mode([len(vector) for vector in vectors if vector is not None] or [1])
    rows = [v if v is not None and len(v) == size else np.zeros(size) for v in vectors]
    return unit(np.array(rows).reshape(len(rows), size))


async def _embedded(
    models: Models, encoder: PictureEncoder, values: Sequence[object], left: Callable[[], float]
) -> tuple[list[Floats | None], bool]:
    references = await asyncio.to_thread(encoder.references, values)
    supply = models.documents(encoder)
    found = await supply.stored(Window("", references, np.zeros(len(values))), left())
    found, has_failed = await supply.completed(found, left())
    packed = found.packed or ()
    if has_failed:
        references = await asyncio.to_thread(encoder.references, values)
    vectors = [
        DocumentVectors.unpack([each], encoder.dimensions).wholes()[0] if each and each[0] else None
        for each in packed
    ]
    return vectors, all(each or not named for each, named in zip(packed, references, strict=True))


def _is_numbers(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], int | float)
