"""Filling the vector store ahead of searches.

There is no checkpoint to keep: vectors are stored by their text as they are made, so a second
run passes over whatever the first one finished.
"""

from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass

from es_rerank.engine.catalogue import FieldCatalogue
from es_rerank.engine.messages import Call
from es_rerank.engine.scrolling import scroll
from es_rerank.engine.upstream import Upstream, command_headers
from es_rerank.pipeline.filling import Tally, fill
from es_rerank.pipeline.gallery import fill_pictures
from es_rerank.protocol.documents import document_texts
from es_rerank.protocol.fields import TextFields
from es_rerank.protocol.values import value_at
from es_rerank.resources import open_models
from es_rerank.settings import Settings


@dataclass(slots=True)
class Progress(Tally):
    total: int = 0
    pictures: int = 0
    evicted: int = 0
    fields: TextFields | None = None


async def warm(
    settings: Settings, index: str, report: Callable[[Progress], None], api_key: str | None = None
) -> Progress:
    call = Call("POST", "/", "", command_headers(settings, api_key))
    async with AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(aclosing(Upstream(settings)))
        models = await stack.enter_async_context(open_models(settings))
        fields = await FieldCatalogue(upstream, settings).text_fields(call, index, patience=None)
        progress = Progress(fields=fields)
        # Under a source filter the engine writes the JSON anew, without any comments that it had.
        shown = {each.picture_field for each in settings.pipelines.values() if each.picture_field}
        search = {"_source": [*shown, *(fields.paths if fields else "*")]}
        scrolling = scroll(upstream, call, index, search, size=100 if shown else 500)
        pages = await stack.enter_async_context(aclosing(scrolling))
        async for total, hits in pages:
            progress.total = progress.total or total
            texts = document_texts([hit.source for hit in hits], fields)
            async for _ in fill(models, texts, progress):
                report(progress)
            for field in shown:
                values = [value_at(hit.source, field) for hit in hits]
                progress.pictures += await fill_pictures(models, values)
        progress.evicted = models.store.evicted
        return progress
